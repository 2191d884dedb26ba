"""Incidents in a Java server with a pool of workers, in three styles. No flag is given to Java."""

import tempfile
import time
from functools import partial
from pathlib import Path

from harness import Json, run
from incidents.clients import Http
from incidents.node import start
from incidents.score import Incident, Root
from incidents.stage import HERE, Stage
from trace_harness import need

STYLES = {"reads": "workers read", "replies": "workers reply", "hands_back": "a selector replies"}
WORKERS = 4


def shop(stage: Stage, style: str, *warming: str, calls: bool = False) -> tuple[int, int, Http]:
    need("javac")
    classes = stage.enter_context(tempfile.TemporaryDirectory(prefix="whylate-bench-"))
    run("javac", "-d", classes, HERE / "Shop.java")
    command = ["java", "-cp", classes, "Shop"]
    database = [start(stage, *command, "database")[1]] if calls else []
    pid, port = start(stage, *command, style, *database)
    admin = stage.connect(Http, port)
    for path in warming + ("/", "/monitor", "/lock") * 2000:  # until it is compiled
        admin.ask(path)
    time.sleep(0.5)
    return pid, port, admin


def times_in(reply: bytes) -> Json:
    return dict(zip(("start_ns", "end_ns"), map(int, reply.split()[-3:-1])))


def exhausted(style: str, stage: Stage, calls: bool = False) -> None:
    """As many slow requests as there are workers."""
    pid, port, _ = shop(stage, style, "/slow", calls=calls)
    callers = [stage.connect(Http, port) for _ in range(WORKERS)]
    with stage.serving([pid], Http, port, lambda _: "/", connections=24):
        for _ in stage.times(8):
            with stage.plant(shared=True) as plant:
                for caller in callers:
                    caller.send("/slow")
                spans = [times_in(caller.wait()) for caller in callers]
                plant["start_ns"] = max(span["start_ns"] for span in spans)
                plant["end_ns"] = min(span["end_ns"] for span in spans)


def slow_spell(style: str, stage: Stage) -> None:
    """For a while every request is slow, so that most of them queue too."""
    pid, port, admin = shop(stage, style, "/slow")
    with stage.serving([pid], Http, port, lambda _: "/", connections=24):
        for _ in stage.times(4, 0.5):
            with stage.plant(shared=True) as plant:
                plant["start_ns"] = times_in(admin.ask("/spell"))["end_ns"]
                time.sleep(0.2)


def alone(style: str, path: str, stage: Stage, calls: bool = False) -> None:
    pid, port, admin = shop(stage, style, path, path, calls=calls)
    with stage.serving([pid], Http, port, lambda _: "/"):
        for _ in stage.times(20, 0.05):
            with stage.plant(client=admin.address, alone=True) as plant:
                plant.update(times_in(admin.ask(path)))


def thread_named(pid: int, name: bytes) -> int:
    return next(int(comm.parent.name) for comm in Path(f"/proc/{pid}/task").glob("*/comm")
                if comm.read_bytes().strip() == name)


def locked(style: str, path: str, stage: Stage) -> None:
    """The other workers wait for the lock, and further requests for a worker."""
    pid, port, admin = shop(stage, style, f"{path}/hold")
    with stage.serving([pid], Http, port, lambda _: path):
        for _ in stage.times(8):
            with stage.plant(shared=True) as plant:
                reply = admin.ask(f"{path}/hold")
                plant.update(times_in(reply))
                if style != "hands_back":  # where every message has the selector's thread
                    plant.update(holder=thread_named(pid, reply.split()[-4]),
                                 holder_did="app_sleep", held_by=admin.address)


def stopped(path: str, stage: Stage) -> None:
    pid, port, admin = shop(stage, "replies", "/fill", "/collect", path)
    with stage.serving([pid], Http, port, lambda _: "/"):
        for _ in stage.times(8):
            with stage.plant() as plant:
                plant.update(times_in(admin.ask(path)))


def healthy(style: str, stage: Stage) -> None:
    pid, port, _ = shop(stage, style)
    with stage.serving([pid], Http, port, lambda chance: chance.choice(("/", "/monitor", "/lock"))):
        time.sleep(0.3 if stage.is_brief else 2)


SLEEP = Root("app_sleep", "timer", name="Shop.slowQuery")
INCIDENTS = [
    *(incident for style, how in STYLES.items() for incident in (
        Incident(f"java_pool_{style}", f"Java, {how}: an exhausted pool",
                 partial(exhausted, style), SLEEP),
        Incident(f"java_calls_{style}", f"Java, {how}: slow calls exhaust the pool",
                 partial(exhausted, style, calls=True), Root("upstream")),
        Incident(f"java_call_{style}", f"Java, {how}: one slow call",
                 partial(alone, style, "/slow", calls=True), Root("upstream")),
        Incident(f"java_spell_{style}", f"Java, {how}: every request is slow",
                 partial(slow_spell, style), SLEEP),
        Incident(f"java_work_{style}", f"Java, {how}: one costly handler",
                 partial(alone, style, "/primes"), Root("app_work", name="Shop.countPrimes")),
        Incident(f"java_monitor_{style}", f"Java, {how}: a monitor is held across a sleep",
                 partial(locked, style, "/monitor"), SLEEP if style == "hands_back" else
                 Root("app_sleep", "lock", name="synchronized < Shop.underMonitor")),
        Incident(f"java_healthy_{style}", f"Java, {how}, healthy", partial(healthy, style), None))),
    Incident("java_lock", "Java: a ReentrantLock is held across a sleep",
             partial(locked, "replies", "/lock"),
             Root("app_sleep", "lock", name="ReentrantLock.lock < Shop.underLock")),
    Incident("java_gc", "Java: System.gc()", partial(stopped, "/collect"),
             Root("gc_pause", "stop", name="Collect|SystemGC", is_everyday=True)),
    Incident("java_safepoint", "Java: a histogram of the heap", partial(stopped, "/histogram"),
             Root("gc_pause", "safepoint", name="HeapInspection")),
]
