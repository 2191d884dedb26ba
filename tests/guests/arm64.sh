# shellcheck shell=dash
# Runs in the arm64 guests, which have only busybox; see scripts/guest-arm64.sh.
set -eu

# expect COUNT PATTERN FILE WHAT: at least COUNT lines match.
expect() {
    found=$(grep -cE "$2" "$3" || true)
    if [ "$found" -lt "$1" ]; then
        tail -n 3 "$3"
        echo "FAIL  $4: $found of $1"
        exit 1
    fi
    echo "pass  $4: $found"
}

# record COMMAND ARGUMENTS...: leaves the files summary and messages.
record() {
    command=$1
    shift
    whylate "$command" -o run.wlat --json "$@" >summary
    whylate export run.wlat >messages
}

test_symbols

record ping -n 200
expect 1 '"host.clock":"cntvct"' summary "ping uses the virtual counter"
expect 200 '"name":"network"' messages "ping splits round trips by socket stamps"
record ping -n 200 --udp
expect 200 '"name":"network"' messages "the same over UDP"
record ping -n 200 --stamps trace
expect 190 '"name":"rx_copy","side":"peer"' messages "ping traces both ends"

whylate serve --bind 127.0.0.1 -p 9000 &
record trace -p 9000 -- whylate ping 127.0.0.1 -p 9000 --retry 5s -n 200 --warmup 0 --json
kill $!
expect 200 '"kind":"called".*"bytes":1,"reply_bytes":1,' messages "trace pairs every call"

# It plants each fault 12 times. The tracer shares the one CPU, and may drown a few.
bench_faulty_server 0 block faults >planted &
until [ -s planted ]; do sleep 0.1; done
record trace --pid $! --spike +12us -- \
    whylate ping 127.0.0.1 -p "$(head -n 1 planted)" -n 3000 --stamps none --json
grep '"kind":"served"' messages | grep -o '"verdict":{[^{]*' >verdicts
expect 8 '"stage":"app[^,]*,"cause":"app_work"' verdicts "trace names planted work"
expect 8 '"cause":"app_sleep","culprit":"[^"]*doze' verdicts "trace names sleeps, with their stack"
expect 8 '"cause":"preempted","culprit":"backup' verdicts "trace names the preempting task"
expect 8 '"cause":"page_fault"' verdicts "trace names page faults"
