"""A Python service with slow handlers: python_server.py asyncio|aiohttp|threads. Prints its port.

gunicorn runs it as 'python_server:flask_application()'. A reply says when its handler ran.
"""

import asyncio
import ctypes
import gc
import importlib
import random
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

SCORES = [random.random() for _ in range(300_000)]
HEAP: list[list[int]] = []


def load_settings() -> None:
    time.sleep(0.08)


def count_primes() -> int:
    return sum(all(number % divisor for divisor in range(2, int(number ** 0.5) + 1))
               for number in range(2, 70_000))


def make_thumbnail() -> None:
    subprocess.run(["sleep", "0.08"], check=True)


def rank_scores() -> list[float]:
    """One call into C, which keeps the GIL."""
    return sorted(SCORES)


def grow_heap() -> None:
    HEAP.extend([number] for number in range(2_000_000))


def tidy_up() -> None:
    gc.collect()


def disguise() -> None:
    """Makes the interpreter's version an unknown one, or known again."""
    version = ctypes.c_ulong.in_dll(ctypes.pythonapi, "Py_Version")
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        memory.seek(ctypes.addressof(version))
        memory.write(bytes(ctypes.c_ulong(version.value ^ 1 << 23)))


def in_background(work: Callable[[], object]) -> None:
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


HANDLERS: dict[str, Callable[[], object]] = {
    "/": lambda: None, "/settings": load_settings, "/primes": count_primes,
    "/thumbnail": make_thumbnail, "/rank": rank_scores, "/grow": grow_heap, "/tidy": tidy_up,
    "/rank-later": lambda: in_background(rank_scores), "/pause": lambda: time.sleep(0.0001),
    "/tidy-later": lambda: in_background(tidy_up), "/disguise": disguise}


def stamped(start_ns: int) -> bytes:
    return b" %d %d done\n" % (start_ns, time.monotonic_ns())


def handle(path: str) -> bytes:
    start_ns = time.monotonic_ns()
    HANDLERS[path]()
    return stamped(start_ns)


async def handle_in_loop(path: str) -> bytes:
    start_ns = time.monotonic_ns()
    if path != "/executor":
        return handle(path)
    await asyncio.get_running_loop().run_in_executor(None, load_settings)
    return stamped(start_ns)


def reply(body: bytes) -> bytes:
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


async def serve_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while request := await reader.read(4096):
        writer.write(reply(await handle_in_loop(request.split()[1].decode())))
    writer.close()


async def serve_asyncio(listener: socket.socket) -> None:
    await (await asyncio.start_server(serve_stream, sock=listener)).serve_forever()


def serve_aiohttp(listener: socket.socket) -> None:
    web = importlib.import_module("aiohttp.web")

    async def view(request: Any) -> Any:
        return web.Response(body=await handle_in_loop(request.path))
    application = web.Application()
    application.router.add_get("/{path:.*}", view)
    web.run_app(application, sock=listener, print=None)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.wfile.write(reply(handle(self.path)))


def flask_application() -> Any:
    application = importlib.import_module("flask").Flask(__name__)
    for path in HANDLERS:
        application.add_url_rule(path, path, lambda path=path: handle(path))
    return application


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket.listen(128)
    print(server.server_port, flush=True)
    if sys.argv[1] == "asyncio":
        asyncio.run(serve_asyncio(server.socket))
    elif sys.argv[1] == "aiohttp":
        serve_aiohttp(server.socket)
    else:
        server.serve_forever()


if __name__ == "__main__":
    main()
