"""How fast a feed listen can take without loss, and whether planted delays get their side."""

import json
import signal
import socket
import subprocess
import time
from collections.abc import Container, Iterator
from pathlib import Path

from harness import (WHYLATE, Bench, Failure, Row, Skip, at_least, cpus, finish, helper, run,
                     started)

RUN_MS = 400
FLOOD = 1e7
DROWNED_NS = 40_000
# As in feed_faults.c.
CYCLE = 300
FAULTS = {100: ("on the path", "network"), 200: ("at the sender", "peer"),
          0: ("in the consumer", "local")}


def free_port() -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


def is_ready(process: "subprocess.Popen[str]", words: str = "listening on") -> bool:
    assert process.stderr
    return any(words in line for line in process.stderr)


def receiver_command(receiver: str, port: int) -> list[object]:
    if receiver != "listen":
        return ["taskset", "-c", cpus()[0], helper("feed_ends"), "receive", port, receiver]
    # The analysis gets a third CPU if there is one, and otherwise shares the reader's.
    return ["taskset", "-c", ",".join(map(str, cpus()[0:3:2])), WHYLATE, "listen",
            f"127.0.0.1:{port}", "--feed", "mdp3", "--cpu", cpus()[0], "--json"]


def attempt(receiver: str, rate: float, burst: int) -> tuple[float, float]:
    """The share of the packets that came, and the rate that the sender reached."""
    port = free_port()
    with started(*receiver_command(receiver, port)) as process:
        if not is_ready(process):
            raise Failure(f"{process.args!r} did not start")
        sent, reached = run("taskset", "-c", cpus()[1], helper("feed_ends"), "send", port,
                            int(rate), RUN_MS, burst).split()
        if receiver == "listen":
            time.sleep(0.02)
            process.send_signal(signal.SIGINT)
        return json.loads(finish(process))["messages"] / int(sent), float(reached)


def loss_free_rates(receivers: list[str], burst: int, rounds: int) -> list[float]:
    """The best of many tries, taken in turn, since any pause of the machine loses packets."""
    best, rates = [0.0] * len(receivers), [FLOOD] * len(receivers)
    for _ in range(rounds):
        for i, receiver in enumerate(receivers):
            share, reached = attempt(receiver, rates[i], burst)
            if share == 1:
                best[i] = max(best[i], reached)
                rates[i] = max(rates[i], reached) * 1.15
            else:
                rates[i] = max(reached * max(share, 0.5) * 0.9, best[i] * 1.04)
    if best[0] == 0:
        raise Failure("even the bare loop lost packets at every rate")
    return best


def listen(bench: Bench) -> Iterator[Row]:
    """listen's loss-free rate, against a bare recvmmsg loop's"""
    rounds = bench.scale(12, 5)
    bare, ours = loss_free_rates(["plain", "listen"], 1, rounds // 2)
    yield at_least("loss-free rate, one send a packet", ours / bare, 0.9, "{:.0%}",
                   f" ({ours:,.0f} a second)")
    bare, ours, stamped = loss_free_rates(["plain", "listen", "stamps"], 32, rounds)
    yield at_least("loss-free rate, segmented sends", ours / bare, 0.9, "{:.0%}",
                   f" ({ours:,.0f} a second)")
    yield Row("the same, of a bare loop that takes stamps",
              f"{stamped / bare:.0%} ({stamped:,.0f} a second)")


def score(command: str, recording: Path, faults: list[int],
          voided: Container[str] = ()) -> Iterator[Row]:
    lines = run(WHYLATE, "export", recording, "--spike", "+10us").splitlines()
    messages = [json.loads(line) for line in lines]
    for fault in faults:
        where, side = FAULTS[fault]
        verdicts = [message["verdict"] for message in messages
                    if message["sequence"] % CYCLE == fault
                    and str(message["sequence"]) not in voided]
        sides = [verdict["side"] for verdict in verdicts
                 if verdict and verdict["excess_ns"] < DROWNED_NS]
        right, missed = sides.count(side), verdicts.count(None)
        yield Row(f"{command}: 20 µs {where}",
                  f"{right} right, {len(sides) - right} not, {missed} no spike, "
                  f"{len(verdicts) - len(sides) - missed} delayed more by something else")


def feed_faults(bench: Bench) -> Iterator[Row]:
    """20 µs planted in a live feed, under listen and trace --feed"""
    count, recording, port = bench.scale(100, 20) * CYCLE, bench.scratch / "feed.wlat", free_port()
    with started(WHYLATE, "listen", f"127.0.0.1:{port}", "--feed", "mdp3", "--wait", "spin",
                 "--cpu", cpus()[0], "-o", recording) as process:
        if is_ready(process):
            run(helper("feed_faults"), "send", port, count, cpus()[1])
            process.send_signal(signal.SIGINT)
        finish(process)
    yield from score("listen", recording, [100, 200])

    with started(helper("feed_faults"), "consume", port, count, cpus()[0]) as consumer:
        is_ready(consumer)
        with started(WHYLATE, "trace", "--pid", consumer.pid, "--feed", "mdp3", "-o",
                     recording) as process:
            if not is_ready(process, "tracing;"):
                raise Skip("cannot trace here; see 'whylate doctor'")
            run(helper("feed_faults"), "send", port, count, cpus()[1])
            finish(process)
        voided = finish(consumer).split()
    yield from score("trace", recording, list(FAULTS), voided)


BENCHMARKS = [listen, feed_faults]
