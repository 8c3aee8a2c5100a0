# The Autobahn suite against the WebSocket echo of `spheromak http`.
#
# It runs sections 1 to 10. With AUTOBAHN=compression it runs 12 and 13, which take some minutes.
source "$(dirname "$0")/lib.bash"
need wstest python3

case ${AUTOBAHN:-protocol} in
protocol) sections='"1.*", "2.*", "3.*", "4.*", "5.*", "6.*", "7.*", "9.*", "10.*"' count=301 ;;
compression) sections='"12.*", "13.*"' count=216 ;;
*) fail "AUTOBAHN is 'protocol' or 'compression', not '$AUTOBAHN'" ;;
esac

start_server http
cat >"$SCRATCH/spec.json" <<END
{
  "outdir": "$SCRATCH/report",
  "servers": [{"agent": "spheromak", "url": "ws://$ADDRESS/ws"}],
  "cases": [$sections]
}
END
timeout 1h wstest -m fuzzingclient -s "$SCRATCH/spec.json" >"$SCRATCH/wstest.log" 2>&1 ||
    fail "wstest: $(tail "$SCRATCH/wstest.log")"

# wstest exits with 0 whatever it finds, so its report decides.
python3 - "$SCRATCH/report" "$count" <<'END'
import collections, json, pathlib, sys

report, wanted = pathlib.Path(sys.argv[1]), int(sys.argv[2])
cases = json.loads((report / "index.json").read_text())["spheromak"]
bad = 0
for name, case in cases.items():
    # INFORMATIONAL marks the cases that the RFC leaves open.
    if {case["behavior"], case["behaviorClose"]} - {"OK", "INFORMATIONAL"}:
        bad += 1
        details = json.loads((report / case["reportfile"]).read_text())
        print(name, case["behavior"], details["result"], case["behaviorClose"], details["resultClose"])
print(dict(collections.Counter(case["behavior"] for case in cases.values())))
if bad or len(cases) != wanted:
    sys.exit(f"FAILED: {len(cases)} of {wanted} cases ran, and {bad} of them did not pass")
print(f"ok: {wanted} Autobahn cases")
END
stop_server
