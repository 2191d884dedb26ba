"""Each protocol with 16 callers, on new and old connections, traced and captured."""

import contextlib
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from harness import WHYLATE, Bench, Json, Row, Skip, run
from protocols import SCENARIOS
from protocols.rig import (CANARY, Scenario, capturing, compare_with_callers, compare_with_tshark,
                           play, servers)
from trace_harness import need, own_network, tracing


def all_right(what: str, results: Counter[str]) -> Row:
    return Row(what, ", ".join(f"{count:,} {result}" for result, count in results.most_common()),
               "all right", set(results) == {"right"})


def exported(recording: Path) -> list[Json]:
    return list(map(json.loads, run(WHYLATE, "export", recording).splitlines()))


def check(bench: Bench, scenario: Scenario) -> Iterator[Row]:
    traced, captured, imported = (bench.scratch / f"{scenario.name}.{suffix}"
                                  for suffix in ("wlat", "pcapng", "import.wlat"))

    @contextlib.contextmanager
    def watching(port: int) -> Iterator[None]:
        with capturing(captured, port), tracing("-o", traced, "--port", port):
            yield
    with own_network():
        played = play(scenario, bench.scale(200, 30), watching)
    messages = exported(traced)
    yield all_right(f"{scenario.name}: name and time, against the callers'",
                    compare_with_callers(played, messages))
    run(WHYLATE, "import", captured, "-o", imported)
    if scenario.dissector:
        yield all_right(f"{scenario.name}: imported, against tshark",
                        compare_with_tshark(played, scenario.dissector, captured,
                                            exported(imported)))
    if any(CANARY.lower().encode() in path.read_bytes().lower() for path in (traced, imported)):
        yield Row(f"{scenario.name}: users' data", "in a recording", "nowhere", False)


def check_each(bench: Bench, names: list[str]) -> Iterator[Row]:
    need("tshark", "dumpcap")
    for name in names:
        try:
            yield from check(bench, SCENARIOS[name])
        except (Skip, servers.Missing) as reason:
            yield Row(f"{name}: skipped", str(reason))


def protocols(bench: Bench) -> Iterator[Row]:
    """Requests of each protocol, against their clients' own record and tshark's."""
    return check_each(bench, list(SCENARIOS))


BENCHMARKS = [protocols]

if __name__ == "__main__":  # trace_protocols.py SCENARIO... leaves their recordings behind
    scratch = Path(tempfile.mkdtemp(prefix="whylate-protocols-"))
    for row in check_each(Bench(True, scratch), sys.argv[1:] or list(SCENARIOS)):
        print(f"{row.what}: {row.measured}", flush=True)
    print(f"The recordings are in {scratch}.")
