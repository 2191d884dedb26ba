"""faulty_server.c's faults and log in a blocking Python program: faulty_server.py CPU."""

import ctypes
import itertools
import math
import mmap
import os
import signal
import socket
import sys
import time

FAULT_NS = 20_000
WARM_UP_REQUESTS = 2000
PLANT_EVERY = 25
ONE_RING = (1).to_bytes(8, sys.byteorder)
PR_SET_PDEATHSIG, PR_SET_NAME, PR_SET_TIMERSLACK = 1, 15, 29

libc = ctypes.CDLL(None)
rival_bell = libc.eventfd(0, 0)
fresh = mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE)


def nothing() -> None:
    pass


def work() -> None:
    until = time.monotonic_ns() + FAULT_NS
    while time.monotonic_ns() < until:
        pass


def sleep() -> None:
    time.sleep(FAULT_NS / 1e9)


def touch_pages(count: int) -> None:
    # One call, since a loop of cold bytecode would be as much work as faults.
    fresh[:count * mmap.PAGESIZE:mmap.PAGESIZE] = bytes(count)


def time_per_page(count: int = 16) -> float:
    start_ns = time.monotonic_ns()
    touch_pages(count)
    elapsed_ns = time.monotonic_ns() - start_ns
    fresh.madvise(mmap.MADV_DONTNEED)
    return elapsed_ns / count


PAGES = math.ceil(FAULT_NS / min(time_per_page() for _ in range(20)))


def page_faults() -> None:
    touch_pages(PAGES)


def preemption() -> None:
    os.write(rival_bell, ONE_RING)


def be_rival() -> None:
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    libc.prctl(PR_SET_NAME, b"backup")
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    while os.read(rival_bell, len(ONE_RING)):
        work()


def main() -> None:
    os.sched_setaffinity(0, {int(sys.argv[1])})
    libc.prctl(PR_SET_TIMERSLACK, 1)
    if os.fork() == 0:
        be_rival()
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    client = listener.accept()[0]
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    faults = [work, sleep, page_faults, preemption]
    log: list[str] = []
    fault = nothing
    # Every request takes the same path, or its cold code would be a fault of its own.
    for served in itertools.count():
        if not (request := client.recv(256)):
            break
        start_ns = time.monotonic_ns()
        fault()
        end_ns = time.monotonic_ns()
        client.send(request)
        if fault is not nothing:
            log.append(f"{fault.__name__} {start_ns} {end_ns}")
            fresh.madvise(mmap.MADV_DONTNEED)
        due = served > WARM_UP_REQUESTS and served % PLANT_EVERY == 0
        fault = faults[len(log) % len(faults)] if due else nothing
    print("\n".join(log))


if __name__ == "__main__":
    main()
