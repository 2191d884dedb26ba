"""HTTP/2 in TLS must be called multiplexed, and protocols that take turns must not."""

import contextlib
import time
from collections.abc import Iterator

from harness import Bench, Row, run, started
from services.rig import Recording, call, planting, recorded, web
from trace_harness import need, own_network
from trace_services import running, servers

CALLERS = 16
REPLY_TIMES = {"1 ms": ("1ms", "1ms"), "10-30 ms": ("10ms", "30ms")}


def http2_row(what: str, recording: Recording) -> Row:
    served, called = (len(recording.of_kind(kind)) for kind in ("served", "called"))
    said = "said" if recording.says_multiplexed else "not said"
    return Row(what, f"{said}; {served} served and {called} called among "
               f"{len(recording.messages):,} messages", "said; none paired",
               recording.says_multiplexed and served + called == 0)


def trace_callers(bench: Bench, command: list[object], joins_late: bool) -> Recording:
    """The trace covers the whole network, so it sees both ends of the connection."""
    with contextlib.ExitStack() as callers:
        if joins_late:
            callers.enter_context(started(*command))
            time.sleep(0.2)
        with recorded(bench) as recording:
            if not joins_late:
                callers.enter_context(started(*command))
            time.sleep(bench.scale(2, 1))
    return recording


def http2(bench: Bench) -> Iterator[Row]:
    """HTTP/2 in TLS with 16 callers: said to be multiplexed, with no request times"""
    need("h2load")
    go = [web(), "call", "-http2", "-callers", CALLERS, "-for", "1m"]
    clients: dict[str, list[object]] = {
        "Go": go,
        "Go with pauses": [*go, "-think", "50ms"],
        "h2load": ["h2load", "--clients=1", f"--max-concurrent-streams={CALLERS}", "--duration=60"],
    }
    for replies, (least, most) in REPLY_TIMES.items():
        with own_network(), planting(web(), "serve", "-tls", "-least", least,
                                     "-most", most) as server:
            for name, client in clients.items():
                for joins_late in False, True:
                    yield http2_row(
                        f"{name}, {replies}, {'old' if joins_late else 'new'} connection",
                        trace_callers(bench, [*client, f"https://{server.address}/"], joins_late))


def turns_row(what: str, recording: Recording) -> Row:
    served = len(recording.of_kind("served"))
    said = "said to be multiplexed" if recording.says_multiplexed else "paired"
    return Row(what, f"{said}; {served:,} served", "paired",
               served > 0 and not recording.says_multiplexed)


def taking_turns(bench: Bench) -> Iterator[Row]:
    """Redis, PostgreSQL, nginx and TLS 1.3: never said to be multiplexed"""
    need("h2load", "wrk")
    with running(servers.redis) as server, recorded(bench) as recording:
        server.load(20_000, "-c", str(CALLERS))
    yield turns_row("Redis", recording)
    with running(servers.postgres) as server, recorded(bench) as recording:
        for protocol in "simple", "extended", "prepared":
            server.load("-t", "50", "-c", "4", "-M", protocol)
    yield turns_row("PostgreSQL", recording)
    for size in 612, 1_000_000:
        with running(lambda prefix: servers.nginx(prefix, page_bytes=size)) as server, \
                recorded(bench) as recording:
            server.load(1, CALLERS)
        yield turns_row(f"nginx, pages of {size:,} bytes", recording)
    with own_network(), planting(web(), "serve", "-tls", "-faults", "stall", "-every", 3) as server:
        url = f"https://{server.address}/"
        with recorded(bench) as recording:
            call(url, 1, "-callers", CALLERS, "-think", "2ms")
            run("h2load", "--h1", f"--clients={CALLERS}", "--requests=2000", url)
            run("wrk", "-t1", "-c4", "-d1s", "-H", "Connection: close", url)
    yield turns_row("HTTP/1.1 in TLS 1.3, from Go, h2load and wrk", recording)
