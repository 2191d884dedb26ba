"""The stacks of overdue work, and where the names of a stripped program come from."""

import http.server
import lzma
import re
import shutil
import subprocess
from pathlib import Path

from harness import LOOPBACK
from machine import KERNEL
from tracing import TraceCase, read

PATH = ["scan_table", *["descend"] * 40, "handle"]


def stacks(messages, cause):
    return [piece["stack"] for message in messages for piece in message["evidence"]
            if piece["cause"] == cause and piece["stack"]]


class Stacks(TraceCase):
    def setUp(self):
        super().setUp()
        self.need("cc", "objcopy", "readelf")
        if KERNEL < (5, 15):
            self.skipTest("stacks without frame pointers need Linux 5.15")
        self.folder = self.path("")
        self.folder.mkdir()
        self.program, self.debug = self.folder / "db-check", self.folder / "db.debug"
        self.environment = {"DEBUGINFOD_URLS": "", "DEBUGINFOD_CACHE_PATH": f"{self.folder}/cache"}

    def build(self, *flags):
        subprocess.run(["cc", "-O1", "-pthread", *flags, "-o", self.program,
                        Path(__file__).with_name("overdue.c")], check=True)

    def strip(self, *arguments):
        """Moves the symbols to `debug`, and returns the build id."""
        subprocess.run(["objcopy", "--only-keep-debug", self.program, self.debug], check=True)
        subprocess.run(["objcopy", "--strip-all", *arguments, self.program], check=True)
        notes = subprocess.check_output(["readelf", "-n", self.program], text=True)
        return "".join(re.findall(r"Build ID: (\w+)", notes))

    def traced(self, *arguments, tenths=200, rounds=5, program=None, cause="app_work"):
        """The stacks of requests that each take so many tenths of a millisecond."""
        client, end = self.connect()
        end.setblocking(True)
        server = self.spawn(program or self.program, *arguments, stdin=end)
        end.close()
        trace = self.trace("--pid", server.pid, "--spike", f"{tenths * 80}us", env=self.environment)
        for request in ([0] * 20 + [tenths]) * rounds:
            client.send(bytes([request]))
            read(client, 1)
        # So most are named only once it has gone.
        client.close()
        server.wait()
        return stacks(self.messages(trace.finish()), cause)

    def test_a_deep_stack_is_whole(self):
        self.build()
        self.assertIn([*PATH, "main"], self.traced())

    def test_work_much_shorter_than_a_tick_is_named_once_it_recurs(self):
        self.build()
        found = self.traced(tenths=3, rounds=100)
        self.assertGreater(sum("scan_table" in stack for stack in found), 25)

    def test_a_pool_s_worker(self):
        self.build()
        self.assertIn([*PATH, "work"], self.traced("pool"))

    def test_a_sleep_between_requests(self):
        self.build()
        self.assertEqual(self.traced("rest", cause="app_sleep")[0][-2:], ["usleep", "main"])

    def test_a_process_that_ends_before_it_is_seen(self):
        self.build()
        found = self.traced("fork", tenths=50, rounds=20)
        self.assertIn([*PATH, "main"], found)

    def test_a_stripped_program_has_the_name_that_it_was_started_by(self):
        self.build()
        self.strip()
        (link := self.folder / "db-server").symlink_to(self.program)
        found = self.traced(program=link)
        self.assertEqual({stack[-1].split("+0x")[0] for stack in found}, {"db-server"})

    def test_a_debug_link_is_followed_unless_its_file_is_of_another_build(self):
        for flag in "-Wl,--build-id", "-Wl,--build-id=none":
            self.build(flag)
            self.strip(f"--add-gnu-debuglink={self.debug}")
            self.assertIn([*PATH, "main"], self.traced())
            self.program.rename(kept := self.folder / "kept")
            self.build(flag, "-Dscan_table=stale", "-O0")
            self.strip()
            self.assertRegex(self.traced(program=kept)[-1][-1], r"^kept\+0x")

    def test_mini_debug_info_is_read_unless_it_is_cut_short(self):
        for cut in None, -100:
            self.build()
            self.strip()
            self.debug.write_bytes(lzma.compress(self.debug.read_bytes())[:cut])
            subprocess.run(["objcopy", f"--add-section=.gnu_debugdata={self.debug}", self.program],
                           check=True)
            self.assertEqual([*PATH, "main"] in self.traced(), not cut)

    def test_debuginfod_is_asked_only_if_it_is_named_and_its_cache_always(self):
        if not shutil.which("ldconfig") or b"libdebuginfod.so.1" not in subprocess.check_output(
                ["ldconfig", "-p"]):
            self.skipTest("needs libdebuginfod1")
        self.build("-Wl,--build-id")
        wanted, debug = f"/buildid/{self.strip()}/debuginfo", self.debug.read_bytes()

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200 if self.path == wanted else 404)
                self.end_headers()
                self.wfile.write(debug if self.path == wanted else b"")

            def log_message(self, *_):
                pass

        self.assertNotIn([*PATH, "main"], self.traced())
        with http.server.HTTPServer((LOOPBACK, 0), Handler) as server:
            self.in_thread(server.serve_forever, 0.01)
            self.environment.update(DEBUGINFOD_URLS=f"http://{LOOPBACK}:{server.server_port}",
                                    no_proxy=LOOPBACK)
            found = self.traced(rounds=50)
            server.shutdown()
        self.assertIn([*PATH, "main"], found)
        self.environment["DEBUGINFOD_URLS"] = ""
        self.assertIn([*PATH, "main"], self.traced())
