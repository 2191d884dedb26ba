"""Redis clients that pipeline by themselves: callers share a connection, and none waits."""

import random
import select
import time

from incidents.clients import Client
from incidents.redis import KEYS, Server
from incidents.score import Incident
from incidents.stage import Stage

CONNECTIONS = 4
SENDS_PER_SECOND = 400
# Each reply is one line.
ORDINARY = ("GET absent:{}", "GET absent:{}", "SET name:{} value", "INCR count:{}")


class Pipeline(Client):
    sent = answered = 0

    def encode(self, request: str) -> bytes:
        words = request.encode().split()
        return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)

    def flush(self, requests: list[str]) -> None:
        self.socket.sendall(b"".join(map(self.encode, requests)))
        self.sent += len(requests)

    def take_replies(self) -> None:
        self.answered += self.socket.recv(1 << 16).count(b"\n")


class Callers:
    def __init__(self, clients: list[Pipeline]) -> None:
        self.clients, self.chance, self.due = clients, random.Random(1), time.monotonic()

    def some(self) -> list[str]:
        return [self.chance.choice(ORDINARY).format(self.chance.randrange(1000))
                for _ in range(self.chance.randint(1, 8))]

    def listen(self, seconds: float) -> None:
        by_socket = {client.socket: client for client in self.clients}
        for ready in select.select(list(by_socket), [], [], max(seconds, 0))[0]:
            by_socket[ready].take_replies()

    def step(self) -> None:
        self.listen(self.due - time.monotonic())
        if time.monotonic() >= self.due:
            self.chance.choice(self.clients).flush(self.some())
            self.due = time.monotonic() + self.chance.expovariate(SENDS_PER_SECOND)

    def go_on(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.step()


def slow_command(stage: Stage) -> None:
    """It goes out in one write with ordinary ones before and after it."""
    redis = Server(stage)
    redis.admin.ask("DEBUG POPULATE 200000")
    clients = [stage.connect(Pipeline, redis.port) for _ in range(CONNECTIONS)]
    callers = Callers(clients)
    with stage.tracer(str(redis.pid)):
        callers.go_on(0.5 if stage.is_brief else 1)
        for number in stage.times(8, 0):
            client = clients[number % CONNECTIONS]
            with stage.plant(client=client.address, operation="KEYS"):
                client.flush([*callers.some(), "KEYS *nothing*", *callers.some()])
                wanted = client.sent
                while client.answered < wanted:
                    callers.step()
            callers.go_on(0.25)
        while any(client.answered < client.sent for client in clients):
            callers.listen(1)
    stage.truth.update(port=redis.port, sent=sum(client.sent for client in clients))
    redis.confirm("KEYS")


INCIDENTS = [
    Incident("redis_pipelined", "Redis: KEYS among pipelined requests", slow_command, KEYS),
]
