"""What reading payloads costs: the same trace with and without --no-payloads."""

from collections.abc import Callable, Iterator
from statistics import median

from harness import Bench, Row, at_most
from trace_cost import loop_command, time_loop
from trace_harness import own_network, tracing
from trace_services import CONNECTIONS, on_cpu, running, servers


def cost_row(bench: Bench, what: str, measure: Callable[[], float], *selection: object) -> Row:
    """Machines drift, so each run is set against those with no payloads around it."""
    def traced(*options: str) -> float:
        with tracing(*selection, *options, "-o", bench.scratch / "payloads.wlat"):
            return measure()
    ratios, after = [], traced("--no-payloads")
    for _ in range(bench.scale(21, 7)):
        before, own, after = after, traced(), traced("--no-payloads")
        ratios.append(2 * own / (before + after))
    return at_most(what, median(ratios), 1.03, "{:.3f}×")


def payload_cost(bench: Bench) -> Iterator[Row]:
    """the spinning loop and Redis, traced as usual, against --no-payloads"""
    with own_network():
        yield cost_row(bench, "the loop's median", lambda: time_loop(*loop_command()).p50_ns)
    with running(servers.redis) as server:
        def seconds_each() -> float:
            load = server.load(50_000, "-c", str(CONNECTIONS), prefix=on_cpu(0))
            return 1 / float(load.per_second)
        yield cost_row(bench, "Redis's time for each request", seconds_each, "--pid", server.pid)


BENCHMARKS = [payload_cost]
