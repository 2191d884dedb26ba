"""What watching goroutines costs a request that is on time."""

import time
from collections.abc import Iterator
from statistics import mean, median

from harness import WHYLATE, Bench, Row, at_most, started
from incidents.clients import Http
from incidents.go import built
from incidents.node import start
from incidents.stage import HERE, Stage
from trace_harness import own_network, wait_for_line

ROUND = 100
PAIRS = 16  # two processes of one program can differ by several percent


def round_trip_ns(client: Http) -> float:
    times = []
    for _ in range(ROUND):
        start_ns = time.monotonic_ns()
        client.ask("/")
        times.append(time.monotonic_ns() - start_ns)
    return median(times)


def go_cost(bench: Bench) -> Iterator[Row]:
    """a traced Go server's round trip, against a copy that is not recognised as Go"""
    code = built(HERE / "shop.go").read_bytes()
    # Both are copies, since the way that a file was written sets the size of its pages.
    program, disguised = bench.scratch / "plain", bench.scratch / "disguised"
    for path, section in (program, b".go.buildinfo\0"), (disguised, b".no.buildinfo\0"):
        path.write_bytes(code.replace(b".go.buildinfo\0", section))
        path.chmod(0o700)
    with own_network(), Stage(lambda pids: started(WHYLATE, "trace", "--pid", pids)) as stage:
        pids, ports = zip(*(start(stage, each) for each in (program, disguised) * PAIRS))
        clients = [stage.connect(Http, port) for port in ports]
        with stage.tracer(",".join(map(str, pids))) as tracer:
            wait_for_line(tracer, "tracing;")
            rounds = [list(map(round_trip_ns, clients)) for _ in range(int(bench.scale(20, 5)))]
    each = [median(times) for times in zip(*rounds)]
    watched, native = mean(each[::2]), mean(each[1::2])
    yield at_most("with its goroutines watched", watched / native, 1.02, "{:.3f}×",
                  f" of {native / 1000:.1f} µs")


BENCHMARKS = [go_cost]
