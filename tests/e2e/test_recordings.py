"""Recordings, report, export and --fail-if."""

import csv
import datetime
import math
import random
import signal
import subprocess
import time

from harness import MS, Case


class Recorded(Case):
    def setUp(self):
        super().setUp()
        self.recording = self.path()
        self.summary = self.ping("-n", 3000, "-b", 64, "--spike", "p99", "-o", self.recording)


class Reports(Recorded):
    def test_report_equals_the_live_summary(self):
        self.assertEqual(self.report(self.recording), self.summary)
        with open(self.recording, "rb") as file:
            self.assertEqual(self.report("-", stdin=file), self.summary)
        live = self.whylate("ping", "-n", 3000, "--each", "-o", self.recording)
        self.assertEqual(self.whylate("report", self.recording, "--each").out, live.out)

    def test_summary_has_the_contract_and_agrees_with_the_messages(self):
        summary, messages = self.summary, self.export(self.recording)
        self.assertLessEqual({"episodes", "lost", "dropped_events", "services", "shifts",
                              "warnings"}, set(summary))
        self.assertEqual((summary["schema"], summary["complete"]), (1, True))
        totals = sorted(message["total_ns"] for message in messages)
        times = summary["total_ns"]
        self.assertEqual((times["min"], times["max"]), (totals[0], totals[-1]))
        self.assertAlmostEqual(times["mean"], sum(totals) / 3000, delta=1)
        for name, rank in (("p50", 1500), ("p90", 2700), ("p99", 2970), ("p999", 2997)):
            self.assertTrue(math.isclose(times[name], totals[rank - 1], rel_tol=0.001), name)
        spikes = [message for message in messages if message["verdict"]]
        self.assertEqual(summary["spikes"], len(spikes))
        self.assertEqual(sum(cause["spikes"] for cause in summary["causes"]), len(spikes))
        self.assertEqual(self.export(self.recording, "--spikes"), spikes)

    def test_another_rule(self):
        self.assertEqual(self.report(self.recording)["rule"], "p99")
        totals = sorted(message["total_ns"] for message in self.export(self.recording))
        for limit in (totals[2900], totals[-1]):
            self.assertEqual(self.report(self.recording, "--spike", f"{limit}ns")["spikes"],
                             sum(total > limit for total in totals))

    def test_several_files(self):
        self.assertEqual(self.report(self.recording, self.recording)["messages"], 6000)
        self.assertIn("and 1 more recording\n",
                      self.whylate("report", self.recording, self.recording).out)

    def test_a_missing_file_leaves_the_summary_incomplete(self):
        summary = self.report(self.recording, self.path(), code=1)
        self.assertEqual((summary["messages"], summary["complete"]), (3000, False))

    def test_a_recording_cannot_share_standard_output(self):
        self.assertIn("of its own", self.whylate("ping", "-o", "/dev/stdout", code=2).err)
        self.whylate("ping", "-n", 10, "-o", "/dev/null", stdout=subprocess.DEVNULL)

    def test_jsonl_and_csv_agree(self):
        messages = self.export(self.recording, "--format", "jsonl")
        text = self.whylate("export", self.recording, "--format", "csv").out
        rows = list(csv.DictReader(text.splitlines()))
        self.assertEqual(len(rows), len(messages))
        for row, message in zip(rows, messages):
            for key in ("kind", "time", "start_ns", "total_ns", "pid", "tid", "local", "remote",
                        "bytes", "reply_bytes", "link", "outcome"):
                self.assertEqual(row[key], str(message[key]))
            for key in ("side", "stage", "cause", "excess_ns", "explained_ns"):
                self.assertEqual(row[key], str((message["verdict"] or {}).get(key, "")))
        wall_time = datetime.datetime.fromisoformat(messages[0]["time"])
        self.assertAlmostEqual(wall_time.timestamp(), time.time(), delta=120)

    def test_fail_if(self):
        slowest = self.summary["total_ns"]["max"]
        for limit, code in ((f"max>{slowest}ns", 0), (f"max>={slowest}ns", 3), ("p99>1ns", 3),
                            ("lost>0", 0), ("lost>0, messages<3001", 3), ("spikes>100%", 0)):
            self.whylate("report", self.recording, "--fail-if", limit, code=code)
        ping = self.whylate("ping", "-n", 10, "--json", "--fail-if", "p50>1ns", code=3)
        self.assertEqual(ping.summary["messages"], 10)
        self.assertIn("p50>1ns", ping.err)


class Damage(Recorded):
    def assert_intact_part(self, data, whole, least):
        damaged = self.path()
        damaged.write_bytes(data)
        report = self.whylate("report", damaged, "--json")
        self.assertFalse(report.summary["complete"])
        self.assertIn("warning", report.err)
        kept = [(m["start_ns"], m["total_ns"]) for m in self.export(damaged)]
        self.assertGreaterEqual(len(kept), least)
        self.assertLessEqual(set(kept), whole)

    def test_cut_or_damaged(self):
        whole = {(m["start_ns"], m["total_ns"]) for m in self.export(self.recording)}
        data, chance = self.recording.read_bytes(), random.Random(3)
        self.assert_intact_part(data[:-1], whole, 1000)
        self.assert_intact_part(data[:len(data) // 2], whole, 500)
        for _ in range(3):
            at = chance.randrange(len(data))
            flipped = data[:at] + bytes([data[at] ^ 16]) + data[at + 1:]
            self.assert_intact_part(flipped, whole, 500)

    def test_nothing_intact(self):
        for data, complaint in ((b"", "empty"), (b"notes\n" * 99, "not a whylate recording"),
                                (self.recording.read_bytes()[:30], "no part is intact")):
            self.recording.write_bytes(data)
            for command in ("report", "export"):
                result = self.whylate(command, self.recording, code=1)
                self.assertIn(complaint, result.err)
                self.assertEqual(result.out, "")
        self.assertIn("No such file", self.whylate("report", self.path(), code=1).err)
        self.assertIn("directory", self.whylate("report", self.directory, code=1).err)


class Writing(Case):
    def test_only_a_recording_is_overwritten(self):
        notes = self.path()
        notes.write_text("a day's work")
        self.assertIn("not a recording", self.whylate("ping", "-o", notes, code=1).err)
        self.assertEqual(notes.read_text(), "a day's work")
        self.whylate("ping", "-o", self.directory, code=1)
        self.whylate("ping", "-o", self.path() / "missing.wlat", code=1)
        recording = self.path()
        for count in (500, 20):
            self.ping("-n", count, "-o", recording)
            self.assertEqual(self.report(recording)["messages"], count)

    def test_kill_9_loses_at_most_the_last_second(self):
        pings = [self.start_ping("--rate", rate) for rate in (10, 2000)]
        time.sleep(1)
        for ping in pings:
            killed_ns = time.monotonic_ns()
            ping.kill()
            self.assertFalse(self.report(ping.recording)["complete"])
            self.assertGreater(self.export(ping.recording)[-1]["start_ns"], killed_ns - 1000 * MS)

    def test_full_disk_keeps_the_summary(self):
        ping = self.whylate("ping", "-n", 1000, "--json", "-o", "/dev/full", code=1)
        self.assertIn("No space left", ping.err)
        self.assertEqual(ping.summary["messages"], 1000)

    def test_disk_that_fills_keeps_the_start(self):
        recording = self.path()
        ping = self.start("ping", "-n", 10000, "--json", "-o", recording, stdout=subprocess.PIPE,
                          prefix=("sh", "-c", 'ulimit -f 40 && exec "$@"', "sh"))
        with ping.popen.stdout as pipe:
            self.assertIn(b'"messages":10000,', pipe.read())
        self.assertIn("cannot write", ping.finish(1).err)
        summary = self.report(recording)
        self.assertFalse(summary["complete"])
        self.assertIn(summary["messages"], range(1, 10000))

    def test_signals_give_a_summary_and_a_whole_file(self):
        for number, arguments in ((signal.SIGINT, ()), (signal.SIGTERM, ("--wait", "spin")),
                                  (signal.SIGINT, ("--udp", "--rate", 100, "--threads", 2))):
            ping = self.start_ping(*arguments).stop(number)
            self.assertGreater(ping.summary["messages"], 0)
            self.assertEqual((ping.summary["complete"], ping.summary["lost"]), (True, 0))
            self.assertEqual(self.report(ping.recording), ping.summary)
