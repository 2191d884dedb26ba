"""What looking inside CPython costs: one trace of two servers, one of which is not recognised."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import Bench, Row, at_most
from incidents.clients import Http
from incidents.python import PYTHON, start_server
from incidents.stage import Stage
from trace_harness import own_network, tracing


def copy_of_python(path: Path, export: bytes) -> str:
    """whylate knows the interpreter by that export, which these servers never call."""
    path.write_bytes(Path(PYTHON).read_bytes().replace(b"\0Py_GetVersion\0", b"\0%s\0" % export))
    path.chmod(0o755)
    return str(path)


def time_of(client: Http, path: str) -> int:
    start_ns = time.monotonic_ns()
    client.ask(path)
    return time.monotonic_ns() - start_ns


def ratio(bench: Bench, pythons: list[str], kind: str, path: str) -> float:
    with own_network(), Stage(lambda pids: tracing("--pid", pids)) as stage:
        pids, ports = zip(*(start_server(stage, kind, python) for python in pythons))
        clients = [stage.connect(Http, port) for port in ports]
        with stage.tracer(",".join(map(str, pids))):
            rounds = [[median(time_of(client, path) for _ in range(20)) for client in clients]
                      for _ in range(bench.scale(100, 30))]
    return median(seen / unseen for seen, unseen in rounds)


def python_cost(bench: Bench) -> Iterator[Row]:
    """on-time requests to a traced CPython, against one that is traced as a native program"""
    pythons = [copy_of_python(bench.scratch / "seen", b"Py_GetVersion"),
               copy_of_python(bench.scratch / "unseen", b"Py_GetVersioN")]
    for what, kind, path in (("aiohttp", "aiohttp", "/"), ("gunicorn and Flask", "flask", "/"),
                             ("the same, with a sleep to sample in each", "flask", "/pause")):
        # Two processes differ by where they lie in memory, so there are several pairs.
        yield at_most(what, median(ratio(bench, pythons, kind, path)
                                   for _ in range(bench.scale(9, 3))), 1.02, "{:.3f}×")


BENCHMARKS = [python_cost]
