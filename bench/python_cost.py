"""What looking inside CPython costs: two traced servers, which take turns to go unrecognised."""

import os
import time
from collections.abc import Iterator
from math import sqrt
from statistics import median

from harness import Bench, Row, at_most
from incidents.clients import Http
from incidents.python import start_server
from incidents.stage import Stage
from trace_harness import own_network, tracing


def time_of(client: Http, path: str) -> int:
    start_ns = time.monotonic_ns()
    client.ask(path)
    return time.monotonic_ns() - start_ns


def ratios(bench: Bench, kind: str, path: str) -> Iterator[float]:
    """Two processes differ by more than the cost, which swapping their parts cancels."""
    allowed = os.sched_getaffinity(0)
    with own_network(), Stage(lambda pids: tracing("--pid", pids)) as stage:
        stage.callback(os.sched_setaffinity, 0, allowed)
        os.sched_setaffinity(0, {min(allowed)})
        pids, ports = zip(*(start_server(stage, kind) for _ in range(2)))
        clients = [stage.connect(Http, port) for port in ports]

        def compare(seen: Http, unseen: Http) -> float:
            unseen.ask("/disguise")
            os.sched_setaffinity(0, allowed)
            with stage.tracer(",".join(map(str, pids))):
                os.sched_setaffinity(0, {min(allowed)})
                rounds = [[median(time_of(each, path) for _ in range(10))
                           for each in (seen, unseen)] for _ in range(100)]
            unseen.ask("/disguise")
            return median(own / other for own, other in rounds)
        for _ in range(bench.scale(9, 3)):
            yield sqrt(compare(*clients) * compare(*reversed(clients)))


def python_cost(bench: Bench) -> Iterator[Row]:
    """on-time requests to a traced CPython, against one that is traced as a native program"""
    for what, kind, path in (("aiohttp", "aiohttp", "/"), ("gunicorn and Flask", "flask", "/"),
                             ("the same, with a sleep to sample in each", "flask", "/pause")):
        yield at_most(what, median(ratios(bench, kind, path)), 1.02, "{:.3f}×")


BENCHMARKS = [python_cost]
