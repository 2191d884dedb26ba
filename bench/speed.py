"""What measuring costs: whylate's spinning round trip beside a bare C loop and sockperf."""

import re
import shutil
import socket
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

from harness import (Bench, Failure, Row, Skip, at_least, at_most, cpus, helper, ping_arguments,
                     run, serving, started, summary)

RUN_MS = 200


class Timing(NamedTuple):
    p50_ns: float
    p99_ns: float
    rate: float


def time_bare(mode: str) -> Timing:
    return Timing(*map(float, run(helper("bare_loop"), *cpus()[:2], RUN_MS, mode).split()))


def time_whylate(stamps: str) -> Timing:
    with serving("spin") as server:
        result = summary(*ping_arguments(server.port, "spin"), "--stamps", stamps,
                         "-d", f"{RUN_MS}ms")
    return Timing(result["total_ns"]["p50"], result["total_ns"]["p99"],
                  result["messages"] * 1e9 / result["duration_ns"])


def time_sockperf() -> Timing:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = ["--tcp", "-i", "127.0.0.1", "-p", port, "--nonblocked"]
    with started("taskset", "-c", cpus()[1], "sockperf", "server", *shared) as server:
        assert server.stdout
        if not any("to block on socket" in line for line in server.stdout):
            raise Failure("the sockperf server did not start")
        output = run("taskset", "-c", cpus()[0], "sockperf", "ping-pong", *shared,
                     "-m", 64, "-t", 1, "--full-rtt")

    def figure(pattern: str) -> float:
        if found := re.search(pattern + r"=\s*([\d.]+)", output):
            return float(found[1])
        raise Failure(f"cannot read sockperf's output: {output}")

    return Timing(figure(r"percentile 50\.000 ") * 1000, figure(r"percentile 99\.000 ") * 1000,
                  figure(r"Valid Duration.*ReceivedMessages") / figure(r"Valid Duration. RunTime"))


def medians(timings: list[Timing]) -> Timing:
    return Timing(*(median(column) for column in zip(*timings)))


def compare(measure: Callable[[], Timing], runs: int) -> tuple[Timing, Timing]:
    """Returns the median figures, and their median ratios to the bare loop's.

    Machines drift, so each run is set against the bare runs just before and after it.
    """
    timings, ratios = [], []
    after = time_bare("plain")
    for _ in range(runs):
        before, timing, after = after, measure(), time_bare("plain")
        timings.append(timing)
        ratios.append(Timing(*(2 * own / (a + b) for own, a, b in zip(timing, before, after))))
    return medians(timings), medians(ratios)


def in_us(ns: float) -> str:
    return f" ({ns / 1000:.1f} µs)"


def speed(bench: Bench) -> Iterator[Row]:
    """round trips with and without stamps, against a bare C loop"""
    runs = bench.scale(21, 7)
    timing, ratio = compare(lambda: time_bare("stamps"), runs)
    yield Row("median, bare loop that takes the same stamps",
              f"{ratio.p50_ns:.3f}×{in_us(timing.p50_ns)}")
    timing, ratio = compare(lambda: time_whylate("none"), runs)
    yield at_most("median, --stamps none", ratio.p50_ns, 1.03, "{:.3f}×", in_us(timing.p50_ns))
    timing, ratio = compare(lambda: time_whylate("socket"), runs)
    yield at_most("median, --stamps socket", ratio.p50_ns, 1.15, "{:.3f}×", in_us(timing.p50_ns))
    yield Row("p99, --stamps socket", f"{ratio.p99_ns:.3f}×{in_us(timing.p99_ns)}")
    yield at_least("messages a second, --stamps socket", ratio.rate, 0.75, "{:.0%}",
                   f" ({timing.rate:,.0f})")


def sockperf(bench: Bench) -> Iterator[Row]:
    """sockperf against the same bare loop"""
    if not shutil.which("sockperf"):
        raise Skip("sockperf is not installed")
    timing, ratio = compare(time_sockperf, bench.scale(5, 1))
    yield Row("median", f"{ratio.p50_ns:.3f}×{in_us(timing.p50_ns)}")
    yield Row("p99", f"{ratio.p99_ns:.3f}×{in_us(timing.p99_ns)}")


BENCHMARKS = [speed, sockperf]
