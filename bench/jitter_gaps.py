"""Whether jitter sees planted gaps and names their task, with rt-tests' oslat beside it."""

import json
import os
import signal
import time
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

from harness import WHYLATE, Bench, Json, Row, at_least, cpus, finish, helper, run, started
from planted import Plant, need_real_time
from trace_harness import need, wait_for_line

GAP_NS = 5_000
SPACING_S = 0.003  # the planter's mean


def plant(count: int) -> tuple[int, list[Plant]]:
    """Returns the planter's pid and its log."""
    with started(helper("gap_planter"), cpus()[0], count) as planter:
        log = finish(planter).splitlines()
        return planter.pid, [Plant(*map(int, line.split())) for line in log]


def gaps_around_plants(path: Path, count: int, *options: str) -> tuple[int, list[Json], float]:
    """The planter's pid, the gap around each plant that has one, and long gaps a second."""
    with started(WHYLATE, "jitter", "--cpu", cpus()[0], "-d", "10min", "-o", path, "--json",
                 *options) as jitter:
        wait_for_line(jitter, "spinning;")
        pid, plants = plant(count)
        jitter.send_signal(signal.SIGINT)
        finish(jitter)
    gaps = [json.loads(line) for line in run(WHYLATE, "export", path).splitlines()]
    starts = [gap["start_ns"] for gap in gaps]
    found = []
    for each in plants:
        gap = gaps[bisect_right(starts, each.start_ns) - 1]
        if gap["start_ns"] <= each.start_ns and each.end_ns <= gap["start_ns"] + gap["total_ns"]:
            found.append(gap)
    first, last = plants[0].start_ns, plants[-1].end_ns
    long = sum(gap["total_ns"] >= GAP_NS and first <= gap["start_ns"] <= last for gap in gaps)
    return pid, found, long * 1e9 / (last - first)


def oslat_rate(path: Path, seconds: int) -> float:
    """Long gaps a second, with plants from before its start to after its end."""
    with started(helper("gap_planter"), cpus()[0], int((seconds + 5) / SPACING_S)):
        time.sleep(0.1)
        run("oslat", "-q", "-c", cpus()[0], "-C", cpus()[1], "-D", seconds, f"--json={path}")
    thread = json.loads(path.read_text())["thread"]["0"]
    # Bucket N holds the gaps that were shorter than N µs.
    long = sum(count for bucket, count in thread["histogram"].items()
               if int(bucket) * 1000 > GAP_NS)
    return float(long / thread["duration"])


def jitter(bench: Bench) -> Iterator[Row]:
    """planted 5 µs gaps: seen and named, beside oslat"""
    need_real_time()
    seconds = bench.scale(6, 2)
    count = int(seconds / SPACING_S)
    pid, found, _ = gaps_around_plants(bench.scratch / "traced.wlat", count)
    named = sum(gap["verdict"]["cause"] == "preempted"
                and f"(pid {pid})" in (gap["verdict"]["culprit"] or "") for gap in found)
    yield at_least("planted 5 µs gaps seen", len(found) / count, 0.99, "{:.1%}", f" of {count:,}")
    yield at_least("... and blamed on their task", named / count, 0.99, "{:.1%}")
    _, found, rate = gaps_around_plants(bench.scratch / "bare.wlat", count, "--no-causes")
    yield at_least("... seen with --no-causes", len(found) / count, 0.99, "{:.1%}")
    need("oslat")
    if os.geteuid() == 0:
        other = oslat_rate(bench.scratch / "oslat.json", seconds)
        yield Row("gaps of 5 µs or more a second, plants and all",
                  f"{rate:,.0f}; oslat {other:,.0f}")


BENCHMARKS = [jitter]
