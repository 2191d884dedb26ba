"""Whether monitor stays flat through many short connections, and costs no more than trace."""

import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import Bench, Row, at_most
from trace_harness import tracing
from trace_memory import allocated_kib
from trace_services import running, servers

PARTS = 10


def samples() -> list[str]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open("http://127.0.0.1:9742/metrics") as reply:
        return [line for line in reply.read().decode().splitlines() if not line.startswith("#")]


def cpu_ns(pid: int) -> int:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])


def monitor_flat(bench: Bench) -> Iterator[Row]:
    """monitor's memory and series through a million short connections"""
    each = bench.scale(1_000_000, 300_000) // PARTS
    memory, series = [], []
    with running(servers.redis) as server, tracing(
            "--pid", server.pid, "--dir", bench.scratch / "flight", command="monitor") as monitor:
        requests = 0
        for _ in range(PARTS):
            requests += server.load(each, "-c", "8", "-k", "0").requests
            memory.append(allocated_kib(monitor.pid))
            series.append(len(samples()))
        time.sleep(2)
        counted = sum(int(line.split()[-1]) for line in samples()
                      if line.startswith('whylate_message_duration_seconds_count{kind="served"'))
    yield Row("requests, against the client's count", f"{counted:,} for {requests:,}",
              f"+0 to +{PARTS}", 0 <= counted - requests <= PARTS)
    for what, values, unit in ("memory", memory, " KiB"), ("series", series, ""):
        early = max(values[:PARTS // 3])
        yield at_most(f"{what} at {requests:,} connections, against the first three tenths",
                      max(values) / early, 1.1, "{:.2f}×", f" ({max(values):,}{unit})")


def monitor_cost(bench: Bench) -> Iterator[Row]:
    """monitor's own CPU time against trace's, under Redis; their BPF programs are the same"""
    commands = {"monitor": ("--dir", bench.scratch / "flight"),
                "trace": ("-o", bench.scratch / "cost.wlat")}
    ratios = []
    with running(servers.redis) as server:
        for _ in range(bench.scale(9, 3)):
            costs = []
            for command, options in commands.items():
                with tracing(*options, "--pid", server.pid, command=command) as trace:
                    before = cpu_ns(trace.pid)
                    server.load(100_000, "-c", "50")
                    if command == "monitor":
                        samples()
                    costs.append(cpu_ns(trace.pid) - before)
            ratios.append(costs[0] / costs[1])
    yield at_most("CPU time, against trace -o", median(ratios), 1, "{:.2f}×")


BENCHMARKS = [monitor_flat, monitor_cost]
