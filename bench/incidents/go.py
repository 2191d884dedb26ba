"""Incidents from Go's guides to diagnostics and to its collector. Handlers stamp themselves."""

import signal
import time
from functools import partial
from pathlib import Path

from harness import BIN, Json, run, started
from incidents.clients import Http
from incidents.node import start
from incidents.score import Incident, Root
from incidents.stage import CONNECTIONS, HERE, Stage
from trace_harness import need


def built(source: Path) -> Path:
    """Stripped, as most are. Go's own cache makes building it again quick."""
    need("go")
    program = BIN / f"bench_{source.stem}"
    # Debian's Go libraries are no modules.
    run("env", "GO111MODULE=off", "GOPATH=/usr/share/gocode",
        "go", "build", "-ldflags=-s -w", "-o", program, source)
    return program


def start_shop(stage: Stage, *options: object, threads: int = 0) -> tuple[int, int]:
    limit = [f"GOMAXPROCS={threads}"] if threads else []
    return start(stage, "env", *limit, built(HERE / "shop.go"), *options)


def ask_for(stage: Stage, admin: Http, path: str, count: int = 8, **facts: object) -> None:
    for _ in stage.times(count):
        with stage.plant(**facts) as plant:
            plant["start_ns"], plant["end_ns"] = map(int, admin.ask(path).split()[-3:-1])


def mutex(stage: Stage) -> None:
    pid, port = start_shop(stage, "-backend", f"127.0.0.1:{start_shop(stage)[1]}")
    admin = stage.connect(Http, port)
    with stage.serving([pid], Http, port, lambda _: "/"):
        ask_for(stage, admin, "/save", held_by=admin.address)


def collection(stage: Stage) -> None:
    pid, port = start_shop(stage, "-objects", 4_000_000)
    admin = stage.connect(Http, port)
    with stage.serving([pid], Http, port, lambda _: "/page"):
        ask_for(stage, admin, "/collect", 4)


def slow_handler(path: str, threads: int, stage: Stage) -> None:
    """With one thread, the other requests wait behind it."""
    pid, port = start_shop(stage, threads=threads)
    admin = stage.connect(Http, port)
    with stage.serving([pid], Http, port, lambda _: "/"):
        ask_for(stage, admin, path, 20, client=admin.address, alone=threads != 1)


def upstream(stage: Stage) -> None:
    backend = start_shop(stage)[1]
    pid, port = start_shop(stage, "-backend", f"127.0.0.1:{backend}")
    with stage.serving([pid], Http, port, lambda _: "/proxy"):
        ask_for(stage, stage.connect(Http, backend), "/stall")


def slow_method(fault: str, stage: Stage) -> None:
    program = built(HERE / "channel.go")
    pid, stage.truth["port"] = start(stage, program, "serve", fault)
    callers = stage.enter_context(started(program, "call", stage.truth["port"], CONNECTIONS))
    assert callers.stdout
    callers.stdout.readline()
    with stage.tracer(str(pid)):
        time.sleep(0.4 if stage.is_brief else 1)
        for _ in stage.times(40, 0.03):
            plant: Json
            with stage.plant(only_longest=True) as plant:
                callers.send_signal(signal.SIGUSR1)
                plant["start_ns"], plant["end_ns"] = map(int, callers.stdout.readline().split())
        time.sleep(0.05)


def healthy(stage: Stage) -> None:
    pid, port = start_shop(stage, "-backend", f"127.0.0.1:{start_shop(stage)[1]}")
    with stage.serving([pid], Http, port, lambda chance: chance.choice(["/", "/proxy"])):
        time.sleep(0.3 if stage.is_brief else 2)


INCIDENTS = [
    Incident("go_mutex", "Go: a mutex held across a call", mutex,
             Root("app_sleep", "lock", r"main\.\(\*stock\)\.sell")),
    Incident("go_collection", "Go: a collection of a large heap", collection, Root("gc_pause")),
    Incident("go_handler", "Go: one costly handler", partial(slow_handler, "/report", 0),
             Root("app_work", name=r"^main\.hashReport")),
    Incident("go_one_thread", "Go: a handler that keeps the only thread",
             partial(slow_handler, "/spin", 1), Root("app_work", name=r"^main\.waitForClock")),
    Incident("go_worker", "Go: a handler that waits for a worker", partial(slow_handler, "/job", 0),
             Root("app_sleep", "channel", r"main\.waitForWorker")),
    Incident("go_upstream", "Go: a slow service, through http.Client", upstream,
             Root("upstream", name=r"127\.0\.0\.1:", is_everyday=True)),
    Incident("grpc_work", "gRPC on one channel: a costly method", partial(slow_method, "work"),
             Root("app_work", name=r"^main\.searchCatalog")),
    Incident("grpc_sleep", "gRPC on one channel: a method that sleeps",
             partial(slow_method, "sleep"), Root("app_sleep", "timer", r"main\.searchCatalog")),
    Incident("go_healthy", "Go, healthy", healthy, None),
]
