"""Two traces joined: a client and a server in two network namespaces, with a NAT between."""

import contextlib
import fcntl
import json
import multiprocessing
import os
import random
import select
import socket
import struct
import time
from collections.abc import Callable, Iterator

from harness import WHYLATE, Bench, Row, Skip, at_least, at_most, run, summary
from trace_harness import own_network, tracing

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
# The server sees the client as DISGUISE, whose 16-bit words add up alike, so checksums hold.
CLIENT, DISGUISE, SERVER, PORT = "10.1.0.2", "10.2.0.1", "10.3.0.1", 7000
DELAY_S = 0.003
SIZE, LONG_REPLY = 64, 5000  # bytes; a long reply takes several packets
# Each message is filled with one letter, which says who is to hold it up.
SIDES = {b"c": "local", b"q": "network", b"r": "network", b"s": "peer"}


def open_wire(address: str) -> int:
    """A network device in the caller's namespace, whose packets come to the descriptor."""
    try:
        wire = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(wire, TUNSETIFF, struct.pack("16sH22x", b"wire", IFF_TUN | IFF_NO_PI))
    except OSError as error:
        raise Skip(f"needs a TUN device ({error})") from error
    run("ip", "address", "add", f"{address}/8", "dev", "wire")
    run("ip", "link", "set", "wire", "up")
    return wire


def carry(client: int, server: int) -> None:
    while True:
        for source in select.select([client, server], [], [])[0]:
            packet = bytearray(os.read(source, 2048))
            if packet[0] >> 4 != 4:
                continue
            if packet.endswith((b"q" if source == client else b"r") * SIZE):
                time.sleep(DELAY_S)
            if source == client:
                packet[12:16] = socket.inet_aton(DISGUISE)
            else:
                packet[16:20] = socket.inet_aton(CLIENT)
            os.write(server if source == client else client, packet)


def reply_size(number: int) -> int:
    return LONG_REPLY if number % 7 == 0 else SIZE


def serve(listener: socket.socket) -> None:
    caller = listener.accept()[0]
    caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    number = 0
    while request := caller.recv(SIZE):
        if request[:1] == b"s":
            time.sleep(DELAY_S)
        caller.sendall(request.rjust(reply_size(number), b"."))
        number += 1


def call(plan: list[bytes]) -> None:
    with socket.create_connection((SERVER, PORT), timeout=10) as server:
        for number, letter in enumerate(plan):
            server.sendall(letter * SIZE)
            if letter == b"c":
                time.sleep(DELAY_S)
            left = reply_size(number)
            while left:
                left -= len(server.recv(left))


@contextlib.contextmanager
def forked(work: Callable[[], None]) -> Iterator[None]:
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def join(bench: Bench) -> Iterator[Row]:
    """3 ms planted in the client, on either way between, and in the server"""
    choose = random.Random(1)
    plan = [choose.choice(list(SIDES)) if number > 200 and choose.random() < 0.04 else b"."
            for number in range(bench.scale(30_000, 8_000))]
    client, server = bench.scratch / "client.wlat", bench.scratch / "server.wlat"
    with contextlib.ExitStack() as stack:
        stack.enter_context(own_network())
        far_end = open_wire(SERVER)
        stack.callback(os.close, far_end)
        listener = stack.enter_context(socket.create_server((SERVER, PORT)))
        stack.enter_context(tracing("-o", server))
        stack.enter_context(forked(lambda: serve(listener)))
        stack.enter_context(own_network())
        near_end = open_wire(CLIENT)
        stack.callback(os.close, near_end)
        stack.enter_context(forked(lambda: carry(near_end, far_end)))
        stack.enter_context(tracing("-o", client))
        call(plan)

    messages = [json.loads(line) for line in run(WHYLATE, "export", server, client).splitlines()]
    calls = sorted((each for each in messages if each["kind"] == "called"),
                   key=lambda each: int(each["start_ns"]))
    yield Row("calls traced", f"{len(calls):,} of {len(plan):,}", "all", len(calls) == len(plan))
    for side in dict.fromkeys(SIDES.values()):
        right = [(each["verdict"] or {}).get("side") == side
                 for letter, each in zip(plan, calls) if SIDES.get(letter) == side]
        yield at_least(f"right side, of delays planted in '{side}'", sum(right) / len(right), 0.99,
                       "{:.1%}", f" of {len(right)}")
    yield at_most("calls with no match",
                  summary("report", client, server)["join"]["unmatched_share"], 0.01, "{:.2%}")


BENCHMARKS = [join]
