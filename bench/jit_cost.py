"""What the probes on Java's and Node's pauses cost a request that is on time."""

import contextlib
import math
import os
from collections.abc import Iterator
from statistics import median

from go_cost import round_trip_ns
from harness import WHYLATE, Bench, Row, at_most, started
from incidents.clients import Http
from incidents.java import shop
from incidents.node import start
from incidents.stage import HERE, Stage
from trace_harness import own_network, wait_for_line

WARMING = 100  # rounds, until it is compiled


def serve(stage: Stage, runtime: str) -> tuple[int, Http]:
    pid, port = (shop(stage, "replies")[:2] if runtime == "Java"
                 else start(stage, "node", HERE / "server.js"))
    client = stage.connect(Http, port)
    for _ in range(WARMING):
        round_trip_ns(client)
    return pid, client


def ratio(bench: Bench, probed: tuple[int, Http], plain: tuple[int, Http]) -> float:
    with contextlib.ExitStack() as stack:
        for options in (probed[0],), (plain[0], "--no-uprobes"):
            wait_for_line(stack.enter_context(started(WHYLATE, "trace", "--pid", *options)),
                          "tracing;")
        ratios = [round_trip_ns(probed[1]) / round_trip_ns(plain[1])
                  for _ in range(int(bench.scale(300, 60)))]
    return median(ratios)


def jit_cost(bench: Bench) -> Iterator[Row]:
    """a traced Java or Node server's round trip, against one that is traced with --no-uprobes"""
    for runtime in "Java", "Node":
        with own_network(), Stage(lambda _: contextlib.nullcontext()) as stage:
            # Across CPUs, where each thread wakes would decide the result.
            allowed = os.sched_getaffinity(0)
            stage.callback(os.sched_setaffinity, 0, allowed)
            os.sched_setaffinity(0, {max(allowed)})
            one, other = serve(stage, runtime), serve(stage, runtime)
            # Each takes both parts, which cancels the difference between the two processes.
            both = math.sqrt(ratio(bench, one, other) * ratio(bench, other, one))
        yield at_most(f"{runtime}, with its pauses probed", both, 1.02, "{:.3f}×")


BENCHMARKS = [jit_cost]
