"""Long runs: the size of a recording, peak memory, and how fast `report` reads."""

import time
from collections.abc import Iterator
from statistics import median

from harness import (WHYLATE, Bench, Row, at_least, at_most, generate, helper, ping_arguments, run,
                     serving, summary)


def size(bench: Bench) -> Iterator[Row]:
    """bytes a message in a recording"""
    count = bench.scale(200_000, 50_000)
    real = bench.scratch / "size.wlat"
    with serving("spin") as server:
        run(WHYLATE, *ping_arguments(server.port, "spin"), "-n", count, "-o", real)
    for what, path in ("ping", real), ("seeded", generate(bench, "spiky", count)[0]):
        spikes = summary("report", path)["spikes"] / count
        yield at_most(f"bytes a message, {what}", path.stat().st_size / count, 32, "{:.1f}",
                      f" ({spikes:.1%} spikes)")


def memory(bench: Bench) -> Iterator[Row]:
    """peak memory of ping and report, at ten times the messages"""
    millions = bench.scale(10, 2)
    peaks: dict[str, list[int]] = {"ping": [], "report": []}
    path = bench.scratch / "memory.wlat"
    for count in millions * 100_000, millions * 1_000_000:
        with serving("block") as server:
            ping = [*ping_arguments(server.port, "block"), "--depth", 64, "-n", count, "-o", path]
            peaks["ping"].append(int(run(helper("peak_memory"), WHYLATE, *ping)))
        peaks["report"].append(int(run(helper("peak_memory"), WHYLATE, "report", path)))
    for command, (short_kib, long_kib) in peaks.items():
        yield at_most(f"{command}, {millions}M messages against {millions / 10:g}M",
                      long_kib / short_kib, 1.1, "{:.2f}×", f" ({long_kib / 1024:.1f} MiB)")


def report(bench: Bench) -> Iterator[Row]:
    """how fast report reads a recording"""
    count = bench.scale(5_000_000, 1_000_000)
    path, _ = generate(bench, "spiky", count)
    rates = []
    for _ in range(3):
        start = time.monotonic()
        messages = summary("report", path)["messages"]
        rates.append(messages / (time.monotonic() - start))
    yield at_least("messages a second", median(rates) / 1e6, 2, "{:.1f}M")


BENCHMARKS = [size, memory, report]
