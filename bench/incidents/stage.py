"""What a scenario runs on: it starts programs, loads and traces them, and notes what it planted."""

import contextlib
import importlib
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from harness import Failure, Json, Skip, run, started
from incidents.clients import Client, load

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "e2e"))
servers = importlib.import_module("servers")

HERE = Path(__file__).parent
CONNECTIONS = 16

AnyClient = TypeVar("AnyClient", bound=Client)
Tracer = Callable[[str], contextlib.AbstractContextManager[Any]]


class Stage(contextlib.ExitStack):
    """`tracer` traces a list of pids. A brief run is small enough to keep as a test's capture."""

    def __init__(self, tracer: Tracer, is_brief: bool = False) -> None:
        super().__init__()
        self.tracer, self.is_brief = tracer, is_brief
        self.truth: Json = {"plants": []}

    def connect(self, kind: type[AnyClient], port: int) -> AnyClient:
        client = kind(port)
        self.callback(client.socket.close)
        return client

    @contextlib.contextmanager
    def serving(self, pids: list[int], kind: type[Client], port: int,
                request: Callable[[random.Random], str], rate: int = 1000,
                connections: int = CONNECTIONS) -> Iterator[None]:
        """Traces the processes under load, from a healthy start until just after the block."""
        clients = [self.connect(kind, port) for _ in range(connections)]
        self.truth["port"] = port
        for client in clients * 8:  # a first request fills caches, and opens connections
            client.ask(request(random.Random(1)))
        with self.tracer(",".join(map(str, pids))), load(clients, rate, request) as sent:
            time.sleep((400 if self.is_brief else 1000) / rate)
            yield
            time.sleep(0.05)
        self.truth["sent"] = len(sent)

    def times(self, count: int, pause_s: float = 0.25) -> Iterator[int]:
        for number in range(max(count // 4, 1) if self.is_brief else count):
            time.sleep(pause_s if number else 0)
            yield number

    @contextlib.contextmanager
    def plant(self, **facts: object) -> Iterator[Json]:
        """Requests wait for the root while the block lasts. score.py says what facts mean."""
        plant: Json = {"start_ns": time.monotonic_ns(), **facts}
        yield plant
        self.truth["plants"].append({"end_ns": time.monotonic_ns(), **plant})

    def cgroup(self, controller: str) -> Path:
        """A new one, which is removed after the programs that are started later have ended."""
        lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        own = [f"{controller}{path}" for _, names, path in lines if controller in names.split(",")]
        path = Path("/sys/fs/cgroup", *own, f"whylate-bench-{os.getpid()}")
        try:
            path.mkdir()
        except OSError as error:
            raise Skip(f"cannot make a cgroup: {error}") from error
        self.callback(path.rmdir)
        if not any(path.glob(f"{controller}.m*" if controller == "memory" else "cpu.[mc]*")):
            raise Skip(f"cgroups have no {controller} controller")
        return path


def within(cgroup: Path) -> list[str]:
    """A prefix for a command. It may be run by any user."""
    (cgroup / "cgroup.procs").chmod(0o666)
    return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(cgroup)]


def back_up(stage: Stage, pid: int, count: int) -> None:
    """Keeps the disk of that process busy, so many times."""
    for _ in stage.times(count):
        with stage.plant():
            run("dd", "if=/dev/zero", f"of=/proc/{pid}/cwd/backup", "bs=32M", "count=6",
                "oflag=direct", "conv=fsync")


def use_up_quota(stage: Stage, cgroup: Path) -> None:
    """Another process in the cgroup does."""
    [limit] = [*cgroup.glob("cpu.max"), *cgroup.glob("cpu.cfs_quota_us")]
    limit.write_text("30000")
    with stage.plant(), started(*within(cgroup), "chrt", "--idle", 0, "sh", "-c",
                                "while :; do :; done"):
        time.sleep(0.4 if stage.is_brief else 1.5)
    confirm("nr_throttled 0" not in (cgroup / "cpu.stat").read_text(), "throttling")


def log_of(pid: int) -> str:
    return Path(f"/proc/{pid}/fd/2").read_text(errors="replace")


def confirm(is_so: object, what: str) -> None:
    if not is_so:
        raise Failure(f"the incident did not happen: the program's own log lacks {what}")
