# The PROXY protocol against HAProxy, on both sides of `spheromak proxy`.
source "$(dirname "$0")/lib.bash"
need curl haproxy nc
cd "$SCRATCH"

# start_haproxy LINE...: a `listen` section, whose first line binds. Sets HAPROXY to its socket.
start_haproxy() {
    HAPROXY=$(mktemp -u -p "$SCRATCH")
    printf '%s\n' defaults 'timeout connect 5s' 'timeout client 5s' 'timeout server 5s' \
        'listen it' "bind $HAPROXY $1" "${@:2}" >"$HAPROXY.cfg"
    : >"$HAPROXY.log"
    haproxy -W -db -f "$HAPROXY.cfg" 2>"$HAPROXY.log" &
    await_line $! "$HAPROXY.log" 'Loading success'
}

start_haproxy accept-proxy 'mode http' \
    'http-request return content-type text/plain lf-string "%[src]:%[src_port]"'
teller=$HAPROXY

for version in 1 2; do
    start_server proxy --proxy-protocol --send-proxy $version --to "unix:$teller"
    for option in send-proxy send-proxy-v2 'send-proxy-v2 proxy-v2-options crc32c'; do
        # The front HAProxy learns of a client whose address cannot be a socket's here.
        start_haproxy accept-proxy "server gateway $ADDRESS $option"
        told=$(printf 'PROXY TCP4 192.0.2.7 192.0.2.1 50000 80\r\nGET / HTTP/1.0\r\n\r\n' |
            timeout 10 nc -U "$HAPROXY" | tail -n1)
        expect "$option in, version $version out" 192.0.2.7:50000 "$told"
    done
    ! curl -s --max-time 10 --noproxy '*' "http://$ADDRESS/" || fail "served without a header"
    stop_server
done

start_server proxy --send-proxy 2 --to "unix:$teller"
read -r told port < <(curl -sS --max-time 10 --noproxy '*' -w ' %{local_port}\n' "http://$ADDRESS/")
expect "a direct client's address goes upstream" "127.0.0.1:$port" "$told"
stop_server
