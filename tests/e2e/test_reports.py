"""Filters, --explain, --tail, and the exports that other people's tools read."""

import csv
import json
import os
import subprocess
import urllib.parse
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from harness import MS
from mixture import NAME, MixtureCase

HDR_JAR = "/usr/share/java/hdrhistogram.jar"
OLD_RECORDING = Path(__file__).resolve().parents[1] / "data/ping-v1.wlat"


def cause(message):
    return message["verdict"] and message["verdict"]["cause"]


class Reports(MixtureCase):
    def setUp(self):
        super().setUp()
        self.recording = self.mixture()

    @cached_property
    def messages(self):
        return self.export(self.recording)

    def between(self, from_ms, to_ms):
        zero = self.messages[0]["start_ns"]
        return lambda m: (m["start_ns"] + m["total_ns"] >= zero + from_ms * MS
                          and m["start_ns"] < zero + to_ms * MS)

    def test_filters_pick_messages_and_change_nothing_in_them(self):
        cases = [
            (["--from", "1s", "--to", "1100ms"], self.between(1000, 1100)),
            (["--from", "2026-03-01T15:05:00.5+01:00", "--to", "@1772373900.6"],
             self.between(500, 600)),
            (["--at", "14:05:00.25Z"], self.between(250, 260)),
            (["--flow", "41003"], lambda m: m["remote"].endswith(":41003")),
            (["--flow", "10.0.1.2,10.0.0.1:5432"], lambda m: m["remote"] == "10.0.1.2:41007"),
            (["--flow", ":41000", "--flow", "41006"], lambda m: m["remote"][-1] in "06"),
            (["--pid", "200"], lambda m: m["pid"] == 200),
            (["--service", NAME, "--kind", "served", "--cause", "irq,preempted"],
             lambda m: m["pid"] == 100 and cause(m) in ("irq", "preempted")),
        ]
        for options, wanted in cases:
            with self.subTest(options=options):
                expected = list(filter(wanted, self.messages))
                self.assertTrue(expected)
                self.assertEqual(self.export(self.recording, *options), expected)
                summary = self.report(self.recording, *options)
                verdicts = [m["verdict"] for m in expected if m["verdict"]]
                self.assertEqual(
                    [summary["messages"], summary["spikes"], summary["episodes"]],
                    [len(expected), len(verdicts), len({v["episode"] for v in verdicts})])
                self.assertEqual(summary["facts"]["only"], " ".join(options))

    def test_a_time_with_no_zone_is_local(self):
        for time in "2026-03-01 09:05:00,25", "09:05:00.25":
            summary = self.report(self.recording, "--at", time, env={"TZ": "EST5"})
            self.assertEqual(summary["messages"], sum(map(self.between(250, 260), self.messages)))

    def test_a_shift_keeps_its_time_and_its_service(self):
        recording = self.mixture(16000)
        line, = [line for line in self.whylate("report", recording).out.splitlines()
                 if " the median" in line]
        self.assertIn(line, self.whylate("report", recording, "--from", "1s").out)
        self.assertEqual(self.report(recording, "--to", "1s")["shifts"], [])
        self.assertEqual(self.report(recording, "--pid", 200)["shifts"], [])

    def test_a_filter_that_leaves_nothing_says_where_to_look(self):
        report = self.whylate("report", self.recording, "--at", "2026-03-02T14:05:00Z")
        self.assertIn("No messages match", report.out)
        self.assertIn("begin at 2026-03-01T14:05:00", report.err)
        nothing = self.whylate("export", self.recording, "--pid", 9, "--format", "perfetto")
        self.assertEqual(nothing.summary["traceEvents"], [])

    def test_wrong_usage(self):
        for command, *options, words in [
            ("report", "--from", "yesterday", "is not a time"),
            ("report", "--from", "2s", "--to", "1s", "later than"),
            ("report", "--at", "1s", "--to", "2s", "either"),
            ("report", "--flow", "10.0.0.1:99999", "is not a flow"),
            ("report", "--flow", "[::1]80", "is not a flow"),
            ("report", "--pid", "redis", "is not a process id"),
            ("report", "--cause", "irqs", "softirq"),
            ("report", "--tail", "0.2", "like 0.2%"),
            ("report", "--explain", "0", "from 1"),
            ("report", "--explain", "1", "--each", "one message"),
            ("export", "--interval", "1s", "--format hlog"),
        ]:
            self.assertIn(words, self.whylate(command, self.recording, *options, code=2).err)

    def test_explain(self):
        worst = max((m for m in self.messages if m["verdict"]),
                    key=lambda m: m["verdict"]["excess_ns"])
        self.assertEqual(self.report(self.recording, "--explain", "worst"), worst)
        self.assertEqual(self.report(self.recording, "--explain", "#7"), self.messages[6])
        lines = self.whylate("report", self.recording, "--explain", worst["number"]).out.split("\n")
        self.assertRegex(lines[0], f"^✗ #{worst['number']} took .* on this host: preempted by")
        self.assertEqual([line.split()[2] for line in lines if line.startswith("  this host")],
                         [stage["name"] for stage in worst["stages"]])
        # The evidence lies under the stage that it delayed.
        stage, evidence = [line for line in lines if "█████" in line or "▒" in line]
        self.assertIn("rx_wakeup", stage)
        self.assertAlmostEqual(stage.index("█"), evidence.index("▒"), delta=1)
        self.assertAlmostEqual(len(stage), len(evidence), delta=1)
        self.assertIn("was no spike", self.whylate("report", self.recording, "--explain", 1).out)
        self.assertIn("has 4,000",
                      self.whylate("report", self.recording, "--explain", 4001, code=1).err)

    def test_tail_has_the_means_of_the_slowest(self):
        summary = self.report(self.recording, "--tail", "1%")
        self.assertEqual(summary["messages"], len(self.messages))
        tail = summary["tail"][0]
        slowest = sorted((m for m in self.messages if m["service"] == NAME),
                         key=lambda m: m["total_ns"])[-30:]
        self.assertEqual((tail["name"], tail["percent"], tail["messages"]), (NAME, 1, 30))
        for i, stage in enumerate(tail["stages"]):
            exact = sum(m["stages"][i]["ns"] for m in slowest) / 30
            self.assertAlmostEqual(stage["ns"], exact, delta=tail["total_ns"] / 100)
        self.assertIn("slowest 1% (30 requests served)",
                      self.whylate("report", self.recording, "--tail", "1%").out)

    def test_names_stay_text_in_csv(self):
        text = self.whylate("export", self.recording, "--format", "csv", "--to", "1us").out
        self.assertEqual([(row["service"], row["operation"], row["status"])
                          for row in csv.DictReader(text.splitlines())], [("'" + NAME,) * 3])

    def test_perfetto_slices_are_exact_and_never_overlap(self):
        trace = json.loads(self.whylate("export", self.recording, "--format", "perfetto").out)
        tracks, slices = defaultdict(list), defaultdict(list)
        for event in trace["traceEvents"]:
            if event["ph"] == "X":
                start, length = round(event["ts"] * 1000), round(event["dur"] * 1000)
                tracks[event["pid"], event["tid"]].append((start, start + length))
                slices[event["cat"]].append((start, length))
        self.assertEqual(slices["message"], [(m["start_ns"], m["total_ns"]) for m in self.messages])
        self.assertEqual([length for _, length in slices["stage"]],
                         [stage["ns"] for m in self.messages for stage in m["stages"]])
        self.assertEqual(slices["evidence"],
                         [(e["start_ns"], e["ns"]) for m in self.messages for e in m["evidence"]])
        self.assertGreater(len(tracks), 6, "no messages were in flight together")
        for track in tracks.values():
            self.assertTrue(all(a[1] <= b[0] for a, b in zip(track, track[1:])))

    def test_hlog_is_read_by_hdrhistogram(self):
        self.need("java")
        if not os.path.exists(HDR_JAR):
            self.skipTest("libhdrhistogram-java is not installed")
        log, read = self.path(".hlog"), self.path(".csv")
        log.write_text(self.whylate("export", self.recording, "--format", "hlog", "--by-service",
                                    "--interval", "50ms").out)
        tag = log.read_text().split("Tag=")[1].split(",")[0]
        self.assertEqual(urllib.parse.unquote(tag), f"served/{NAME}")
        subprocess.run(["java", "-Duser.language=en", "-cp", HDR_JAR,
                        "org.HdrHistogram.HistogramLogProcessor", "-csv", "-outputValueUnitRatio",
                        "1", "-tag", tag, "-i", log, "-o", read], check=True)
        rows = [row for row in csv.reader(read.read_text().splitlines()) if row[0][0].isdigit()]

        intervals = defaultdict(list)
        for m in self.messages:
            if m["service"] == NAME:
                intervals[(m["start_ns"] - self.messages[0]["start_ns"]) // (50 * MS)].append(
                    m["total_ns"])
        self.assertEqual(len(rows), len(intervals))
        for row, (index, times) in zip(rows, intervals.items()):
            end, count, median, _, most = map(float, row[:5])
            self.assertAlmostEqual(end, (index + 1) * 0.05, delta=0.0011)  # it truncates
            self.assertEqual(count, len(times))
            self.assertAlmostEqual(median / sorted(times)[(len(times) - 1) // 2], 1, delta=0.001)
            self.assertAlmostEqual(most / max(times), 1, delta=0.001)

    def test_empty_cut_and_unrelated_inputs(self):
        page, bad = self.path(".html"), self.path()
        uses = [("report", "--html", page), ("report", "--explain", 1),
                ("export", "--format", "perfetto"), ("export", "--format", "hlog")]
        for content, words in (b"", "empty"), (b"<html>" * 100, "not a whylate recording"):
            bad.write_bytes(content)
            for use in uses:
                refused = self.whylate(*use, bad, code=1)
                self.assertIn(words, refused.err)
                self.assertEqual((refused.out, page.exists()), ("", False))
        bad.write_bytes(self.recording.read_bytes()[:-100])
        for use in uses:
            self.assertIn("warning", self.whylate(*use, bad).err)
        self.assertIn('"complete":false', page.read_text())

    def test_where_the_page_goes(self):
        before = self.recording.read_bytes()
        self.assertIn("overwrite",
                      self.whylate("report", "--html", self.recording, OLD_RECORDING, code=2).err)
        self.assertEqual(self.recording.read_bytes(), before)
        self.assertIn("No space",
                      self.whylate("report", OLD_RECORDING, "--html", "/dev/full", code=1).err)
        page = self.whylate("report", OLD_RECORDING, "--html", "-").out
        self.assertTrue(page.startswith("<!doctype html>") and page.endswith("</html>\n"))
