"""Incidents in Python services: a blocked event loop, the GIL, and collections.

WHYLATE_BENCH_PYTHON chooses another interpreter than Debian's.
"""

import os
import socket
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import Skip, run, started
from incidents.clients import LOOPBACK, Http
from incidents.node import start
from incidents.score import Incident, Root
from incidents.stage import HERE, Stage
from trace_harness import need

PYTHON = os.environ.get("WHYLATE_BENCH_PYTHON", "/usr/bin/python3")
SERVER = HERE / "python_server.py"


def need_modules(*names: str) -> None:
    need(PYTHON)
    for name in names:
        if subprocess.run([PYTHON, "-c", f"import {name}"], stderr=subprocess.DEVNULL).returncode:
            raise Skip(f"{PYTHON} lacks {name}")


def without_markers(stage: Stage) -> Path:
    """A copy of the interpreter, as most builds are."""
    need("objcopy")
    copy = Path(stage.enter_context(tempfile.TemporaryDirectory()), "python3")
    run("objcopy", "--remove-section=.note.stapsdt", PYTHON, copy)
    return copy


def start_server(stage: Stage, kind: str) -> tuple[int, int]:
    if kind == "unmarked":
        return start(stage, str(without_markers(stage)), "-B", SERVER, "threads")
    if kind != "flask":
        need_modules(kind if kind == "aiohttp" else "asyncio")
        return start(stage, PYTHON, "-B", SERVER, kind)
    need_modules("flask", "gunicorn")
    with socket.create_server((LOOPBACK, 0)) as listener:
        port = listener.getsockname()[1]
    process = stage.enter_context(started(
        PYTHON, "-B", "-m", "gunicorn", "--bind", f"{LOOPBACK}:{port}", "--threads", 8,
        "--keep-alive", 60, "--chdir", HERE, "python_server:flask_application()"))
    assert process.stderr
    while "Booting worker" not in (process.stderr.readline() or "Booting worker"):
        pass
    return process.pid, port


def play(kind: str, path: str, stage: Stage, **facts: object) -> None:
    pid, port = start_server(stage, kind)
    admin = stage.connect(Http, port)
    admin.ask("/grow" if path.startswith("/tidy") else "/")
    facts = facts if facts.get("shared") else {"client": admin.address, **facts}
    with stage.serving([pid], Http, port, lambda _: "/", 300 if kind == "flask" else 1000, 24):
        for _ in stage.times(8):
            if path != "/":
                with stage.plant(**facts) as plant:
                    plant["start_ns"], plant["end_ns"] = map(int, admin.ask(path).split()[-3:-1])
        time.sleep(0.05)


def incident(name: str, title: str, kind: str, path: str, root: Root | None,
             **facts: object) -> Incident:
    return Incident(name, title, partial(play, kind, path, **facts), root)


SLEEP = Root("app_sleep", "timer", "load_settings")
RANKING = Root("app_work", name="rank_scores")
INCIDENTS = [
    incident("asyncio_sleep", "asyncio: time.sleep in a handler", "asyncio", "/settings", SLEEP),
    incident("asyncio_work", "asyncio: a long computation", "asyncio", "/primes",
             Root("app_work", name="count_primes")),
    incident("aiohttp_sleep", "aiohttp: time.sleep in a handler", "aiohttp", "/settings", SLEEP),
    incident("aiohttp_child", "aiohttp: subprocess.run in a handler", "aiohttp", "/thumbnail",
             Root("app_sleep", name="make_thumbnail")),
    incident("aiohttp_executor", "aiohttp: a handler awaits another thread", "aiohttp",
             "/executor", SLEEP, alone=True),
    incident("aiohttp_healthy", "aiohttp, healthy", "aiohttp", "/", None),
    incident("python_gil", "Python threads: a request keeps the GIL", "threads", "/rank", RANKING,
             shared=True),
    incident("python_gil_background", "Python threads: another thread keeps the GIL", "threads",
             "/rank-later", RANKING, shared=True),
    incident("python_gc", "Python threads: collections, in a build without markers", "unmarked",
             "/tidy-later", Root("gc_pause"), shared=True),
    incident("flask_gil", "gunicorn and Flask: a request keeps the GIL", "flask", "/rank", RANKING,
             shared=True),
    incident("flask_work", "gunicorn and Flask: a long computation in Python", "flask", "/primes",
             Root("app_work", name="count_primes"), shared=True),
    incident("flask_healthy", "gunicorn and Flask, healthy", "flask", "/", None),
]
