# Prometheus's own checker reads the metrics page.
source "$(dirname "$0")/lib.bash"
need curl nc promtool

start_server echo --loops 2 --metrics 127.0.0.1:0
expect "echo" hello "$(echo hello | nc -N "$HOST" "$PORT")"
curl -fsS "http://$(sed -n 's/.*metrics at //p' "$LOG")/metrics" >"$SCRATCH/page"
promtool check metrics <"$SCRATCH/page" || fail "promtool refused the page"
expect "bytes counted" 6 "$(awk '/^spheromak_received_bytes_total/ { sum += $2 } END { print sum }' "$SCRATCH/page")"
stop_server
