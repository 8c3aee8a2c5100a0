#!/usr/bin/env bash
# curl and wrk against `spheromak http`.
source "$(dirname "$0")/lib.bash"
need curl wrk

fetch() { curl --silent --show-error --noproxy '*' --max-time 30 "$@"; }
status() { fetch --output /dev/null --write-out '%{http_code}' "$@"; }

# same WHAT FILE CURL_ARGUMENT...
same() {
    fetch "${@:3}" | cmp - "$2" || fail "$1"
    echo "ok: $1"
}

load() {
    local report
    report=$(wrk --threads 1 --connections 50 --duration 1s --timeout 10s "$2")
    grep -qE '^ +[1-9][0-9]* requests in' <<<"$report" || fail "$1: $report"
    ! grep -qE 'Socket errors|Non-2xx' <<<"$report" || fail "$1: $report"
    echo "ok: $1"
}

site=$SCRATCH/site
mkdir -p "$site/docs"
large=$site/large.bin
head -c 20000000 /dev/urandom >"$large"
echo '<h1>Docs</h1>' >"$site/docs/index.html"
echo secret | tee "$SCRATCH/outside" >"$site/.env"
ln -s ../outside "$site/link"

for workers in 0 2; do
    start_server http --workers "$workers"
    url=http://$ADDRESS
    expect "hello with $workers workers" 'Hello, World!' "$(fetch "$url/")"
    expect 'HTTP/1.0' 'Hello, World!' "$(fetch --http1.0 "$url/")"
    expect 'a declined upgrade to HTTP/2' 'Hello, World!' "$(fetch --http2 "$url/")"
    expect 'HEAD' 200 "$(status --head "$url/")"
    expect 'keep-alive' 10 "$(fetch -o /dev/null -o /dev/null -w '%{num_connects}' "$url/" "$url/")"
    expect 'an unknown path' 404 "$(status "$url/missing")"
    expect 'no Host' 400 "$(status --header Host: "$url/")"
    expect 'a large head' 431 "$(status --header "Cookie: $(printf '%070000d' 0)" "$url/")"
    expect 'a large body' 413 "$(status --header 'Content-Length: 999999999' --data x "$url/")"
    expect 'echo for any method' hi "$(fetch --request PATCH --data hi "$url/echo")"
    same 'a large echo, after 100 Continue' "$large" --upload-file "$large" "$url/echo"
    same 'a chunked echo' "$large" --header 'Transfer-Encoding: chunked' --upload-file "$large" "$url/echo"
    load 'wrk on hello' "$url/"
    stop_server

    start_server http "$site" --workers "$workers"
    url=http://$ADDRESS
    same 'a large file' "$large" --etag-save "$SCRATCH/etag" "$url/large.bin"
    expect 'If-None-Match' 304 "$(status --etag-compare "$SCRATCH/etag" "$url/large.bin")"
    expect 'If-Modified-Since' 304 "$(status --time-cond "$large" "$url/large.bin")"
    head -c 1234567 "$large" >"$SCRATCH/partial"
    fetch --continue-at - --output "$SCRATCH/partial" "$url/large.bin"
    cmp "$SCRATCH/partial" "$large" || fail 'a resumed download'
    same 'an index' "$site/docs/index.html" --location "$url/docs"
    for path in ../outside %2e%2e/outside link .env; do
        expect "no $path" 404 "$(status --path-as-is "$url/$path")"
    done
    load 'wrk on a file' "$url/docs/"
    stop_server
done
