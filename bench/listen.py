"""How fast a feed listen can take without loss, beside a loop that only calls recvmmsg."""

import json
import signal
import socket
import time
from collections.abc import Iterator

from harness import WHYLATE, Bench, Failure, Row, at_least, cpus, finish, helper, run, started

SECONDS = 0.4
FASTEST = 8_000_000
TRIES = 2


def attempt(is_bare: bool, rate: int, burst: int) -> tuple[bool, float]:
    """Whether every packet came, and the rate that the sender reached. Each end has one CPU."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ([helper("feed_ends"), "receive", port] if is_bare else
               [WHYLATE, "listen", f"127.0.0.1:{port}", "--feed", "mdp3", "--json"])
    with started("taskset", "-c", cpus()[0], *command) as receiver:
        assert receiver.stderr
        if not any("listening on" in line for line in receiver.stderr):
            raise Failure(f"{command[0]} did not start")
        sent, reached = run("taskset", "-c", cpus()[1], helper("feed_ends"), "send", port, rate,
                            int(SECONDS * 1000), burst).split()
        if not is_bare:
            time.sleep(0.02)
            receiver.send_signal(signal.SIGINT)
        return json.loads(finish(receiver))["messages"] == int(sent), float(reached)


def loss_free_rate(is_bare: bool, burst: int, steps: int) -> float:
    """By bisection. Any pause of the machine loses packets, so a rate gets a second try."""
    low, high, rate = 0.0, float(FASTEST), float(FASTEST)
    for _ in range(steps):
        for _ in range(TRIES):
            whole, reached = attempt(is_bare, int(rate), burst)
            if whole:
                break
        if whole and reached < rate * 0.95:
            return max(low, reached)  # the sender can go no faster
        low, high = (reached, high) if whole else (low, min(rate, reached))
        rate = (low + high) / 2
    return low


def listen(bench: Bench) -> Iterator[Row]:
    """listen's loss-free rate, against a bare recvmmsg loop's"""
    for burst, what in ((1, "one send a packet"), (32, "segmented sends of 32")):
        bare, ours = (loss_free_rate(is_bare, burst, bench.scale(7, 6)) for is_bare in (True, False))
        if bare == 0:
            raise Failure("even the bare loop lost packets at every rate")
        yield at_least(f"loss-free rate, {what}", ours / bare, 0.9, "{:.0%}",
                       f" ({ours:,.0f} a second)")


BENCHMARKS = [listen]
