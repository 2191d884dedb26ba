"""Whether the tracer's memory stays flat through a long run over many connections."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from harness import WHYLATE, Bench, Row, at_most, finish, serving, started
from trace_harness import own_network, tracing

CONNECTIONS = 10_000
RATE = 1_000


def allocated_kib(pid: int) -> int:
    """Leaves out the kernel's buffers: they are large and fixed, and would hide any growth."""
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def trace_memory(bench: Bench) -> Iterator[Row]:
    """the tracer's memory over 10,000 connections, at ten times the time"""
    short_s, rate = bench.scale(60, 6), bench.scale(RATE, 10 * RATE)
    samples = []
    with own_network(), serving("block") as server, \
            tracing("--port", server.port, "-o", bench.scratch / "long.wlat") as trace, \
            started(WHYLATE, "ping", "127.0.0.1", "-p", server.port, "--wait", "block", "--json",
                    "--stamps", "none", "--connections", CONNECTIONS, "--rate", rate,
                    "-d", f"{10 * short_s + 1}s") as client:
        for _ in range(10 * short_s):
            time.sleep(1)
            samples.append(allocated_kib(trace.pid))
        finish(client)
    short_kib, long_kib = max(samples[:short_s]), max(samples)
    yield at_most(f"peak with {CONNECTIONS:,} connections, {10 * short_s} s against {short_s} s",
                  long_kib / short_kib, 1.1, "{:.2f}×",
                  f" ({long_kib / 1024:.1f} MiB; {trace.summary['messages']:,} messages)")


BENCHMARKS = [trace_memory]
