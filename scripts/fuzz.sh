#!/usr/bin/env bash
# Runs the fuzz targets. Run it through ./dev fuzz, which installs what it needs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/packages.sh
. scripts/packages.sh

build=build/fuzz
mapfile -t known < <(basename -s .c tests/fuzz/fuzz_*.c | sed 's/^fuzz_//')

usage() {
    cat <<END
Usage: ./dev fuzz [NAMES] [-d TIME] [-j COUNT]

Runs parsers under libFuzzer, ASan and UBSan, and exits with 1 if an input breaks one.

  NAMES      any of: ${known[*]} (default: all)
  -d TIME    for each, as in 30s, 10m or 1h (default: 1m)
  -j COUNT   how many run at once (default: one for each CPU)

Logs, findings, and the inputs that the next run starts from are kept in $build/runs.
END
}

refuse() {
    say "$@"
    usage >&2
    exit 2
}

names=() duration=1m at_once=$(getconf _NPROCESSORS_ONLN)
while [ $# -gt 0 ]; do
    case $1 in
    -h | --help) usage && exit ;;
    -d) duration=${2:-} && shift ;;
    -j) at_once=${2:-} && shift ;;
    *)
        [ -f "tests/fuzz/fuzz_$1.c" ] || refuse "there is no target '$1'"
        [[ " ${names[*]} " == *" $1 "* ]] || names+=("$1")
        ;;
    esac
    shift || true
done
[ ${#names[@]} -gt 0 ] || names=("${known[@]}")
[[ $at_once =~ ^[1-9][0-9]{0,3}$ ]] || refuse "-j needs a count"
[[ $duration =~ ^([1-9][0-9]{0,4})([smh]?)$ ]] || refuse "-d needs a time, as in 30s, 10m or 1h"
case ${BASH_REMATCH[2]} in
h) seconds=$((BASH_REMATCH[1] * 3600)) ;;
m) seconds=$((BASH_REMATCH[1] * 60)) ;;
*) seconds=${BASH_REMATCH[1]} ;;
esac

compile() {
    cmake -S . -B "$build" -DCMAKE_C_COMPILER=clang -DWHYLATE_TESTS=ON -DWHYLATE_FUZZ=ON \
        -DCMAKE_C_FLAGS_RELWITHDEBINFO="-O1 -gline-tables-only" -DWHYLATE_CHARTS=OFF \
        -DWHYLATE_SANITIZE=address,undefined,float-cast-overflow &&
        cmake --build "$build" --parallel "$at_once" --target "${names[@]/#/fuzz_}"
}

# fuzz NAME: prints one line of figures, and the finding if there is one.
fuzz() {
    local run=$build/runs/$1 result=0
    mkdir -p "$run/inputs"
    "$build/tests/fuzz/fuzz_$1" "$run/inputs" "tests/fuzz/corpus/$1" \
        -max_total_time="$seconds" -max_len=4096 -timeout=20 -rss_limit_mb=1024 -malloc_limit_mb=256 \
        -entropic_scale_per_exec_time=1 -dict=tests/fuzz/words.dict -artifact_prefix="$run/" >"$run/log" 2>&1 || result=1
    awk -v name="$1" '/^#[0-9]+\t.* cov: / { runs = substr($1, 2); edges = $4 }
        END { printf "%-10s %10d runs %6d edges\n", name, runs, edges }' "$run/log"
    if [ "$result" != 0 ]; then
        grep -E -A8 -m1 'runtime error|ERROR|does not hold' "$run/log" || true
        grep 'Test unit written' "$run/log" || true
        say "$1 failed; see $run/log. Once it is fixed, add the input to tests/fuzz/corpus/$1"
    fi
    return "$result"
}

mkdir -p "$build"
say "building ${names[*]} in $build"
if ! compile >"$build/build.log" 2>&1; then
    cat "$build/build.log" >&2
    die "the build failed"
fi
say "fuzzing for $seconds s each, $at_once at a time"
export build seconds UBSAN_OPTIONS=print_stacktrace=1
# Freed memory is reused sooner, which spares most of the page faults.
export ASAN_OPTIONS=quarantine_size_mb=16:allocator_release_to_os_interval_ms=-1
export -f fuzz say
# shellcheck disable=SC2016 # for the inner shell
printf '%s\n' "${names[@]}" | xargs -n 1 -P "$at_once" bash -c 'fuzz "$1"' fuzz || exit 1
