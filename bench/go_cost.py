"""What watching goroutines costs a request that is on time."""

import time
from collections.abc import Iterator
from statistics import median

from harness import WHYLATE, Bench, Row, at_most, started
from incidents.clients import Http
from incidents.go import built
from incidents.node import start
from incidents.stage import HERE, Stage
from trace_harness import own_network, wait_for_line

ROUND = 200


def round_trip_ns(client: Http) -> float:
    times = []
    for _ in range(ROUND):
        start_ns = time.monotonic_ns()
        client.ask("/")
        times.append(time.monotonic_ns() - start_ns)
    return median(times)


def go_cost(bench: Bench) -> Iterator[Row]:
    """a traced Go server's round trip, against a copy that is not recognised as Go"""
    program, disguised = built(HERE / "shop.go"), bench.scratch / "disguised"
    disguised.write_bytes(program.read_bytes().replace(b".go.buildinfo\0", b".no.buildinfo\0"))
    disguised.chmod(0o700)
    with own_network(), Stage(lambda pids: started(WHYLATE, "trace", "--pid", pids)) as stage:
        pids, ports = zip(*(start(stage, each) for each in (program, disguised)))
        watched, native = (stage.connect(Http, port) for port in ports)
        with stage.tracer(",".join(map(str, pids))) as tracer:
            wait_for_line(tracer, "tracing;")
            rounds = [(round_trip_ns(watched), round_trip_ns(native))
                      for _ in range(int(bench.scale(200, 50)))]
    yield at_most("with its goroutines watched", median(one / other for one, other in rounds), 1.02,
                  "{:.3f}×", f" of {median(other for _, other in rounds) / 1000:.1f} µs")


BENCHMARKS = [go_cost]
