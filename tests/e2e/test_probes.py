"""phase --function and --usdt, and gc_pause under trace and phase, on unmodified programs."""

import functools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from harness import LOOPBACK, MS, wait_until
from library import counts
from tracing import TraceCase, call

HERE = Path(__file__).parent
PYTHON = "/usr/bin/python3"

# Collects for each request that asks it to: b"c" in the serving thread, and b"t" in another.
COLLECTING = """
import gc, socket, threading
heap = [[] for _ in range(300_000)]
peer = socket.socket(fileno=0)
peer.setblocking(True)
while data := peer.recv(64):
    if data == b"c":
        gc.collect()
    elif data == b"t":
        (collector := threading.Thread(target=gc.collect)).start()
        collector.join()
    peer.sendall(data)
"""


@functools.cache
def has_markers(path):
    return os.path.exists(path) and b".note.stapsdt" in Path(path).read_bytes()


class ProbeCase(TraceCase):
    def setUp(self):
        super().setUp()
        if not os.path.exists("/sys/bus/event_source/devices/uprobe"):
            self.skipTest("this kernel has no uprobes")

    def need_markers(self, path):
        if not has_markers(path):
            self.skipTest(f"{path} is missing, or has no USDT markers")


class Functions(ProbeCase):
    @classmethod
    def setUpClass(cls):
        directory = tempfile.TemporaryDirectory()
        cls.addClassCleanup(directory.cleanup)
        os.chmod(directory.name, 0o755)
        cls.program = f"{directory.name}/probed"
        if shutil.which("cc"):
            subprocess.run(["cc", "-O0", "-o", cls.program, HERE / "probed.c"], check=True)

    def setUp(self):
        super().setUp()
        self.need("cc")

    def test_every_call_of_a_command_is_timed_and_the_slow_get_their_cause(self):
        summary = self.whylate("phase", "--json", "-o", recording := self.path(),
                               "--function", "decode", "--function", "descend",
                               "--function", "libc:getppid", "--", "env", self.program).summary
        self.assertEqual(counts(summary), {"decode": 300, "descend": 10, "libc:getppid": 1})
        self.assertRegex(" ".join(summary["blind_spots"]), r"decode in probed cost about \d")
        calls = [span for span in self.export(recording) if span["service"] == "decode"]
        for span in calls[99::100]:
            self.assertGreater(span["total_ns"], 20 * MS)
            self.assertIsNotNone(span["verdict"])
            self.assertGreater(sum(piece["ns"] for piece in span["evidence"]
                                   if piece["cause"] == "app_sleep"), 15 * MS)

    def test_only_the_chosen_process_is_timed(self):
        chosen, other = (self.spawn(self.program, stdin=subprocess.PIPE) for _ in range(2))
        phase = self.start("phase", "--json", "--function", "decode", "--pid", chosen.pid)
        wait_until(lambda: "Ctrl-C" in phase.err or not phase.running(), "the probes")
        for process in other, chosen:
            process.communicate(b"x")
            self.assertEqual(process.returncode, 0)
        self.assertEqual(counts(phase.finish().summary), {"decode": 300})

    def test_a_missing_function_lists_near_matches(self):
        phase = self.whylate("phase", "--function", "decdoe", "--", self.program, code=1)
        self.assertRegex(phase.err, "no function 'decdoe' in probed.*near matches: decode")
        self.assertIn("run by a child, write PATH:NAME", phase.err)

    def test_without_privilege_it_says_so(self):
        phase = self.whylate("phase", "--function", "decode", "--", self.program, code=1,
                             **self.unprivileged())
        self.assertIn("sudo", phase.err)


class Exceptions(ProbeCase):
    def setUp(self):
        super().setUp()
        self.need("c++")
        self.program = self.path()
        subprocess.run(["c++", "-O2", "-o", self.program, HERE / "throwing.cc"], check=True)

    def test_they_pass_through_a_probed_function(self):
        summary = self.whylate("phase", "--json", "--no-causes", "--function", "parse",
                               "--function", "twice", "--", self.program).summary
        self.assertEqual(counts(summary), {"parse": 90, "twice": 100})
        self.assertEqual((summary["dropped_events"], summary["warnings"]), (10, []))

    def test_a_running_program_that_they_could_end_is_probed_only_by_force(self):
        chosen = self.spawn(self.program, stdin=subprocess.PIPE)
        self.addCleanup(chosen.stdin.close)
        arguments = "phase", "--no-causes", "--pid", chosen.pid, "-d", "1ms", "--function"
        self.assertNotIn("uses exceptions", self.whylate(*arguments, "parse").err)
        self.assertIn("add --force", self.whylate(*arguments, "relay", code=1).err)
        self.assertIn("uses exceptions", self.whylate(*arguments, "relay", "--force").err)


class Markers(ProbeCase):
    def test_markers_are_paired_and_a_collection_is_a_function_s_cause(self):
        self.need_markers(PYTHON)
        code = "import gc; gc.disable(); heap = [[] for _ in range(300_000)]; gc.collect()"
        self.whylate("phase", "-o", recording := self.path(), "--usdt", "python:gc",
                     "--function", "Py_RunMain", "--", PYTHON, "-S", "-c", code)
        spans = self.export(recording)
        main, = (span for span in spans if span["service"] == "Py_RunMain")
        collection = max((span for span in spans if span is not main), key=lambda s: s["total_ns"])
        self.assertGreater(collection["total_ns"], MS)
        self.assertIn(("gc_pause", "CPython"),
                      {(piece["cause"], piece["culprit"]) for piece in main["evidence"]})

    def test_a_missing_marker_lists_near_matches(self):
        self.need_markers(PYTHON)
        phase = self.whylate("phase", "--usdt", "python:gc__strat", "--", PYTHON, "-c", "", code=1)
        self.assertIn("near matches: python:gc__start", phase.err)


class Collections(ProbeCase):
    def assert_paused(self, requests, runtime):
        self.assertIn(("gc_pause", runtime),
                      {(request["verdict"]["cause"],
                        (request["verdict"]["culprit"] or "").split(":")[0])
                       for request in requests if request["verdict"]})

    def test_cpython_in_the_serving_thread_and_in_another(self):
        self.need_markers(PYTHON)
        client, server = self.connect()
        python = self.spawn(PYTHON, "-S", "-c", COLLECTING, stdin=server)
        call(client, 1)
        trace = self.trace("--pid", python.pid)
        call(client, 200)
        for request in b"c", b"c", b"c", b"t", b"t", b"t":
            client.sendall(request)
            client.recv(1)
        call(client, 1)
        requests = [message for message in self.messages(trace) if message["bytes"] == 1]
        self.assert_paused(requests[:3], "CPython")
        self.assert_paused(requests[3:], "CPython")

    def test_a_monitor_probes_the_collector_unless_told_not_to(self):
        self.need_markers(PYTHON)
        client, server = self.connect()
        python = self.spawn(PYTHON, "-S", "-c", COLLECTING, stdin=server)
        call(client, 1)
        for flags in (), ("--no-uprobes",):
            monitor = self.start("monitor", "--pid", python.pid, *flags)
            wait_until(lambda: "tracing;" in monitor.err, "the monitor to start")
            links = subprocess.run(["grep", "-rh", "^link_type", f"/proc/{monitor.pid}/fdinfo"],
                                   text=True, capture_output=True).stdout
            self.assertEqual("perf" in links or "uprobe" in links, not flags, links)
            monitor.stop()

    def test_openjdk_found_by_its_port(self):
        java = next(Path("/usr/lib/jvm").glob("java-*-openjdk-*/bin/javac"), Path("/java"))
        self.need_markers(str(java.parent.parent / "lib/server/libjvm.so"))
        server = self.spawn(java.with_name("java"), "-Xmn6m", "-XX:TieredStopAtLevel=1",
                            HERE.parents[1] / "bench/CollectingServer.java", "inline",
                            stdout=subprocess.PIPE)
        self.addCleanup(server.stdout.close)
        port = int(server.stdout.readline())
        trace = self.trace("--port", port)
        client = self.keep(socket.create_connection((LOOPBACK, port)))
        deadline = time.monotonic() + 0.7
        while time.monotonic() < deadline:
            call(client, 1)
        self.assert_paused([message for message in self.messages(trace)
                            if message["kind"] == "served"], "Java (HotSpot)")
