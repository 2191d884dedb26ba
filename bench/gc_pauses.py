"""Whether requests that a real collection delayed get gc_pause, scored by the runtime's own log."""

import json
import re
import signal
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import WHYLATE, Bench, Json, Row, Skip, at_least, at_most, finish, run, started
from trace_harness import wait_for_line

HERE = Path(__file__).parent
PYTHON = Path("/usr/bin/python3")
DELAYED_NS = 500_000

Window = tuple[int, int]


def debian_java() -> Path:
    for java in sorted(Path("/usr/lib/jvm").glob("java-*-openjdk-*/bin/javac")):
        return java.with_name("java")
    raise Skip("default-jdk-headless is not installed")


def serve_traced(command: list[object], path: Path, seconds: float) -> tuple[list[Json], str]:
    """The requests that the server answered under trace, and what it printed after its port."""
    with started(*command) as server:
        assert server.stdout
        port = int(server.stdout.readline())
        with started(WHYLATE, "trace", "--json", "--pid", server.pid, "-o", path) as trace:
            wait_for_line(trace, "tracing;")
            with socket.create_connection(("127.0.0.1", port)) as client:
                deadline = time.monotonic() + seconds
                while time.monotonic() < deadline:
                    client.sendall(b"x")
                    client.recv(1)
                    time.sleep(0.0002)
            printed = finish(server)
            trace.send_signal(signal.SIGINT)
            finish(trace)
    return [json.loads(line) for line in run(WHYLATE, "export", path).splitlines()], printed


def score(what: str, requests: list[Json], pauses: list[Window]) -> Iterator[Row]:
    usual_ns = median(request["total_ns"] for request in requests)
    delayed = right = blamed = wrong = 0
    for request in requests:
        start, end = request["start_ns"], request["start_ns"] + request["total_ns"]
        paused_ns = sum(min(end, stop) - max(start, begin) for begin, stop in pauses
                        if begin < end and stop > start)
        is_blamed = bool(request["verdict"]) and request["verdict"]["cause"] == "gc_pause"
        if paused_ns >= max(DELAYED_NS, (request["total_ns"] - usual_ns) / 2):
            delayed += 1
            right += is_blamed
        blamed += is_blamed
        wrong += is_blamed and not paused_ns
    yield at_least(f"{what}: delayed requests with gc_pause", right / max(delayed, 1), 0.95,
                   "{:.1%}", f" of {delayed:,}")
    yield at_most("... gc_pause with no collection in the log", wrong / max(blamed, 1), 0.01,
                  "{:.1%}", f" of {blamed:,}")


def gc_python(bench: Bench) -> Iterator[Row]:
    """gc_pause for Debian's CPython, collecting in the serving thread and in another"""
    if not PYTHON.exists():
        raise Skip(f"{PYTHON} is not installed")
    for mode in "inline", "background":
        requests, log = serve_traced([PYTHON, HERE / "collecting_server.py", mode],
                                     bench.scratch / f"{mode}.wlat", bench.scale(5, 2))
        pauses = [(int(start), int(end)) for start, end in map(str.split, log.splitlines())]
        yield from score(f"CPython, {mode}", requests, pauses)


def gc_java(bench: Bench) -> Iterator[Row]:
    """gc_pause for Debian's OpenJDK, with three collectors"""
    java = debian_java()
    run(java.with_name("javac"), "-d", bench.scratch, HERE / "CollectingServer.java")
    for collector, mode in ("G1", "inline"), ("G1", "background"), ("Serial", "background"), (
            "Parallel", "inline"):
        log = bench.scratch / f"{collector}-{mode}.log"
        requests, _ = serve_traced(
            [java, f"-XX:+Use{collector}GC", "-Xms128m", "-Xmx128m", "-Xmn6m",
             f"-Xlog:gc:file={log}:timenanos", "-cp", bench.scratch, "CollectingServer", mode],
            log.with_suffix(".wlat"), bench.scale(5, 2))
        pauses = [(int(end) - int(float(length) * 1e6), int(end)) for end, length in
                  re.findall(r"\[(\d+)ns\].* Pause .* ([\d.]+)ms", log.read_text())]
        yield from score(f"OpenJDK {collector}, {mode}", requests, pauses)


BENCHMARKS = [gc_python, gc_java]
