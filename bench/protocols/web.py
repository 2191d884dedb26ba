"""HTTP/1.1, HTTP/2 and gRPC. Each call has a traceparent of its own, which shows a false pair."""

import contextlib
import signal
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from harness import Failure, Json, finish, run, started
from protocols.rig import CANARY
from trace_services import servers
from services.rig import end_of, go_program, planting
from trace_harness import need

Command = Callable[[], list[object]]
SITE = f"""location /healthz {{ return 200 {CANARY}; }} location /api {{ return 200 {CANARY}; }}
           location /cart {{ return 503; }}"""


class WebScenario(NamedTuple):
    server: Callable[[], AbstractContextManager[Any]]  # gives something that has a `port`
    program: Command
    mode: str
    protocol: str


class Call(NamedTuple):
    operation: str
    status: str
    start_ns: int
    end_ns: int


def node() -> list[object]:
    need("node")
    return ["node", Path(__file__).with_name("web.js")]


def grpc_go() -> list[object]:
    return [go_program("rpc")]


def serving(program: Command, *arguments: str) -> Callable[[], AbstractContextManager[Any]]:
    return lambda: planting(*program(), "serve", *arguments)


def nginx(listen: str = "") -> Callable[[], Any]:
    return lambda: servers.nginx(page_bytes=40_000, site=SITE, listen=listen)


SCENARIOS = {
    "http1_node": WebScenario(serving(node, "http1"), node, "http1", "http1"),
    "http1_pipeline": WebScenario(nginx(), node, "pipelined", "http1"),
    "http2_node": WebScenario(serving(node, "http2"), node, "http2", "http2"),
    "http2_nginx": WebScenario(nginx("http2"), node, "http2", "http2"),
    "grpc_shared": WebScenario(serving(grpc_go), grpc_go, "shared", "grpc"),
    "grpc_separate": WebScenario(serving(grpc_go), grpc_go, "separate", "grpc"),
}


class Load(NamedTuple):
    """A load generator, which tells only how many requests it made."""
    listen: str  # nginx's option
    command: str
    counted: str  # a pattern for its output


LOADS = {
    "h2load": Load("http2", "h2load -n 5000 -c 2 -m 16", r"(\d+) succeeded"),
    "h2load_pipeline": Load("", "h2load --h1 -n 5000 -c 2 -m 16", r"(\d+) succeeded"),
}


@contextlib.contextmanager
def call(scenario: WebScenario, port: int, count: int,
         age: str) -> Iterator[Callable[[], dict[str, Call]]]:
    """Connects 16 callers, and uses their connections once if `age` is "old".

    If it is "later", they connect only as they begin to call.
    Their program then prints "ready", and on SIGUSR2 makes its calls and prints a line for each.
    The function that is given does that, and returns the calls by their span ids.
    """
    with started(*scenario.program(), "call", scenario.mode, port, count, age) as process:
        assert process.stdout
        if not process.stdout.readline():
            raise Failure(f"the callers did not start: {finish(process)}")

        def make_calls() -> dict[str, Call]:
            process.send_signal(signal.SIGUSR2)
            lines = (line.split("\t") for line in finish(process).splitlines())
            return {span: Call(operation, status, int(start), int(end))
                    for span, operation, status, start, end in lines}
        yield make_calls


def play(scenario: WebScenario, count: int, age: str,
         watching: Callable[[int], AbstractContextManager[Any]]) -> tuple[int, dict[str, Call]]:
    """Returns the server's port, which `watching` is given too, and the calls."""
    with scenario.server() as server, contextlib.ExitStack() as stack:
        if age == "new":
            stack.enter_context(watching(server.port))
        make_calls = stack.enter_context(call(scenario, server.port, count, age))
        if age == "old":
            stack.enter_context(watching(server.port))
        calls = make_calls()
    return server.port, calls


def fault_of(message: Json, made: Call, scenario: WebScenario, age: str) -> str:
    # HPACK's entries from before the trace cannot be read.
    absent = [None] if age == "old" and scenario.protocol != "http1" else []
    # A connection's first call starts at its connect, which these callers do beforehand.
    connects = any(stage["name"] == "connect" for stage in message["stages"])
    is_early = message["start_ns"] < made.start_ns and not connects
    return ("misnamed" if message["operation"] not in [made.operation, *absent]
            else "wrong status" if message["status"] not in [made.status, *absent]
            else "wrong protocol" if message["protocol"] != scenario.protocol
            else "outside" if is_early or end_of(message) > made.end_ns
            else "inexact" if message["link"] != "exact"
            else "unfinished" if message["outcome"] != "ok" else "")


def compare_with_callers(scenario: WebScenario, age: str, calls: dict[str, Call],
                         messages: Sequence[Json]) -> Counter[str]:
    """Counts each request, at both of its ends, as "right" or by what is wrong with it."""
    results: Counter[str] = Counter()
    for kind in "called", "served":
        unseen = dict(calls)
        for message in messages:
            if message["kind"] != kind or message["role"] == "wait":
                continue
            made = unseen.pop(message["span_id"], None)
            results[(fault_of(message, made, scenario, age) or "right") if made else "extra"] += 1
        results["missing"] += len(unseen)
    return +results


def tshark_times(scenario: WebScenario, port: int, capture: Path) -> Counter[tuple[int, int]]:
    """When each request began, and how long it was until its reply's end."""
    in_order = scenario.protocol == "http1"
    fields = (["-ehttp.request.method", "-ehttp.response.code"] if in_order
              else ["-ehttp2.type", "-ehttp2.flags", "-ehttp2.streamid"])
    starts: dict[tuple[str, str], list[int]] = defaultdict(list)
    times: Counter[tuple[int, int]] = Counter()
    latest: dict[str, int] = defaultdict(int)
    # Its gRPC dissector drops the rest of a packet if a call's name is older than the capture.
    for line in run("tshark", "-r", capture, "-d", f"tcp.port=={port},http{'' if in_order else 2}",
                    "--disable-protocol", "grpc", "-T", "fields", "-eframe.time_epoch",
                    "-etcp.stream", "-etcp.srcport", *fields).splitlines():
        stamp, connection, source, *values = line.split("\t")
        # Two CPUs may swap packets, and import lets no connection's time go back.
        now_ns = latest[connection] = max(latest[connection], int(Decimal(stamp) * 10**9))
        is_reply = int(source) == port
        columns = [value.split(",") if value else [] for value in values]
        # Requests begin with HEADERS; replies end with END_STREAM on that or on DATA.
        streams = ([""] * len(columns[is_reply]) if in_order else
                   [stream for kind, flags, stream in zip(*columns)
                    if (kind in ("0", "1") and int(flags, 16) & 1 if is_reply else kind == "1")])
        for stream in streams:
            waiting = starts[connection, stream]
            if not is_reply:
                waiting.append(now_ns)
            elif waiting:
                start_ns = waiting.pop(0)
                times[start_ns, now_ns - start_ns] += 1
    return times


def compare_with_tshark(scenario: WebScenario, port: int, capture: Path,
                        messages: Sequence[Json]) -> Counter[str]:
    theirs = tshark_times(scenario, port, capture)
    ours = Counter((message["start_ns"], message["total_ns"]) for message in messages
                   if message["link"] == "exact" and message["outcome"] == "ok")
    return +Counter(right=(theirs & ours).total(), missing=(theirs - ours).total(),
                    extra=(ours - theirs).total())
