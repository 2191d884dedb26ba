"""The hooks that watch goroutines, on a stripped build by the `go` on the PATH.

GOFLAGS, such as -buildmode=pie, makes it another kind of build.
"""

import socket
import subprocess
import time
from pathlib import Path

from harness import LOOPBACK
from machine import KERNEL
from tracing import TraceCase

SHOP = Path(__file__).resolve().parents[2] / "bench" / "incidents" / "shop.go"


def ask(connection, *paths):
    for path in paths:
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
        reply = b""
        while not reply.endswith(b"done\n"):
            reply += connection.recv(4096) or b"closed, and so done\n"


class Goroutines(TraceCase):
    def setUp(self):
        super().setUp()
        self.need("go")
        if KERNEL < (5, 15):
            self.skipTest("goroutines need Linux 5.15")
        self.program = self.path("")
        subprocess.run(["go", "build", "-ldflags=-s -w", "-o", self.program, SHOP], check=True)

    def shop(self, *options):
        server = self.spawn(self.program, *options, stdout=subprocess.PIPE)
        with server.stdout:
            return server.pid, int(server.stdout.readline())

    def caller(self, port):
        return self.keep(socket.create_connection((LOOPBACK, port)))

    def traced(self, *paths):
        backend = f"{LOOPBACK}:{self.shop()[1]}"
        pid, port = self.shop("-backend", backend)
        admin, other = self.caller(port), self.caller(port)
        trace = self.trace("--pid", pid, "--spike", "20ms")
        for _ in range(30):  # until it has been recognised
            ask(admin, "/")
            time.sleep(0.01)
        ask(admin, *paths * 3)
        saving = self.in_thread(ask, admin, *["/save"] * 6)
        for _ in range(8):
            time.sleep(0.02)
            ask(other, "/")
        saving.join()
        return trace.stop(), backend

    def test_waits_and_work_are_named_by_the_program_s_own_functions(self):
        trace, backend = self.traced("/slow", "/job", "/report", "/spin")
        pieces = [piece for message in self.messages(trace) if message["kind"] == "served"
                  for piece in message["evidence"]]
        found = {(piece["cause"], piece["reason"], (piece["culprit"] or "").split(" (pid")[0])
                 for piece in pieces}
        for cause, reason, start in [
                ("app_sleep", "timer", "time.Sleep < main.main.func"),
                ("app_sleep", "channel", "runtime.chanrecv1 < main.waitForWorker"),
                ("app_sleep", "lock", "sync.(*Mutex).Lock < main.(*stock).sell"),
                ("app_work", "user", "main.hashReport"),  # through assembly
                ("app_work", "user", "main.waitForClock"),  # from the vDSO, on another stack
                ("upstream", None, backend)]:
            self.assertTrue(any(each[:2] == (cause, reason) and each[2].startswith(start)
                                for each in found), (start, found))
        self.assertTrue(any("main.(*stock).save" in ((piece["holder"] or {}).get("stack") or [])
                            or (piece["holder"] or {}).get("culprit") == backend
                            for piece in pieces))
        self.assertEqual([name for _, _, name in found if "findRunnable" in name], [])

    def test_an_unknown_version_is_said_to_be(self):
        self.program.write_bytes(self.program.read_bytes().replace(b"trackingSeq", b"somethingEl"))
        pid, port = self.shop()
        trace = self.trace("--pid", pid)
        ask(self.caller(port), "/", "/slow", "/slow")
        self.assertRegex(" ".join(trace.stop().summary["warnings"]),
                         r"runs Go 1\.\d+.* treated as a native program")
