"""Commands that take two recordings: diff, and report of a client's trace with its server's."""

import socket
import subprocess
import sys

from harness import MS, PATIENCE, Case, sides
from tracing import TraceCase, call, name_of

# A request that starts with 1 is slept on.
SLEEPY = """
import os, time
os.set_blocking(0, True)
while data := os.read(0, 4096):
    if data[0]:
        time.sleep(0.1)
    os.write(0, data)
"""

# Makes a call for each byte that it is told, and says when it has.
CALLER = """
import os, sys
while order := os.read(0, 1):
    os.write(int(sys.argv[1]), order)
    os.write(1, os.read(int(sys.argv[1]), 1))
"""


class Diff(Case):
    def recorded(self, *arguments):
        recording = self.path()
        self.ping("-n", 2000, "-o", recording, *arguments)
        return recording

    def test_a_run_equals_itself_even_through_a_pipe(self):
        recording = self.recorded()
        with subprocess.Popen(["cat", recording], stdout=subprocess.PIPE) as cat:
            diff = self.whylate("diff", recording, "-", "--json", "--fail-if", "changed,p95>0",
                                stdin=cat.stdout).summary
        self.assertEqual((diff["changed"], diff["changes"], diff["complete"]), (False, [], True))
        self.assertEqual([each for each in diff["warnings"] if "differ" in each], [])
        totals = {each["statistic"]: each for each in diff["unchanged"] if each["of"] == "total"}
        self.assertEqual(list(totals), ["p50", "p90", "p95", "p99", "p99.9", "mean"])
        self.assertEqual(totals["p50"]["a"], self.report(recording)["total_ns"]["p50"])
        self.assertEqual(totals["p99.9"]["result"], "too_few")
        self.assertIn("No clear change.", self.whylate("diff", recording, recording).out)
        self.assertIn("too few messages", self.whylate(
            "diff", recording, recording, "--fail-if", "p99.9>5%", code=1).err)

    def test_a_slower_run_crosses_a_limit_and_its_setting_is_named(self):
        small, large = self.recorded(), self.recorded("-b", "1MiB", "-n", 100)
        diff = self.whylate("diff", small, large, "--fail-if", "p50>10%", code=3)
        self.assertRegex(diff.out, r"total p50 .* higher\n")
        self.assertIn("warning: the settings differ: bytes is 1 in A and 1048576 in B", diff.err)
        self.assertNotIn("hosts differ", diff.err)
        self.assertIn("limit crossed: p50>10%: total p50 went from", diff.err)
        self.whylate("diff", large, small, "--fail-if", "p50>10%")

    def test_bad_input(self):
        whole, cut, empty = self.recorded(), self.path(), self.path()
        cut.write_bytes(whole.read_bytes()[:whole.stat().st_size // 2])
        empty.touch()
        diff = self.whylate("diff", whole, cut, "--json")
        self.assertFalse(diff.summary["complete"])
        self.assertIn(f"{cut} is cut short", diff.err)
        for other, said in ((empty, "empty, not a recording"), (self.path(), "cannot open"),
                            (self.directory, "cannot read"), (__file__, "not a whylate recording")):
            diff = self.whylate("diff", whole, other, code=1)
            self.assertEqual(diff.out, "")
            self.assertIn(said, diff.err)
        for words in ([whole], [whole] * 3, ["-", "-"], [whole, whole, "--fail-if", "max>1us"]):
            self.whylate("diff", *words, code=2)


class Join(TraceCase):
    def test_a_clients_trace_joins_its_servers_through_nat(self):
        listener, front = self.listen(), self.bound().getsockname()
        self.firewall(f"tcp dport {front[1]} dnat ip to {name_of(listener.getsockname())}",
                      "output")
        with socket.create_connection(front) as end, listener.accept()[0] as other_end:
            server = self.spawn(sys.executable, "-S", "-c", SLEEPY, stdin=other_end)
            client = self.spawn(sys.executable, "-S", "-c", CALLER, end.fileno(),
                                pass_fds=[end.fileno()], stdin=subprocess.PIPE,
                                stdout=subprocess.PIPE)
        near = self.trace("--pid", client.pid)
        client.stdin.write(bytes(50))
        client.stdin.flush()
        client.stdout.read(50)
        far = self.trace("--pid", server.pid)
        client.communicate(bytes(149) + b"\1" + bytes(100), PATIENCE)
        self.messages(far)
        self.messages(near)
        near, far = near.recording, far.recording

        summary = self.report(near, far)
        self.assertEqual(summary, self.report(far, near))
        self.assertEqual((summary["messages"], summary["join"]["matched"]), (300, 250))
        self.assertAlmostEqual(summary["join"]["unmatched_share"], 1 / 6, 5)
        self.assertEqual(summary["facts"]["peer.name"], summary["facts"]["host.name"])
        self.assertIn("50 of 300 calls (17%) found no match",
                      " ".join(self.whylate("report", near, far).out.split()))
        messages = self.export(near, far)
        self.assertEqual(sides(messages[0]), {"local", "remote"})
        slow = messages[199]
        self.assertEqual(sides(slow), {"local", "network", "peer"})
        self.assertGreater(slow["total_ns"], 100 * MS)
        self.assertEqual((slow["verdict"]["side"], slow["verdict"]["cause"]), ("peer", "app_sleep"))
        self.check_what_does_not_join(near, far)

    def check_what_does_not_join(self, near, far):
        pooled = self.report(near, near)
        self.assertEqual((pooled["messages"], pooled["join"]), (600, None))

        cut, ping = self.path(), self.path()
        cut.write_bytes(far.read_bytes()[:-1])
        self.assertFalse(self.report(near, cut)["complete"])
        self.ping("-n", 100, "-o", ping)
        unrelated = self.whylate("report", "--json", ping, far)
        self.assertEqual((unrelated.summary["messages"], unrelated.summary["join"]), (350, None))
        self.assertIn("share no TCP request", unrelated.err)
        self.assertIn("unrelated", self.whylate("diff", ping, far, code=1).err)

    def test_traces_that_saw_both_ends_are_pooled(self):
        trace = self.trace()
        call(self.echo_process()[1], 20)
        self.messages(trace)
        pooled = self.whylate("report", "--json", trace.recording, trace.recording)
        self.assertEqual((pooled.summary["messages"], pooled.summary["join"]), (80, None))
        self.assertNotIn("pooled", pooled.err)
