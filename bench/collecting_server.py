"""Echoes one connection while CPython collects. Usage: inline|background

Prints its port, and once the client has gone, the start and end of each collection.
Inline, requests make the garbage; in the background, another thread collects.
"""

import collections
import gc
import socket
import sys
import threading
import time

log: list[int] = []
kept: collections.deque[list[object]] = collections.deque(maxlen=20_000)


def allocate(count: int) -> None:
    for _ in range(count):
        cycle: list[object] = []
        cycle.append(cycle)
        kept.append(cycle)


def collect_now_and_then() -> None:
    while True:
        time.sleep(0.02)
        gc.collect()


def main() -> None:
    inline = sys.argv[1] == "inline"
    allocate(20_000)
    gc.callbacks.append(lambda phase, info: log.append(time.monotonic_ns()))
    if not inline:
        threading.Thread(target=collect_now_and_then, daemon=True).start()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        peer = listener.accept()[0]
    while data := peer.recv(64):
        allocate(200 if inline else 0)
        peer.sendall(data)
    for start, end in zip(log[::2], log[1::2]):
        print(start, end)


main()
