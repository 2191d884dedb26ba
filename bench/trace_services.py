"""Real servers under their own load generators: are all requests seen, and at what cost?"""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from harness import Bench, Failure, Row, Skip, at_least, at_most, cpus
from trace_harness import own_network, tracing

# The end-to-end tests start the same servers.
sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "e2e"))
servers = importlib.import_module("servers")

CONNECTIONS = 50


class Totals(NamedTuple):
    runs: int
    requests: int  # by the client's count
    served: int
    spikes: int
    dropped: int
    per_second: float
    throughput: float  # as a share of the untraced runs on either side


def on_cpu(index: int) -> list[str]:
    return ["taskset", "-c", str(cpus()[index])]


@contextlib.contextmanager
def running(start: Callable[[list[str]], Any]) -> Iterator[Any]:
    try:
        with own_network(), start(on_cpu(1)) as server:
            yield server
    except servers.Missing as missing:
        raise Skip(str(missing)) from missing
    except RuntimeError as error:
        raise Failure(str(error)) from error


def measure(bench: Bench, pid: int, load: Callable[[], Any], runs: int) -> Totals:
    """Machines drift, so each traced run is set against the untraced ones around it."""
    requests = served = spikes = dropped = 0
    rates, ratios = [], []
    after = load()
    for _ in range(runs):
        with tracing("--pid", pid, "-o", bench.scratch / "server.wlat") as trace:
            traced = load()
        before, after = after, load()
        requests += traced.requests
        served += trace.count("served")
        spikes += trace.summary["spikes"]
        dropped += trace.summary["dropped_events"]
        rates.append(traced.per_second)
        ratios.append(2 * traced.per_second / (before.per_second + after.per_second))
    return Totals(runs, requests, served, spikes, dropped, median(rates), median(ratios))


def count_row(what: str, totals: Totals, expected: int, uncounted_each_run: int) -> Row:
    """Every client makes a few requests that it leaves out of its own count."""
    most = uncounted_each_run * totals.runs
    return Row(what, f"{totals.served:,} for {expected:,}; {totals.dropped:,} events dropped",
               f"+0 to +{most}", 0 <= totals.served - expected <= most and not totals.dropped)


def throughput_row(totals: Totals) -> Row:
    return at_least("throughput while traced", totals.throughput, 0.9, "{:.1%}",
                    f" ({totals.per_second:,.0f} a second)")


def trace_redis(bench: Bench) -> Iterator[Row]:
    """Redis under redis-benchmark, traced and not"""
    with running(servers.redis) as server:
        totals = measure(bench, server.pid,
                         lambda: server.load(50_000, "-c", str(CONNECTIONS), prefix=on_cpu(0)),
                         bench.scale(21, 7))
    yield count_row("requests, against the client's count", totals, totals.requests, 1)
    yield throughput_row(totals)


def trace_nginx(bench: Bench) -> Iterator[Row]:
    """nginx under wrk, traced and not"""
    with running(servers.nginx) as server:
        totals = measure(bench, server.pid, lambda: server.load(1, CONNECTIONS, prefix=on_cpu(0)),
                         bench.scale(21, 7))
    yield count_row("requests, against the client's count", totals, totals.requests, CONNECTIONS)
    yield throughput_row(totals)


def trace_postgres(bench: Bench) -> Iterator[Row]:
    """PostgreSQL under pgbench: turns, and spikes in a healthy run"""
    with running(servers.postgres) as server:
        totals = measure(bench, server.pid, lambda: server.load("-t", "1000", prefix=on_cpu(0)),
                         bench.scale(7, 3))
        statements = totals.requests * server.STATEMENTS
    yield count_row("turns, against statements", totals, statements, 10)
    yield at_most("spikes", totals.spikes / max(totals.served, 1), 0.05, "{:.1%}")
    yield Row("throughput while traced", f"{totals.throughput:.1%}")


BENCHMARKS = [trace_redis, trace_nginx, trace_postgres]
