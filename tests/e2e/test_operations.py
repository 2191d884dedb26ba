"""Operations, from a made-up capture of Redis through each command that shows or picks them."""

import csv
import json
import random

from captures import Conversation, pcap
from harness import Case

# Microseconds, and the reply.
COMMANDS = {"GET": (100, b"$1\r\nv\r\n"), "SORT": (3000, b"*0\r\n"), "KEYS": (40_000, b"*0\r\n"),
            "INCR": (100, b"-WRONGTYPE not a number\r\n"), "BRPOP": (900_000, b"*-1\r\n")}
MIX = ["GET"] * 700 + ["SORT"] * 280 + ["INCR"] * 14 + ["KEYS"] * 3 + ["BRPOP"] * 3


def capture(sort_factor=1):
    chance = random.Random(1)
    talk = Conversation(server_port=6379).open()
    # The rare ones come once there is a baseline.
    for name in chance.sample(MIX[:980], 980) + chance.sample(MIX * 3, 3000):
        words = [name, "key", *(["0"] if name == "BRPOP" else [])]
        request = f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
        usual, reply = COMMANDS[name]
        usual *= sort_factor if name == "SORT" else 1
        talk.send(0, 50, request.encode()).send(1, int(usual * chance.uniform(0.9, 1.1)), reply)
    return pcap(talk.packets)


def rows(summary):
    return {row["name"]: row for row in summary["services"][0]["operations"]}


class Operations(Case):
    def imported(self, *options, **shape):
        self.capture, recording = self.path(".pcap"), self.path()
        self.capture.write_bytes(capture(**shape))
        self.first = self.whylate("import", self.capture, "-o", recording, "--json", *options)
        return recording

    def test_each_has_its_figures_and_only_the_rare_slow_one_is_late(self):
        recording = self.imported()
        summary = self.report(recording, "--fail-if", "max<30ms,max>50ms")
        self.assertEqual(summary["services"], self.first.summary["services"])
        self.assertEqual(
            {name: (row["messages"], row["errors"], row["spikes"], row["baseline"], row["role"])
             for name, row in rows(summary).items()},
            {"GET": (2800, 0, 0, "operation", None), "SORT": (1120, 0, 0, "operation", None),
             "INCR": (42, 42, 0, "service", None), "KEYS": (9, 0, 9, "service", None),
             "BRPOP": (9, 0, 0, None, "wait")})
        self.assertAlmostEqual(rows(summary)["KEYS"]["tail_share"], 9 / 40)
        self.assertEqual(summary["findings"][0]["operation"], "KEYS")
        self.assertRegex(self.whylate("report", recording).out, r"\n  BRPOP +9 .* \(waits\)\n")

    def test_every_output_of_messages_has_it(self):
        recording = self.imported()
        message = self.export(recording, "--operation", "INCR")[0]
        wanted = {"protocol": "redis", "operation": "INCR", "status": "WRONGTYPE"}
        only = ["export", recording, "--operation", "incr", "--format"]
        row = next(csv.DictReader(self.whylate(*only, "csv").out.splitlines()))
        event = next(event for event in json.loads(self.whylate(*only, "perfetto").out)[
            "traceEvents"] if event["name"] == "INCR")
        for fields in message, row, event["args"]:
            self.assertEqual({key: fields[key] for key in wanted}, wanted)
        self.assertIn("INCR (redis), status WRONGTYPE, failed",
                      self.whylate("report", recording, "--explain", str(message["number"])).out)
        self.assertIn("✓  INCR (failed: WRONGTYPE)",
                      self.whylate("report", recording, "--each").out)

    def test_filters_pick_by_name_and_suggest_one(self):
        recording = self.imported("--ignore", "GET", "--ignore", "SO...")
        self.assertEqual(set(rows(self.first.summary)), {"INCR", "KEYS", "BRPOP"})
        picked = self.report(recording, "--operation", "KEYS", "--operation", "GET")
        self.assertEqual((set(rows(picked)), picked["spikes"]), ({"KEYS", "GET"}, 9))
        for command in ["report", recording], ["import", self.capture]:
            self.assertIn("the nearest is 'KEYS'",
                          self.whylate(*command, "--operation", "KEY").err)
        self.assertIn("has a trace id",
                      self.whylate("report", recording, "--trace-id", "ab" * 16, code=1).err)
        for bad in "0" * 32, "ab" * 15, "ab" * 16 + "x", "00-" + "ab" * 16, "-":
            self.whylate("report", recording, "--trace-id", bad, code=2)

    def test_a_trace_id_finds_its_request(self):
        talk = Conversation(server_port=80).open()
        for trace, span, took in (1, 1, 100), (2, 1, 100), (2, 2, 900), (3, 1, 5000):
            talk.send(0, 50, f"GET / HTTP/1.1\r\nHost: a\r\ntraceparent: 00-{trace:032x}-"
                      f"{span:016x}-01\r\n\r\n".encode())
            talk.send(1, took, b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        path, recording = self.path(".pcap"), self.path()
        path.write_bytes(pcap(talk.packets))
        self.whylate("import", path, "-o", recording)
        for given, number in (f"{2:032x}", 3), (f"traceparent: 00-{2:032x}-{1:016x}-01", 2):
            found = self.report(recording, "--trace-id", given)
            self.assertEqual((found["number"], found["trace_id"]), (number, f"{2:032x}"))
        self.assertIn("2 messages have this trace id",
                      self.whylate("report", recording, "--trace-id", f"{2:032x}").out)
        self.assertEqual([m["span_id"] for m in self.export(recording, "--trace-id", f"{2:032x}")],
                         [f"{1:016x}", f"{2:016x}"])
        self.whylate("report", recording, "--trace-id", f"{4:032x}", code=1)

    def test_diff_names_the_operation_that_changed(self):
        runs = self.imported(), self.imported(sort_factor=1.3)
        changes = self.whylate("diff", *runs, "--json").summary["changes"]
        self.assertEqual({change["operation"] for change in changes} - {None}, {"SORT"})
        self.whylate("diff", *runs, "--operation", "SORT", "--fail-if", "p50>20%", code=3)
        self.whylate("diff", *runs, "--operation", "GET", "--fail-if", "slower")
        self.assertIn("the nearest is 'SORT'",
                      self.whylate("diff", *runs, "--operation", "SROT", code=1).err)
