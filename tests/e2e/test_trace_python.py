"""Python's frames, GIL and collections. WHYLATE_TEST_PYTHON chooses another interpreter."""

import os
import sys
import socket
import threading
import time
from pathlib import Path

from machine import KERNEL
from tracing import TraceCase, read

PYTHON = os.environ.get("WHYLATE_TEST_PYTHON", sys.executable)
WORKER = Path(__file__).with_name("python_worker.py")


def own(*functions):
    return [f"{function} (python_worker.py)" for function in functions]


def time_of(found, cause):
    return sum(piece["ns"] for evidence in found for piece in evidence if piece["cause"] == cause)


class Python(TraceCase):
    def traced(self, requests, *arguments):
        """The evidence of each request, which is named only once the process has gone."""
        if KERNEL < (5, 15):
            self.skipTest("Python's frames need Linux 5.15")
        client, end = self.connect()
        end.setblocking(True)
        server = self.spawn(PYTHON, "-B", WORKER, *arguments, stdin=end)
        end.close()

        def ask(kinds):
            for kind in kinds:
                client.send(kind.encode())
                read(client, 1)
        ask("-")
        trace = self.trace("--pid", server.pid, "--spike", "4ms", "--no-uprobes")
        ask("zzzz")  # until whylate has looked at the process, and found the thread
        time.sleep(0.5)
        ask(requests)
        time.sleep(0.5)
        client.close()
        server.wait()
        served = [each for each in self.messages(trace.finish()) if each["kind"] == "served"]
        served.sort(key=lambda message: message["start_ns"])
        return [message["evidence"] for message in served[-len(requests):]]

    def stacks(self, found, cause):
        return [piece["stack"] for evidence in found for piece in evidence
                if piece["cause"] == cause and piece["stack"]]

    def test_frames_in_a_forked_process(self):
        found = self.traced("sssz" + "e" * 20, "fork")
        self.assertIn(own("spin", "serve", "<module>"), self.stacks(found, "app_work"))
        self.assertIn(["clock_nanosleep", *own("größe", "Shelf.__init__", "serve", "<module>")],
                      self.stacks(found, "app_sleep"))
        for serial, evidence in enumerate(found[4:], 1):
            for stack in self.stacks([evidence], "app_sleep"):
                self.assertLessEqual({frame for frame in stack if frame.startswith("made_")},
                                     {f"made_{serial:02} (<string>)"})

    def test_the_gil_and_collections_among_many_threads(self):
        found = self.traced("ggggccc", "thread")
        holders = [piece["holder"] for evidence in found for piece in evidence
                   if piece["culprit"] and piece["culprit"].startswith("the GIL")]
        # On a busy machine, a holder or a collector that mostly waits for a CPU is 'preempted'.
        deeds = {(holder["stack"] or [holder["cause"]])[0] for holder in holders if holder}
        self.assertTrue(deeds & {*own("keep_the_gil"), "preempted"}, deeds)
        self.assertEqual(time_of(found[:4], "gc_pause"), 0)
        self.assertLess(time_of(found[4:], "app_work"),
                        max(time_of(found[4:], "gc_pause"), time_of(found[4:], "preempted") / 3))

    def test_a_blocking_call_has_its_caller_and_is_what_a_lock_s_holder_did(self):
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        port, requests = listener.getsockname()[1], "fffflll"

        def answer_slowly():
            for _ in requests:
                with listener.accept()[0] as caller:
                    caller.recv(1)
                    time.sleep(0.1)
                    caller.send(b".")
        threading.Thread(target=answer_slowly, daemon=True).start()
        found = self.traced(requests, "thread", port)
        self.assertIn(own("fetch")[0],
                      [frame for stack in self.stacks(found, "upstream") for frame in stack])
        self.assertIn(("upstream", f"127.0.0.1:{port}"),
                      [(piece["holder"]["cause"], piece["holder"]["culprit"])
                       for evidence in found for piece in evidence if piece["holder"]])
