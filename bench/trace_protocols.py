"""Each protocol with 16 callers, on new and old connections, traced and captured."""

import contextlib
import json
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Optional

from harness import WHYLATE, Bench, Json, Row, Skip, run
from protocols import SCENARIOS, encrypted, web
from protocols.rig import (CANARY, capturing, compare_with_callers, compare_with_tshark,
                           play)
from trace_harness import need, own_network, tracing
from trace_services import servers


def all_right(what: str, results: Counter[str]) -> Row:
    return Row(what, ", ".join(f"{count:,} {result}" for result, count in results.most_common()),
               "all right", set(results) == {"right"})


def exported(recording: Path) -> list[Json]:
    return list(map(json.loads, run(WHYLATE, "export", recording).splitlines()))


class Watch:
    """A trace and a capture of the same traffic."""

    def __init__(self, bench: Bench, name: str) -> None:
        self.name = name
        self.traced, self.captured, self.imported = (
            bench.scratch / f"{name}.{suffix}" for suffix in ("wlat", "pcapng", "import.wlat"))

    @contextlib.contextmanager
    def __call__(self, port: int) -> Iterator[None]:
        with capturing(self.captured, port), tracing("-o", self.traced, "--port", port):
            yield
        run(WHYLATE, "import", self.captured, "-o", self.imported)

    def rows(self, by_callers: Counter[str], by_tshark: Optional[Counter[str]]) -> Iterator[Row]:
        yield all_right(f"{self.name}: name and time, against the callers'", by_callers)
        if by_tshark is not None:
            yield all_right(f"{self.name}: imported, against tshark", by_tshark)
        if any(CANARY.lower().encode() in path.read_bytes().lower()
               for path in (self.traced, self.imported) if path.exists()):
            yield Row(f"{self.name}: users' data", "in a recording", "nowhere", False)


def check(bench: Bench, name: str) -> Iterator[Row]:
    scenario, watch = SCENARIOS[name], Watch(bench, name)
    with own_network():
        played = play(scenario, bench.scale(200, 30), watch)
    yield from watch.rows(
        compare_with_callers(played, exported(watch.traced)),
        compare_with_tshark(played, scenario.dissector, watch.captured, exported(watch.imported))
        if scenario.dissector else None)


def check_web(bench: Bench, name: str) -> Iterator[Row]:
    for age in "new", "old":
        scenario, watch = web.SCENARIOS[name], Watch(bench, f"{name}_{age}")
        with own_network():
            port, calls = web.play(scenario, bench.scale(3000, 500), age, watch)
        yield from watch.rows(
            web.compare_with_callers(scenario, age, calls, exported(watch.traced)),
            web.compare_with_tshark(scenario, port, watch.captured, exported(watch.imported)))


def count_row(name: str, kind: str, recording: Path, made: int) -> Row:
    found = sum((message["operation"], message["status"], message["link"])
                == ("GET /healthz", "200", "exact") and kind in ("", message["kind"])
                for message in exported(recording))
    return Row(f"{name}: {kind or 'imported'}", f"{found:,} of {made:,}", "all", found == made)


def check_load(bench: Bench, name: str) -> Iterator[Row]:
    load, watch = web.LOADS[name], Watch(bench, name)
    need(load.command.split()[0])
    with own_network(), web.nginx(load.listen)() as server, watch(server.port):
        said = run(*load.command.split(), f"http://{servers.LOOPBACK}:{server.port}/healthz")
    made = int(re.findall(load.counted, said)[0])
    for kind, recording in ("called", watch.traced), ("served", watch.traced), ("", watch.imported):
        yield count_row(name, kind, recording, made)


def check_encrypted(bench: Bench, name: str) -> Iterator[Row]:
    scenario = encrypted.SCENARIOS[name]
    for age in "new", "old":
        watch = Watch(bench, f"{name}_{age}")
        with own_network():
            calls = encrypted.play(
                scenario, bench.scale(3000, 500), age,
                lambda _: tracing("-o", watch.traced, "--tls", "--pid", os.getpid()))
        messages = [each for each in exported(watch.traced) if each["protocol"] != "tls"]
        yield from watch.rows(web.compare_with_callers(scenario, age, calls, messages), None)


def check_encrypted_load(bench: Bench, name: str) -> Iterator[Row]:
    """The load is whylate's own command, so it is probed before it starts."""
    load, watch = web.LOADS[name.removeprefix("tls_")], Watch(bench, name)
    need(load.command.split()[0])
    with own_network(), encrypted.certified(), encrypted.nginx(load.listen, "1.3") as server:
        said = run(WHYLATE, "trace", "-o", watch.traced, "--tls", "--pid", server.pid, "--",
                   *load.command.split(), f"https://{servers.LOOPBACK}:{server.port}/healthz")
    for kind in "called", "served":
        yield count_row(name, kind, watch.traced, int(re.findall(load.counted, said)[0]))


CHECKS = {name: checker for names, checker in [
    (list(web.SCENARIOS), check_web), (list(web.LOADS), check_load), (list(SCENARIOS), check),
    (list(encrypted.SCENARIOS), check_encrypted),
    ([f"tls_{name}" for name in web.LOADS], check_encrypted_load)]
    for name in names}


def check_each(bench: Bench, names: list[str]) -> Iterator[Row]:
    need("tshark", "dumpcap")
    for name in names:
        try:
            yield from CHECKS[name](bench, name)
        except (Skip, servers.Missing) as reason:
            yield Row(f"{name}: skipped", str(reason))


def protocols(bench: Bench) -> Iterator[Row]:
    """Requests of each protocol, against their clients' own record and tshark's."""
    return check_each(bench, list(CHECKS))


BENCHMARKS = [protocols]

if __name__ == "__main__":  # trace_protocols.py SCENARIO... leaves their recordings behind
    scratch = Path(tempfile.mkdtemp(prefix="whylate-protocols-"))
    for row in check_each(Bench(True, scratch), sys.argv[1:] or list(CHECKS)):
        print(f"{row.what}: {row.measured}", flush=True)
    print(f"The recordings are in {scratch}.")
