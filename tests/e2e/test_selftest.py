"""selftest on the real kernel. Only faults of many milliseconds must be named under load."""

import os
import shutil
import signal
from pathlib import Path

from harness import MS, WHYLATE, Case, wait_until

NOBODY = 65534
FAULTS = ["work", "sleep", "page_faults", "preemption", "throttling", "softirq", "backlog", "nagle",
          "loss", "qdisc", "decoy_cpu", "decoy_time", "nothing"]
GRADES = ["right", "cause_only", "unknown", "wrong", "not_flagged", "drowned", "unseen"]


def cgroups_of(process):
    root, name = Path("/sys/fs/cgroup"), f"whylate-selftest-{process.pid}"
    return [*root.glob(name), *root.glob(f"*/{name}")]


def group_of(process):
    """The live processes in its process group."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, _, rest = stat.read_text(errors="replace").partition("(")[2].rpartition(")")
        except OSError:
            continue
        state, _, group = rest.split()[:3]
        if int(group) == process.pid and state != "Z":
            found.append(name)
    return found


class Usage(Case):
    def test_wrong_usage(self):
        self.assertIn("no fault is called 'wor'",
                      self.whylate("selftest", "--fault", "sleep,wor", code=2).err)
        self.assertIn("unexpected 'work'", self.whylate("selftest", "work", code=2).err)

    def test_help_lists_every_fault(self):
        text = " ".join(self.whylate("selftest", "--help").out.split())
        self.assertIn(", ".join(FAULTS), text)

    def test_without_privilege_it_fails_in_one_line(self):
        if os.geteuid() != 0:
            self.skipTest("needs root, to give it up")
        self.directory.chmod(0o755)
        selftest = self.whylate("selftest", code=1, binary=shutil.copy(WHYLATE, self.directory),
                                cwd="/", user=NOBODY, group=NOBODY, extra_groups=[])
        self.assertEqual((selftest.out, len(selftest.err.splitlines())), ("", 1))


class Selftest(Case):
    def setUp(self):
        super().setUp()
        self.need_cpus(2)
        checks = self.whylate("doctor", "--json").summary["checks"]
        tracer = next(check for check in checks if check["check"] == "tracer")
        if tracer["status"] != "ok":
            self.skipTest(f"cannot trace: {tracer['detail']}")

    def test_every_plant_is_accounted_for(self):
        selftest = self.whylate("selftest", "-n", 4, "--json", start_new_session=True)
        scores = {score["fault"]: score for score in selftest.summary["faults"]}
        self.assertTrue(selftest.summary["complete"])
        self.assertEqual(list(scores), FAULTS)
        for fault, score in scores.items():
            if not score["skipped"]:
                self.assertEqual(score["planted"], 0 if fault == "nothing" else 4, score)
                self.assertEqual(sum(score[grade] for grade in GRADES), score["planted"], score)
                self.assertGreater(score["messages"], 1000, score)
        for fault, cause in ("nagle", "tcp_hold"), ("loss", "retransmit"):
            self.assertGreater(scores[fault]["size_ns"], 5 * MS, scores[fault])
            self.assertEqual(scores[fault]["expected"], cause)
            self.assertGreater(scores[fault]["right"], 0, scores[fault])
        self.assertEqual((group_of(selftest), cgroups_of(selftest)), ([], []))

    def test_the_table_has_only_the_chosen_faults(self):
        text = self.whylate("selftest", "--fault", "nagle,nothing", "-n", 3).out
        self.assertRegex(text, r"\nnagle +tcp_hold +\S+ ms +3 ")
        self.assertRegex(text, r"\nnothing +\S")
        self.assertRegex(text, r"\nOf [0-3] graded, [0-3] got the right cause")
        self.assertNotIn("app_sleep  ", text)
        self.assertLessEqual(max(map(len, text.splitlines())), 100)

    def test_ctrl_c_leaves_nothing_behind(self):
        selftest = self.start("selftest", "--fault", "preemption,throttling", "-n", "100k",
                              "--json", start_new_session=True)
        wait_until(lambda: {"backup", "selftest-client"} & set(group_of(selftest)), "a client")
        os.killpg(selftest.pid, signal.SIGINT)
        summary = selftest.finish().summary
        self.assertFalse(summary["complete"])
        self.assertTrue(all(score["skipped"] for score in summary["faults"]))
        self.assertEqual(cgroups_of(selftest), [])
        wait_until(lambda: not group_of(selftest), "its processes to end")
