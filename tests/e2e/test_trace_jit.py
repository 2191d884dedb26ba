"""Frames and pauses of Java and Node, which are started with no flag unless a test says so."""

import re
import socket
import subprocess
from pathlib import Path

from harness import LOOPBACK
from machine import KERNEL
from tracing import TraceCase

INCIDENTS = Path(__file__).resolve().parents[2] / "bench" / "incidents"


class Runtimes(TraceCase):
    def evidence(self, command, warming, paths, causes):
        """That of the paths, which come after enough quick requests to make them late."""
        if KERNEL < (5, 15):
            self.skipTest("stacks without frame pointers need Linux 5.15")
        server = self.spawn(*command, stdout=subprocess.PIPE)
        self.addCleanup(server.stdout.close)
        self.addCleanup(Path(f"/tmp/perf-{server.pid}.map").unlink, missing_ok=True)
        client = self.keep(socket.create_connection((LOOPBACK, int(server.stdout.readline()))))

        def ask(path):
            client.sendall(f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
            reply = b""
            while not reply.endswith(b"done\n"):
                self.assertTrue(more := client.recv(4096))
                reply += more
        for path in warming:
            ask(path)
        trace = self.trace("--pid", server.pid, "--spike", "5ms")
        for path in ["/"] * 20 + paths + ["/"]:
            ask(path)
        return [piece for message in self.messages(trace) for piece in message["evidence"]
                if piece["cause"] in causes]

    def assert_called(self, pieces, pattern):
        stacks = {" < ".join(piece["stack"] or []) for piece in pieces}
        self.assertTrue(any(re.search(pattern, stack) for stack in stacks), stacks)

    def test_java_s_methods_and_safepoints_are_named(self):
        self.need("java", "javac")
        pieces = self.evidence(["java", INCIDENTS / "Shop.java", "reads"],
                               ["/"] * 2000 + ["/primes", "/histogram"],
                               ["/primes", "/slow", "/collect", "/histogram"] * 3,
                               ("app_work", "app_sleep", "gc_pause"))
        self.assert_called(pieces, r"^Shop.countPrimes < Shop.handle < .* < Thread.run$")
        self.assert_called(pieces, r"^Thread.sleep.* < Shop.slowQuery < Shop.handle")
        pauses = {(piece["reason"], piece["culprit"]) for piece in pieces
                  if piece["cause"] == "gc_pause"}
        self.assertIn(("safepoint", "Java (HotSpot): GC_HeapInspection"), pauses)
        self.assertIn("stop", dict(pauses))

    def test_node_s_functions_are_named_by_its_perf_map(self):
        self.need("node")
        flags = ["--perf-basic-prof", "--interpreted-frames-native-stack",
                 "--no-logfile-per-isolate", f"--logfile={self.path()}"]
        pieces = self.evidence(["node", *flags, INCIDENTS / "server.js"], ["/primes"],
                               ["/primes"] * 3, ("app_work",))
        self.assert_called(pieces, r"^countPrimes \(server.js:\d+\) < .*\(node:")

    def test_v8_s_collections_are_seen(self):
        self.need("node")
        script = """require("http").createServer((request, response) => {
                      if (request.url === "/collect") gc();
                      response.end("done\\n");
                    }).listen(0, "127.0.0.1", function () { console.log(this.address().port); });"""
        pieces = self.evidence(["node", "--expose-gc", "-e", script], ["/"], ["/collect"] * 10,
                               ("gc_pause",))
        self.assertIn(("stop", "V8"), {(piece["reason"], piece["culprit"]) for piece in pieces})
