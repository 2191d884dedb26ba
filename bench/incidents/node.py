"""Incidents from Node's guide "Don't block the event loop". The handlers stamp themselves."""

import time
from functools import partial

from harness import Failure, started
from incidents.clients import Http
from incidents.score import Incident, Root
from incidents.stage import HERE, Stage
from trace_harness import need


def start(stage: Stage, *command: object) -> tuple[int, int]:
    """The pid and port of a server that prints its port."""
    need(str(command[0]))
    process = stage.enter_context(started(*command))
    assert process.stdout and process.stderr
    if not (port := process.stdout.readline()):
        raise Failure(f"{command[0]} did not start: {process.stderr.read()}")
    return process.pid, int(port)


def blocked(path: str, stage: Stage) -> None:
    pid, port = start(stage, "node", HERE / "server.js")
    admin = stage.connect(Http, port)
    for each in [path] * 2 + ["/"] * 2000:  # until it is compiled
        admin.ask(each)
    with stage.serving([pid], Http, port, lambda _: "/"):
        for _ in stage.times(8):
            if path != "/":
                with stage.plant(client=admin.address) as plant:
                    plant["start_ns"], plant["end_ns"] = map(int, admin.ask(path).split()[-3:-1])
        time.sleep(0.05)


def timer(stage: Stage) -> None:
    """The callback runs while the loop has requests that it has read and not yet answered."""
    pid, port = start(stage, "node", HERE / "server.js")
    admin = stage.connect(Http, port)
    for _ in range(2000):
        admin.ask("/later")
    with stage.serving([pid], Http, port, lambda _: "/later", 3000):
        for _ in stage.times(16, 0.02):
            admin.ask("/schedule")
            time.sleep(0.15)
            with stage.plant() as plant:
                plant["start_ns"], plant["end_ns"] = map(int, admin.ask("/job").split()[-5:-3])


INCIDENTS = [
    # Compiled JavaScript has no names by default, so the root is the request that ran it.
    Incident("node_loop", "Node: a synchronous handler, in JavaScript", partial(blocked, "/primes"),
             Root("app_work")),
    Incident("node_crypto", "Node: a synchronous handler, in pbkdf2Sync",
             partial(blocked, "/login"), Root("app_work", name="(?i)pbkdf2")),
    Incident("node_child", "Node: a synchronous child process", partial(blocked, "/shell"),
             Root("app_sleep", name="(?i)SyncProcessRunner|spawn|sleep")),
    Incident("node_json", "Node: JSON.parse of a large text", partial(blocked, "/parse"),
             Root("app_work", name="JsonParse")),
    Incident("node_timer", "Node: a timer's callback", timer, Root("app_work", name="(?i)pbkdf2")),
    Incident("node_healthy", "Node, healthy", partial(blocked, "/"), None),
]
