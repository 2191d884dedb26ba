"""Whether trace names the right cause and culprit, scored against the logs of planted faults."""

import json
import os
import select
import socket
import sys
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness import (WHYLATE, Bench, Failure, Json, Row, Skip, at_least, at_most, cpus, finish,
                     helper, run, started, summary)
from planted import need_real_time

# These rows are about naming, so the rule is tight: wake-ups alone can vary by more than a plant.
SPIKE_RULE = "+5us"
PAUSE_NS = 60_000
GRADES = ("right", "cause_only", "unknown", "wrong", "not_flagged", "unseen")
# A fault's cause, and a part of its culprit. Work too short for a stack sample names its thread.
EXPECTED = {
    "work": ("app_work", ""),
    "sleep": ("app_sleep", "nanosleep"),
    "page_faults": ("page_fault", "anonymous memory"),
    "preemption": ("preempted", "backup"),
}
NATURAL_FAULTS = "throttling,softirq,backlog,nagle,loss,qdisc,decoy_cpu,decoy_time"


class Plant(NamedTuple):
    fault: str
    start_ns: int
    end_ns: int


def call(port: int, count: int) -> None:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        replies = select.poll()
        replies.register(connection, select.POLLIN)
        for _ in range(count):
            connection.send(bytes(64))
            # It never sleeps, which keeps its wake-ups out of the server's send.
            while not replies.poll(0):
                pass
            connection.recv(64)
            until = time.monotonic_ns() + PAUSE_NS
            while time.monotonic_ns() < until:
                pass


def record(bench: Bench, server: list[object], *options: object) -> tuple[list[Plant], list[Json]]:
    """Traces a server under a steady client. Returns its log, and its messages in order."""
    path = bench.scratch / "causes.wlat"
    allowed = os.sched_getaffinity(0)
    with started(*server) as process:
        assert process.stdout
        port = int(process.stdout.readline())
        os.sched_setaffinity(0, {cpus()[0]})
        try:
            with started(WHYLATE, "trace", "--pid", process.pid, "-o", path, *options) as trace:
                assert trace.stderr
                if "tracing;" not in (said := trace.stderr.readline()):
                    raise Skip(said.strip())
                call(port, bench.scale(42_000, 14_000))
                log = [line.split() for line in finish(process).splitlines()]
                finish(trace)
        finally:
            os.sched_setaffinity(0, allowed)
    messages = map(json.loads, run(WHYLATE, "export", path, "--format", "jsonl").splitlines())
    return ([Plant(fault, int(start), int(end)) for fault, start, end in log],
            sorted(messages, key=lambda message: int(message["start_ns"])))


def grade(plant: Plant, size_ns: float, message: Json) -> str:
    verdict = message["verdict"]
    cause, culprit = EXPECTED[plant.fault]
    if not message["start_ns"] <= plant.start_ns <= message["start_ns"] + message["total_ns"]:
        return "unseen"
    if not verdict:
        return "not_flagged"
    # Where the plant is under half the excess, something else made the message late.
    if verdict["excess_ns"] > 2 * min(size_ns, plant.end_ns - plant.start_ns):
        return "drowned"
    if verdict["cause"] != cause:
        return "unknown" if verdict["cause"] == "unknown" else "wrong"
    named = verdict["culprit"] or ""
    return "right" if (culprit or f"(pid {message['pid']})") in named else "cause_only"


def graded_row(what: str, grades: "Counter[str]") -> Row:
    counts = ", ".join(f"{grades[name]} {name.replace('_', ' ')}"
                       for name in (*GRADES, "drowned") if grades[name])
    scored = sum(grades[name] for name in GRADES)
    return at_least(what, grades["right"] / max(scored, 1), 0.95, "{:.1%}", f" ({counts})")


def share_row(what: str, part: int, whole: int, limit: float) -> Row:
    return at_most(what, part / max(whole, 1), limit, "{:.1%}", f" ({part} of {whole})")


def wrong_row(grades: "Counter[str]") -> Row:
    return share_row("wrong cause", grades["wrong"], sum(grades[name] for name in GRADES), 0.01)


def c_server(wait: str, faults: str) -> list[object]:
    return [helper("faulty_server"), cpus()[1], wait, faults]


def causes(bench: Bench) -> Iterator[Row]:
    """trace's cause and culprit for 20 µs faults, in C and Python servers"""
    need_real_time()
    servers = {f"C, {wait}": c_server(wait, "faults") for wait in ("spin", "block", "epoll")}
    servers["Python"] = [sys.executable, Path(__file__).with_name("faulty_server.py"), cpus()[1]]
    overall: Counter[str] = Counter()
    for name, server in servers.items():
        plants, messages = record(bench, server, "--spike", SPIKE_RULE)
        starts = [message["start_ns"] for message in messages]
        if not plants or not messages:
            raise Failure(f"{name}: {len(plants)} plants and {len(messages)} messages")
        for fault in EXPECTED:
            own = [plant for plant in plants if plant.fault == fault]
            size_ns = median(plant.end_ns - plant.start_ns for plant in own)
            grades = Counter(
                grade(plant, size_ns, messages[bisect_right(starts, plant.start_ns) - 1])
                for plant in own)
            overall += grades
            yield graded_row(f"{fault}: {name}", grades)
    yield wrong_row(overall)


def natural(bench: Bench) -> Iterator[Row]:
    """the same for faults of natural size, and decoys, as planted by selftest"""
    need_real_time()
    cpus()
    count = ["-n", 20] if bench.quick else []
    overall: Counter[str] = Counter()
    for score in summary("selftest", "--fault", NATURAL_FAULTS, *count)["faults"]:
        grades = Counter({name: score[name] for name in (*GRADES, "drowned")})
        overall += grades
        if score["skipped"]:
            yield Row(score["fault"], f"skipped: {score['skipped']}")
        elif "decoys_blamed" in score:
            yield share_row(f"{score['fault']} blamed", score["decoys_blamed"], score["planted"],
                            0.01)
        else:
            yield graded_row(score["fault"], grades)
    yield wrong_row(overall)


def unplanted(bench: Bench) -> Iterator[Row]:
    """spikes that trace leaves unknown when nothing is planted"""
    need_real_time()
    for wait in "spin", "block", "epoll":
        messages = record(bench, c_server(wait, "none"))[1]
        named = [message["verdict"]["cause"] for message in messages if message["verdict"]]
        yield share_row(f"unknown: C, {wait}", named.count("unknown"), len(named), 0.2)


BENCHMARKS = [causes, natural, unplanted]
