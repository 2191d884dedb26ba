"""Runs callers, and compares whylate's messages with their own record and with tshark's."""

import contextlib
import importlib
import re
import signal
import socket
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Optional

from harness import Json, Skip, finish, run, started
from trace_harness import wait_for_line

CALLERS = 16
# So many busy callers would starve the tracer of CPU, and it would lose events.
BURST_STEPS = 20
CANARY = "Canary7secret"  # in every key, value and literal
WAITING = {"BRPOP", "Fetch"}


class Caller(NamedTuple):
    port: int  # its own
    step: Callable[[int], list[str]]  # makes requests, and returns their operations in order


class Dissector(NamedTuple):
    """How tshark shows a request, and the end of a reply: "FIELD=PATTERN"."""
    name: str
    request: str
    reply: str
    transport: str = "tcp"


class Scenario(NamedTuple):
    name: str
    server: Callable[[], AbstractContextManager[Any]]  # gives something that has a `port`
    connect: Callable[[int], AbstractContextManager[Caller]]
    dissector: Optional[Dissector] = None
    steps_max: int = sys.maxsize


class Call(NamedTuple):
    operation: str
    start_ns: int
    end_ns: int


@dataclass
class Play:
    port: int  # the server's
    calls: dict[int, list[Call]] = field(default_factory=dict)  # by the caller's port


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Skip(f"Python's {name} is not installed") from error


def port_of(descriptor: int) -> int:
    with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
        return int(copy.getsockname()[1])


def keep_calling(caller: Caller, steps: int) -> list[Call]:
    calls: list[Call] = []
    for number in range(steps):
        if number % BURST_STEPS == BURST_STEPS - 1:
            time.sleep(0.3)
        start_ns = time.monotonic_ns()
        operations = caller.step(number)
        end_ns = time.monotonic_ns()
        calls += [Call(operation, start_ns, end_ns) for operation in operations]
    return calls


def play(scenario: Scenario, steps: int,
         watching: Callable[[int], AbstractContextManager[Any]]) -> Play:
    """Half of the connections are older than `watching`, which is given the server's port."""
    steps = min(steps, scenario.steps_max)
    with scenario.server() as server, contextlib.ExitStack() as watch:
        with contextlib.ExitStack() as connections, ThreadPoolExecutor(CALLERS) as pool:
            callers = []
            for number in range(CALLERS):
                if number == CALLERS // 2:
                    watch.enter_context(watching(server.port))
                callers.append(connections.enter_context(scenario.connect(server.port)))
            made = pool.map(lambda caller: keep_calling(caller, steps), callers)
            played = Play(server.port, {each.port: calls for each, calls in zip(callers, made)})
    return played


def requests_by_caller(played: Play, messages: Sequence[Json], side: str) -> dict[int, list[Json]]:
    """Those that have an operation, as the "local" caller or its "remote" server saw them."""
    found = defaultdict(list)
    for message in messages:
        port = int((message[side] or ":0").rsplit(":", 1)[1])
        if port in played.calls and message["operation"]:
            found[port].append(message)
    for own in found.values():
        own.sort(key=lambda message: (message["start_ns"], message["sequence"]))
    return found


def asked_ns(message: Json) -> int:
    """A call that soon follows its connect includes that, but the caller's own time does not."""
    stages = message["stages"] if message["stages"][0]["name"] == "connect" else []
    before = takewhile(lambda stage: not stage["name"].startswith("tx_"), stages)
    return int(message["start_ns"] + sum(stage["ns"] for stage in before))


def compare_with_callers(played: Play, messages: Sequence[Json]) -> Counter[str]:
    """Counts each request, at both of its ends, as "right" or by what is wrong with it."""
    results: Counter[str] = Counter()
    for side in "local", "remote":
        seen = requests_by_caller(played, messages, side)
        for port, calls in played.calls.items():
            own = [message for message in seen[port] if asked_ns(message) >= calls[0].start_ns]
            results["missing"] += max(len(calls) - len(own), 0)
            results["extra"] += max(len(own) - len(calls), 0)
            if own and own[0]["transport"] == "udp":
                # A datagram that no hook saw arrive starts at its read, so perhaps out of order.
                calls = sorted(calls, key=lambda call: call.operation)
                own.sort(key=lambda message: str(message["operation"]))
            for call, message in zip(calls, own):
                # Nobody waits for what needs no reply, so the server may read it at any time.
                is_pair = message["kind"] in ("called", "served")
                end_ns = message["start_ns"] + message["total_ns"] if is_pair else 0
                results["misnamed" if message["operation"] != call.operation
                        else "outside" if asked_ns(message) < call.start_ns
                        or end_ns > call.end_ns
                        else "inexact" if is_pair and message["link"] != "exact"
                        else "unfinished" if message["outcome"] != "ok"
                        else "false spike" if message["verdict"] and call.operation in WAITING
                        else "right"] += 1
    # A goodbye, a greeting or the reply to a quiet command must not pass for a request.
    results["unnamed"] = sum(not message["operation"] for message in messages)
    return +results


@contextlib.contextmanager
def capturing(path: Path, port: int) -> Iterator[None]:
    with started("dumpcap", "-q", "-B64", "-ilo", "-f", f"port {port}", "-w", path) as process:
        wait_for_line(process, "File:")
        yield
        time.sleep(0.5)  # its last block of packets is handed over by a timer
        process.send_signal(signal.SIGINT)
        finish(process)


def tshark_times(played: Play, dissector: Dissector, capture: Path) -> dict[int, list[list[int]]]:
    """When each caller's requests passed, and when their replies did."""
    transport, shown = dissector.transport, [dissector.request, dissector.reply]
    fields = list(dict.fromkeys(["frame.time_epoch", f"{transport}.srcport", f"{transport}.dstport",
                                 *(each.split("=")[0] for each in shown)]))
    times: dict[int, list[list[int]]] = defaultdict(lambda: [[], []])
    for line in run("tshark", "-r", capture, f"-d{transport}.port=={played.port},{dissector.name}",
                    "-Tfields", *(f"-e{name}" for name in fields)).splitlines():
        values = line.split("\t")
        is_reply = int(values[1]) == played.port
        name, pattern = shown[is_reply].split("=")
        times[int(values[1 + is_reply])][is_reply] += [
            int(Decimal(values[0]) * 10**9) for value in values[fields.index(name)].split(",")
            if re.fullmatch(pattern, value)]
    return times


def compare_with_tshark(played: Play, dissector: Dissector, capture: Path,
                        messages: Sequence[Json]) -> Counter[str]:
    """Of the requests that the callers counted: the last ones of each connection."""
    results: Counter[str] = Counter()
    times = tshark_times(played, dissector, capture)
    seen = requests_by_caller(played, messages, "local")
    for port, calls in played.calls.items():
        requests, replies = (each[-len(calls):] for each in times[port])
        theirs = Counter((call.operation, start, end - start)
                         for call, start, end in zip(calls, requests, replies))
        ours = Counter((message["operation"], message["start_ns"], message["total_ns"])
                       for message in seen[port][-len(calls):])
        right = (theirs & ours).total()
        results.update(right=right, different=len(calls) - right)
    return +results
