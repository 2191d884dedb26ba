"""The Windows build, under Wine, against the Linux one. Run it with './dev windows test'."""

import os
import pty
import select
import signal
import socket
import subprocess
import sys
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/e2e"))
from harness import LOOPBACK, MS, Case, sides  # noqa: E402

BIN = ROOT / "build/windows/bin"
WINDOWS = {"prefix": ["wine"], "binary": str(BIN / "whylate.exe")}
LINUX = {}
OLD_RECORDING = ROOT / "tests/data/ping-v1.wlat"


def setUpModule():
    if "WINEPREFIX" not in os.environ:
        raise unittest.SkipTest("set WINEPREFIX, so that your own Wine is left alone")
    os.environ.update(WINEDEBUG="-all", LC_ALL="C.UTF-8",
                      WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe=")
    Path(os.environ["WINEPREFIX"]).mkdir(parents=True, exist_ok=True)
    # Wine's own processes start here, so that they inherit no test's pipes.
    subprocess.run(["wineserver", "--persistent=10"], stdin=subprocess.DEVNULL, check=False)
    subprocess.run(["wineboot"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                   stderr=subprocess.DEVNULL, check=True)


class Peers(Case):
    def check_pair(self, client, server, *arguments, bind=LOOPBACK, serving=()):
        target = self.serve(*serving, bind=bind, **server).target
        summary, messages = self.record(target, "-n", 200, *arguments, **client)
        self.assertEqual(summary["messages"], 200)
        self.assertIn("Windows" if server else "Linux", summary["facts"]["peer.kernel"])
        self.assertEqual("peer.stamps" in summary["facts"], server is WINDOWS)
        self.assertGreater(sum("peer" in sides(message) for message in messages), 180)

    def test_both_ways(self):
        for client, server in (WINDOWS, LINUX), (LINUX, WINDOWS), (WINDOWS, WINDOWS):
            for transport in [], ["--udp"]:
                with self.subTest(client=client, server=server, transport=transport):
                    self.check_pair(client, server, *transport)

    def test_other_loads(self):
        for arguments in (["-b", "200KiB"], ["--connections", 80, "--threads", 2],
                          ["--rate", 1000, "--udp"], ["--depth", 8], ["--wait", "spin"]):
            with self.subTest(arguments):
                self.check_pair(WINDOWS, WINDOWS, *arguments, serving=["--threads", 2])

    def test_ipv6(self):
        for transport in [], ["--udp"]:
            self.check_pair(WINDOWS, WINDOWS, *transport, bind="::1")

    def test_its_own_peer(self):
        summary = self.ping("-n", 200, "--cpu", min(os.sched_getaffinity(0)), **WINDOWS)
        self.assertEqual(summary["messages"], 200)

    def test_a_stalled_linux_server_is_named(self):
        server = self.serve()
        ping = self.start_ping(server.target, **WINDOWS)
        server.send(signal.SIGSTOP)
        time.sleep(0.3)
        server.send(signal.SIGCONT)
        self.await_progress(ping)
        ping.stop()
        slowest = max(self.export(ping.recording), key=lambda message: message["total_ns"])
        self.assertGreater(slowest["total_ns"], 250 * MS)
        self.assertEqual(max(slowest["stages"], key=lambda stage: stage["ns"])["side"], "peer")

    def test_ctrl_c_ends_both_cleanly(self):
        server = self.serve(**WINDOWS)
        ping = self.start_ping(server.target, **WINDOWS).stop()
        self.assertTrue(self.report(ping.recording)["complete"])
        server.stop()

    def test_the_longest_idle_client_makes_room(self):
        server = self.serve("--max-clients", 2, **WINDOWS)
        for _ in range(4):
            client = socket.create_connection((LOOPBACK, server.port), timeout=10)
            self.addCleanup(client.close)
            client.sendall(b"x")
            self.assertEqual(client.recv(1), b"x")

    def test_failures_name_their_cause(self):
        server = self.serve(**WINDOWS)
        taken = self.whylate("serve", "--bind", LOOPBACK, "-p", server.port, code=1, **WINDOWS)
        self.assertIn("already in use", taken.err)
        server.stop()
        self.assertIn("Connection refused",
                      self.whylate("ping", server.target, code=1, **WINDOWS).err)
        # Wine 8 does not pass on the refusal of a datagram.
        lost = self.whylate("ping", server.target, "--udp", "--timeout", "200ms", code=1, **WINDOWS)
        self.assertRegex(lost.err, "Connection refused|no reply")

    def test_what_needs_linux_says_so(self):
        for arguments in (["trace"], ["doctor"], ["ping", "--stamps", "trace"],
                          ["ping", "--hw-stamps"]):
            self.assertRegex(self.whylate(*arguments, code=1, **WINDOWS).err, "needs? Linux")


class Recordings(Case):
    def output(self, system, *arguments, **options):
        with open(self.path(), "w+b") as out:
            self.whylate(*arguments, stdout=out, **system, **options)
            out.seek(0)
            return out.read()

    def test_both_systems_print_the_same_bytes(self):
        made = [self.path(), self.directory / "größe 遅延.wlat"]
        for system, path in zip((LINUX, WINDOWS), made):
            self.ping("-d", "500ms", "-o", path, **system)
        for path in *made, OLD_RECORDING:
            for arguments in (["report"], ["report", "--json"], ["report", "--html", "-"],
                              ["export"], ["export", "--format", "csv"],
                              ["export", "--format", "perfetto"], ["export", "--format", "hlog"],
                              ["diff", made[0]]):
                with self.subTest(path=path.name, arguments=arguments):
                    self.assertEqual(self.output(WINDOWS, *arguments, path).splitlines(True),
                                     self.output(LINUX, *arguments, path).splitlines(True))

    def test_from_a_pipe(self):
        with subprocess.Popen(["cat", OLD_RECORDING], stdout=subprocess.PIPE) as cat:
            piped = self.report("-", stdin=cat.stdout, **WINDOWS)
        self.assertEqual(piped["messages"], self.report(OLD_RECORDING)["messages"])

    def test_ctrl_c_ends_the_wait_for_a_silent_pipe(self):
        reading, writing = os.pipe()
        with open(reading, "rb") as ours, open(writing, "wb") as feed:
            report = self.start("report", "-", stdin=ours, **WINDOWS)
            feed.write(OLD_RECORDING.read_bytes())
            feed.flush()
            while select.select([ours], [], [], 0)[0]:
                time.sleep(0.01)
            self.assertIn("stopped before the end", report.stop().err)

    def test_only_a_recording_is_overwritten(self):
        recording, other = self.path(), self.path()
        for count in 300, 100:
            self.ping("-n", count, "-o", recording, **WINDOWS)
        self.assertEqual(self.report(recording)["messages"], 100)
        other.write_text("notes")
        self.whylate("ping", "-n", 1, "-o", other, code=1, **WINDOWS)
        self.assertEqual(other.read_text(), "notes")


class Console(Case):
    def shown(self, env):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        process = self.start("report", OLD_RECORDING, env=env, stdin=theirs, stdout=theirs,
                             stderr=theirs, start_new_session=True, **WINDOWS)
        os.close(theirs)
        text = b""
        try:
            while chunk := os.read(ours, 65536):
                text += chunk
        except OSError:
            pass  # every other end has closed
        process.finish()
        self.assertIn(b"p99", text)
        return text

    def test_colour_unless_refused(self):
        # Wine's console draws escapes as text, so only their parameters come through unchanged.
        self.assertRegex(self.shown({}), rb"\[(1|2|3\d)m")
        self.assertNotRegex(self.shown({"NO_COLOR": "1"}), rb"\[(1|2|3\d)m")


class Library(Case):
    def test_spans_are_recorded_up_to_the_exit(self):
        for form in "whylate", "static":
            with self.subTest(form):
                recording = self.path()
                program = self.whylate(prefix=["wine"], binary=str(BIN / f"spans_{form}.exe"),
                                       env={"WHYLATE_OUTPUT": str(recording)})
                self.assertEqual(program.out.strip(), "4000")
                self.assertTrue(self.report(recording)["complete"])
                spans = self.export(recording)
                self.assertEqual(len(spans), 4001)
                self.assertGreater(spans[-1]["total_ns"], 25 * MS)


if __name__ == "__main__":
    unittest.main()
