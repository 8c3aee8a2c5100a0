# Two chat servers share a room through Redis, one of them by TLS, and outlive its restart.
source "$(dirname "$0")/lib.bash"
need redis-server nc openssl python3
cd "$SCRATCH"

read -r plain secure < <(python3 -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(each.getsockname()[1] for each in held))')
openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=redis -out redis.pem -keyout redis.key \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null

start_redis() {
    : >redis.log
    redis-server --bind 127.0.0.1 --port "$plain" --save '' --requirepass hunter2 \
        --user chat on '>p@ss' '&spheromak:*' +ping +subscribe +unsubscribe +publish \
        --tls-port "$secure" --tls-cert-file redis.pem --tls-key-file redis.key \
        --tls-auth-clients no >>redis.log &
    REDIS=$!
    await_line "$REDIS" redis.log 'Ready to accept'
}

# join NAME URL: starts a server with one member, who says what goes to NAME.in and hears into NAME.
join() {
    SSL_CERT_FILE=redis.pem start_server chat --telnet "unix:$1.socket" --backplane "$2"
    await_line "$PID" "$LOG" 'backplane at .* is up'
    mkfifo "$1.in"
    : >"$1"
    nc -U "$1.socket" <>"$1.in" >>"$1" &
    echo "$1" >"$1.in"
    hears "$1" "$1 joined"
}

hears() {
    await_line $$ "$1" "$2"
    echo "ok: $1 hears '$2'"
}

start_redis
join ann "redis://:hunter2@127.0.0.1:$plain/0"
join bob "rediss://chat:p%40ss@127.0.0.1:$secure"
hears ann 'bob joined'
echo first >ann.in
hears bob '<ann> first'

kill "$REDIS"
wait "$REDIS"
hears ann 'out of reach'
hears bob 'out of reach'
echo alone >ann.in
hears ann '<ann> alone'

start_redis
hears ann 'in reach again'
hears bob 'in reach again'
echo second >bob.in
hears ann '<bob> second'
echo third >ann.in
hears bob '<ann> third'
expect "nothing is doubled" 1 "$(grep -c '<ann> first' ann)"
expect "nothing is replayed" 0 "$(grep -c alone bob)"
stop_server
hears ann 'bob left'

start_server chat --backplane "redis://:hunter3@127.0.0.1:$plain"
await_line "$PID" "$LOG" 'is down: .*WRONGPASS'
stop_server
expect "no log has a password" "" "$(grep -lE 'hunter|p(@|%40)ss' tmp.*)"
