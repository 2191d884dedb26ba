"""Just enough of each protocol, and a light load of requests at random times."""

import contextlib
import random
import selectors
import shlex
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator

from harness import Failure

LOOPBACK = "127.0.0.1"
PATIENCE_S = 60


class Client:
    """One connection, with one request at a time."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((LOOPBACK, port), PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address = "%s:%d" % self.socket.getsockname()
        self.reply = b""

    def encode(self, request: str) -> bytes:
        raise NotImplementedError

    def has_reply(self) -> bool:
        raise NotImplementedError

    def send(self, request: str) -> None:
        self.reply = b""
        self.socket.sendall(self.encode(request))

    def read(self) -> bool:
        if not (more := self.socket.recv(1 << 16)):
            raise Failure(f"the server closed the connection after {self.reply!r}")
        self.reply += more
        return self.has_reply()

    def wait(self) -> bytes:
        while not self.read():
            pass
        return self.reply

    def ask(self, request: str) -> bytes:
        self.send(request)
        return self.wait()


class Redis(Client):
    def encode(self, request: str) -> bytes:
        words = shlex.split(request) if '"' in request else request.split()
        return (f"*{len(words)}\r\n"
                + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)).encode()

    def has_reply(self) -> bool:
        if self.reply.startswith(b"-"):
            raise Failure(f"Redis said {self.reply!r}")
        at, wanted = 0, 1
        while wanted and (end := self.reply.find(b"\r\n", at)) >= 0:
            kind, rest, at = self.reply[at:at + 1], self.reply[at + 1:end], end + 2
            wanted += (int(rest) if kind == b"*" else 0) - 1
            at += int(rest) + 2 if kind == b"$" and rest != b"-1" else 0
        return not wanted and at <= len(self.reply)


class Http(Client):
    """Each server here ends a body with a line that says `done`."""

    def encode(self, request: str) -> bytes:
        return f"GET {request} HTTP/1.1\r\nHost: bench\r\n\r\n".encode()

    def has_reply(self) -> bool:
        if not b"HTTP/1.1 200".startswith(self.reply[:12]):
            raise Failure(f"the server said {self.reply!r}")
        return self.reply.endswith(b"done\n")


class Postgres(Client):
    def __init__(self, port: int) -> None:
        super().__init__(port)
        hello = b"user\0postgres\0\0"
        self.socket.sendall(struct.pack("!IHH", 8 + len(hello), 3, 0) + hello)
        self.pid = int.from_bytes(self.wait().split(b"K\0\0\0\x0c")[1][:4], "big")

    def encode(self, request: str) -> bytes:
        return b"Q" + struct.pack("!I", 5 + len(request)) + request.encode() + b"\0"

    def has_reply(self) -> bool:
        if b"SERROR\0" in self.reply:
            raise Failure(f"PostgreSQL said {self.reply!r}")
        return self.reply[-6:-1] == b"Z\0\0\0\5"


class Mysql(Client):
    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.socket.recv(1 << 16)  # the greeting
        protocol_41, secure_connection = 0x200, 0x8000
        hello = struct.pack("<IIB23x", protocol_41 | secure_connection, 1 << 24, 8) + b"root\0\0"
        self.socket.sendall(struct.pack("<I", len(hello) | 1 << 24) + hello)
        self.wait()

    def encode(self, request: str) -> bytes:
        return struct.pack("<I", 1 + len(request)) + b"\3" + request.encode()

    def has_reply(self) -> bool:
        if self.reply[4:5] == b"\xff":
            raise Failure(f"the server said {self.reply!r}")
        at, ends = 0, 0
        while at + 4 < len(self.reply):
            ends += self.reply[at + 4] == 0xfe  # after the columns, and after the rows
            at += 4 + int.from_bytes(self.reply[at:at + 3], "little")
        return at == len(self.reply) and (self.reply[4] == 0 or ends == 2)

    def number(self, expression: str) -> int:
        return int(self.ask(f"SELECT CONCAT('<', ({expression}), '>') AS n")
                   .rsplit(b"<", 1)[1].split(b">")[0])


class Memcached(Client):
    def encode(self, request: str) -> bytes:
        return request.encode() + b"\r\n"

    def has_reply(self) -> bool:
        return self.reply.endswith((b"END\r\n", b"STORED\r\n"))


def keep_asking(clients: list[Client], rate: int, request: Callable[[random.Random], str],
                stop: threading.Event, sent: list[int]) -> None:
    """A request that finds every connection busy is left out."""
    chance, idle, due = random.Random(1), list(clients), time.monotonic()
    with selectors.SelectSelector() as selector:  # epoll rounds up to a millisecond
        for client in clients:
            selector.register(client.socket, selectors.EVENT_READ, client)
        while not stop.is_set() or len(idle) < len(clients):
            idle += [key.data for key, _ in selector.select(due - time.monotonic())
                     if key.data.read()]
            if time.monotonic() >= due:
                if idle and not stop.is_set():
                    sent.append(time.monotonic_ns())
                    idle.pop(0).send(request(chance))
                due = time.monotonic() + chance.expovariate(rate)


@contextlib.contextmanager
def load(clients: list[Client], rate: int,
         request: Callable[[random.Random], str]) -> Iterator[list[int]]:
    """Yields the times at which requests are sent."""
    stop, errors, sent = threading.Event(), list[Exception](), list[int]()

    def work() -> None:
        try:
            keep_asking(clients, rate, request, stop, sent)
        except (Failure, OSError) as error:
            errors.append(error)
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join(PATIENCE_S)
    if errors:
        raise Failure(f"the load failed: {errors[0]}")
