"""Incidents inside Node's runtime: V8's collections, libuv's pool, and names from a perf map."""

import tempfile
import time
from functools import partial
from pathlib import Path

from incidents.clients import Http
from incidents.java import times_in
from incidents.node import start
from incidents.score import Incident, Root
from incidents.stage import HERE, Stage

WORKERS = 4


def server(stage: Stage, *warming: str) -> tuple[int, int, Http]:
    pid, port = start(stage, "node", HERE / "async_server.js")
    admin = stage.connect(Http, port)
    for path in warming:
        admin.ask(path)
    return pid, port, admin


def collections(stage: Stage) -> None:
    """They come by themselves, as requests renew a large cache. Node's own log has their times."""
    pid, port, admin = server(stage, *["/cache"] * 2000)
    began_ns = time.monotonic_ns()
    with stage.serving([pid], Http, port, lambda _: "/cache"):
        ready_ns = time.monotonic_ns()  # a baseline has been learned
        time.sleep(0.7 if stage.is_brief else 4)
    times = list(map(int, admin.ask("/collections").split(b"times:")[1].split()[:-1]))
    stage.truth["plants"] = [{"start_ns": start_ns, "end_ns": end_ns, "ready_ns": ready_ns}
                             for start_ns, end_ns in zip(times[::2], times[1::2])
                             if start_ns > began_ns]


def alone(path: str, stage: Stage) -> None:
    pid, port, admin = server(stage, path, *["/file"] * 2000)
    with stage.serving([pid], Http, port, lambda _: "/file", 500):
        for _ in stage.times(20, 0.05):
            with stage.plant(client=admin.address, alone=True) as plant:
                plant.update(times_in(admin.ask(path)))


def full_pool(stage: Stage) -> None:
    """Reads of a file wait while every worker hashes a password."""
    pid, port, _ = server(stage, "/login", *["/file"] * 2000)
    callers = [stage.connect(Http, port) for _ in range(WORKERS)]
    with stage.serving([pid], Http, port, lambda _: "/file", 500):
        for _ in stage.times(8):
            with stage.plant(shared=True) as plant:
                for caller in callers:
                    caller.send("/login")
                spans = [times_in(caller.wait()) for caller in callers]
                plant["start_ns"] = max(span["start_ns"] for span in spans)
                plant["end_ns"] = min(span["end_ns"] for span in spans)
                plant["until_ns"] = max(span["end_ns"] for span in spans)


def bystander(stage: Stage) -> None:
    """Requests wait for a timer, while a worker does something else that takes about as long."""
    pid, port, admin = server(stage, *["/file"] * 2000, "/background")
    with stage.serving([pid], Http, port, lambda _: "/file", 500):
        for _ in stage.times(16, 0.01):
            with stage.plant(client=admin.address, alone=True) as plant:
                plant.update(times_in(admin.ask("/wait")))


def named(stage: Stage) -> None:
    logs = stage.enter_context(tempfile.TemporaryDirectory(prefix="whylate-bench-"))
    pid, port = start(stage, "node", "--perf-basic-prof", "--interpreted-frames-native-stack",
                      "--no-logfile-per-isolate", f"--logfile={logs}/v8.log", HERE / "server.js")
    stage.callback(Path(f"/tmp/perf-{pid}.map").unlink)
    admin = stage.connect(Http, port)
    for _ in range(2000):
        admin.ask("/")
    with stage.serving([pid], Http, port, lambda _: "/"):
        for _ in stage.times(8):
            with stage.plant(client=admin.address) as plant:
                plant.update(times_in(admin.ask("/primes")))


def healthy(stage: Stage) -> None:
    pid, port, _ = server(stage, *["/file"] * 2000)
    with stage.serving([pid], Http, port, lambda _: "/file"):
        time.sleep(0.3 if stage.is_brief else 2)


HASHING = Root("app_work", name="(?i)pbkdf2")
INCIDENTS = [
    Incident("node_gc", "Node: collections", collections,
             Root("gc_pause", name="V8", is_everyday=True)),
    Incident("node_named", "Node: a synchronous handler, named by a perf map", named,
             Root("app_work", name=r"^countPrimes \(server.js:\d+\)")),
    Incident("node_pool_crypto", "Node: a worker hashes", partial(alone, "/login"), HASHING),
    Incident("node_pool_zlib", "Node: workers compress, piece by piece", partial(alone, "/gzip"),
             Root("app_work", name="deflate")),
    Incident("node_pool_full", "Node: libuv's pool is full", full_pool, HASHING),
    # A loop's timers cannot be seen, so `unknown` is the best answer.
    Incident("node_pool_bystander", "Node: a timer, beside a busy worker", bystander,
             Root("unknown"), target=0),
    Incident("node_pool_healthy", "Node with libuv's pool, healthy", healthy, None),
]
