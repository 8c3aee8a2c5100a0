# nc, redis-cli, redis-benchmark, redis-py and node-redis; and Redis itself, to compare replies.
source "$(dirname "$0")/lib.bash"
need nc redis-cli redis-benchmark redis-server node "$PYTHON"
here=$(dirname "$0")

cli() {
    timeout 20 redis-cli -h "$HOST" -p "$PORT" "$@"
}

# benchmark RESULTS ARGUMENT...: it must report that many results, and nothing else.
benchmark() {
    local output
    output=$(timeout 20 redis-benchmark -h "$HOST" -p "$PORT" --csv "${@:2}" 2>&1) ||
        fail "redis-benchmark ${*:2}: $output"
    [[ $(grep -c '^"[A-Z]' <<<"$output") == "$1" && $(wc -l <<<"$output") == $(($1 + 1)) ]] ||
        fail "redis-benchmark ${*:2}: $output"
}

for backend in uring epoll epoll-et; do
    for model in "--loops "{1,2}" --workers "{0,2}; do
        read -ra options <<<"--backend $backend $model"
        start_server echo "${options[@]}"
        expect "nc, ${options[*]}" hello "$(echo hello | timeout 20 nc -N "$HOST" "$PORT")"
        stop_server

        start_server redis "${options[@]}"
        benchmark 2 -t ping -n 2000
        benchmark 2 -t ping -n 25600 -P 128
        expect "redis-benchmark and redis-cli, ${options[*]}" PONG "$(cli ping)"
        stop_server
    done
done

start_server redis
benchmark 6 -t ping,set,get,incr,mset -n 5000
expect "redis-benchmark's increments" 5000 "$(cli get 'counter:__rand_int__')"
expect "redis-cli in RESP3" OK "$(cli -3 flushall)"
piped=$(seq 200000 | sed 's/.*/SET key:& &/' | cli --pipe)
expect "redis-cli --pipe" "errors: 0, replies: 200000" "${piped##*$'\n'}"
expect "the piped keys" 200000 "$(cli dbsize)"
timeout 20 "$PYTHON" "$here/redis_py.py" "$HOST" "$PORT"
timeout 20 node "$here/node_redis.js" "$HOST" "$PORT"
stop_server

redis-server --port 0 --unixsocket "$SCRATCH/redis" --dir "$SCRATCH" --save '' >"$SCRATCH/redis.log" &
await_line $! "$SCRATCH/redis.log" 'Ready to accept'
start_server redis
converse() {
    sed -n 's/^> //p' crates/cli/tests/redis/conversation.txt | timeout 20 nc -N "$@"
}
converse -U "$SCRATCH/redis" >"$SCRATCH/theirs"
converse "$HOST" "$PORT" >"$SCRATCH/ours"
[[ -s $SCRATCH/theirs ]] && diff "$SCRATCH/theirs" "$SCRATCH/ours" || fail "replies differ from Redis's"
echo "ok: the same replies as $(redis-server --version | cut -d' ' -f1,3)"
stop_server
