"""nginx in front of two backends, of which one is slow at times."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from harness import Bench, Row, at_least
from services.rig import LOOPBACK, Planter, Recording, Requests, call, planting, recorded, web
from trace_harness import need, own_network
from trace_services import servers

SLOW_NS = 8_000_000


def upstream_settings(backends: list[Planter], keeps_alive: bool) -> tuple[str, str]:
    """For nginx's `http` block, and for its server's."""
    listed = "".join(f"server {backend.address}; " for backend in backends)
    pool, reuse = (("keepalive 32;", 'proxy_http_version 1.1; proxy_set_header Connection "";')
                   if keeps_alive else ("", ""))
    return (f"upstream backends {{ {listed}{pool} }}",
            "location / { proxy_pass http://backends; proxy_set_header Client "
            f"$remote_addr:$remote_port; {reuse} }}")


def proxy_rows(what: str, recording: Recording, slow: Planter) -> Iterator[Row]:
    requests = Requests(recording)
    grades: Counter[str] = Counter()
    for plant in slow.plants:
        message = requests.around(plant)
        verdict = message and message["verdict"]
        if not verdict:
            grades["missed"] += 1
        elif 3 * SLOW_NS < 2 * verdict["excess_ns"]:
            grades["drowned"] += 1
        elif (verdict["cause"], verdict["culprit"]) == ("upstream", slow.address):
            grades["right"] += 1
        else:
            grades["unknown" if verdict["cause"] == "unknown" else "wrong"] += 1
    counts = ", ".join(f"{count} {word}" for word, count in grades.most_common())
    yield at_least(what, grades["right"] / max(len(slow.plants) - grades["drowned"], 1), 0.95,
                   "{:.1%}", f" ({counts})")


def measure(bench: Bench, keeps_alive: bool, callers: int) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(own_network())
        healthy = stack.enter_context(planting(web(), "serve"))
        slow = stack.enter_context(planting(web(), "serve", "-faults", "sleep", "-every", 10,
                                            "-size", f"{SLOW_NS}ns"))
        http, site = upstream_settings([healthy, slow], keeps_alive)
        nginx = stack.enter_context(servers.nginx(http=http, site=site))
        with recorded(bench, "--pid", nginx.pid, "--spike", "+4ms") as recording:
            call(f"http://{LOOPBACK}:{nginx.port}/", bench.scale(5, 2), "-callers", callers,
                 "-think", f"{callers * 500}us")
    return proxy_rows(f"{callers} calling, {'with' if keeps_alive else 'no'} keep-alive",
                      recording, slow)


def nginx_proxy(bench: Bench) -> Iterator[Row]:
    """upstream, with the right address, when one of nginx's two backends is slow"""
    need("nginx", "wrk")
    for keeps_alive in True, False:
        for callers in 1, 16:
            yield from measure(bench, keeps_alive, callers)
