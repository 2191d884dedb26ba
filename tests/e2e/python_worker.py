"""Answers each byte on its standard input, after the work that the byte names."""

import gc
import os
import socket
import sys
import threading
import time

HEAP = [[number] for number in range(300_000)]
CHORES = []
LOCK = threading.Lock()


def spin():
    end = time.thread_time() + 0.04
    while time.thread_time() < end:
        sum(range(1000))


def größe(_):
    time.sleep(0.03)


class Shelf:
    def __init__(self):
        sorted([1], key=größe)


def short_lived(serial=[0]):
    """Each one's code is freed at once, and the next takes its address."""
    serial[0] += 1
    names = {"time": time}
    exec(f"def made_{serial[0]:02}(): time.sleep(0.005)", names)
    names[f"made_{serial[0]:02}"]()
    names.clear()


def keep_the_gil():
    sum(range(5_000_000))


def collect():
    for _ in range(3):
        gc.collect()


def run_chores():
    while True:
        time.sleep(0.002)
        if CHORES:
            CHORES[0]()
            CHORES.clear()


def await_chore():
    """No thread wakes another here, but for the GIL."""
    CHORES.append(keep_the_gil)
    while CHORES:
        time.sleep(0.002)


def fetch():
    with socket.create_connection(("127.0.0.1", int(sys.argv[-1])), timeout=10) as service:
        service.send(b"?")
        service.recv(1)


def fetch_under_lock():
    with LOCK:
        fetch()


def await_lock():
    CHORES.append(fetch_under_lock)
    while CHORES and not LOCK.locked():
        time.sleep(0.002)
    with LOCK:
        pass
    while CHORES:
        time.sleep(0.002)


WORK = {b"-": lambda: None, b"s": spin, b"z": Shelf, b"e": short_lived, b"c": collect,
        b"g": await_chore, b"f": fetch, b"l": await_lock}


def serve():
    connection = socket.socket(fileno=0)
    while request := connection.recv(1):
        WORK[request]()
        connection.send(b".")


if "fork" in sys.argv and os.fork():
    os.wait()
elif "thread" in sys.argv:
    threading.Thread(target=serve).start()
    threading.Thread(target=run_chores, daemon=True).start()
    for _ in range(100):
        threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
else:
    serve()
