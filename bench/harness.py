"""What the benchmarks share: result rows, and running whylate and the helper programs."""

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

BIN = Path(__file__).resolve().parent.parent / "build" / "bin"
WHYLATE = BIN / "whylate"
TIMEOUT_S = 600

Json = dict[str, Any]


class Skip(Exception):
    """This machine cannot run the benchmark; the text says why."""


class Failure(Exception):
    """A program that the benchmark ran did not work."""


@dataclass(frozen=True)
class Row:
    what: str
    measured: str
    target: str = ""
    met: Optional[bool] = None  # None for a figure that is only published


@dataclass(frozen=True)
class Bench:
    quick: bool
    scratch: Path

    def scale(self, full: int, quick: int) -> int:
        return quick if self.quick else full


def at_most(what: str, value: float, limit: float, form: str, detail: str = "") -> Row:
    return Row(what, form.format(value) + detail, "≤ " + form.format(limit), value <= limit)


def at_least(what: str, value: float, limit: float, form: str, detail: str = "") -> Row:
    return Row(what, form.format(value) + detail, "≥ " + form.format(limit), value >= limit)


def helper(name: str) -> Path:
    return BIN / f"bench_{name}"


@contextlib.contextmanager
def started(*command: object) -> Iterator["subprocess.Popen[str]"]:
    """Runs a command for no longer than the block."""
    with subprocess.Popen([str(word) for word in command], text=True, stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process: "subprocess.Popen[str]") -> str:
    """Waits for a process to succeed, and returns its output."""
    try:
        output, errors = process.communicate(timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired as expired:
        raise Failure(str(expired)) from expired
    if process.returncode != 0:
        raise Failure(f"{process.args!r} exited with {process.returncode}: {errors.strip()}")
    return output


def run(*command: object) -> str:
    with started(*command) as process:
        return finish(process)


def summary(*arguments: object) -> Json:
    result: Json = json.loads(run(WHYLATE, *arguments, "--json"))
    return result


def generate(bench: Bench, scenario: str, count: int, seed: int = 1) -> tuple[Path, set[int]]:
    """Writes a seeded recording. Returns it, and the starts of the messages that were delayed."""
    path = bench.scratch / f"{scenario}-{count}.wlat"
    return path, set(map(int, run(helper("generator"), scenario, count, seed, path).split()))


def cpus() -> list[int]:
    """The CPUs to pin to: the client's, the server's, then any others."""
    allowed = sorted(os.sched_getaffinity(0), reverse=True)
    if len(allowed) < 2:
        raise Skip("needs two CPUs")
    return allowed


@dataclass(frozen=True)
class Server:
    pid: int
    port: int


@contextlib.contextmanager
def serving(wait: str) -> Iterator[Server]:
    with started(WHYLATE, "serve", "--bind", "127.0.0.1", "-p", 0, "--wait", wait,
                 "--cpu", cpus()[1]) as process:
        assert process.stderr
        said = ""
        for line in process.stderr:
            said += line
            if found := re.search(r"listening on \S+:(\d+)", line):
                yield Server(process.pid, int(found[1]))
                return
        raise Failure(f"whylate serve did not start: {said.strip()}")


def ping_arguments(port: int, wait: str) -> list[object]:
    return ["ping", "127.0.0.1", "-p", port, "-b", 64, "--wait", wait, "--cpu", cpus()[0]]
