"""The sched_ext schedulers, and the audit on each kernel."""

import os
import signal
import time
from pathlib import Path

from harness import WHYLATE, wait_until
from test_sched import HAS_SCHED_EXT, SPIN, Audit, cpu_time_ns  # noqa: F401 (Audit runs here too)
from tracing import TraceCase

POLICIES = "runtime", "irqa", "acca", "pcsched", "fifo"


def state():
    return Path("/sys/kernel/sched_ext/state").read_text().strip()


def is_ours(pid):
    lines = Path(f"/proc/{pid}/sched").read_text().splitlines()
    return next(line for line in lines if line.startswith("ext.enabled")).endswith("1")


def shares(pids, seconds=2):
    """Of one CPU, over the next while."""
    start, before = time.monotonic_ns(), [cpu_time_ns(pid) for pid in pids]
    time.sleep(seconds)
    return [(cpu_time_ns(pid) - used) / (time.monotonic_ns() - start)
            for pid, used in zip(pids, before)]


class Policies(TraceCase):
    def setUp(self):
        if "WHYLATE_GUEST" not in os.environ or not HAS_SCHED_EXT:
            self.skipTest("runs only in a guest with sched_ext: ./dev test --guests")
        super().setUp()

    def schedule(self, policy, *arguments):
        run = self.start("sched", "run", "--policy", policy, *arguments)
        wait_until(lambda: "scheduling by" in run.err or not run.running(), "the scheduler")
        self.assertTrue(run.running(), run)
        return run

    def sleeper(self):
        return self.spawn("sleep", 1000).pid

    def spinner(self, cpus, nice=0):
        pid = self.spawn(*SPIN).pid
        os.sched_setaffinity(pid, cpus)
        os.setpriority(os.PRIO_PROCESS, pid, nice)
        return pid

    def test_only_the_chosen_are_taken_and_all_are_given_back(self):
        chosen, other = self.sleeper(), self.sleeper()
        run = self.schedule("acca", "--pid", chosen)
        self.assertEqual((is_ours(chosen), is_ours(other), is_ours(run.pid)), (True, False, False))
        second = self.whylate("sched", "run", "--policy", "fifo", "--pid", other, code=1)
        self.assertIn("'whylate' is loaded", second.err)
        run.stop()
        self.assertEqual((state(), os.sched_getscheduler(chosen)), ("disabled", os.SCHED_OTHER))

    def test_kill_restores_the_kernels_scheduler(self):
        first, second = self.spinner({1}), self.sleeper()
        self.schedule("pcsched", "--pid", first).kill()
        wait_until(lambda: state() == "disabled", "the scheduler to go")
        self.assertFalse(is_ours(first))
        self.assertGreater(shares([first], 1)[0], 0.5)
        self.schedule("pcsched", "--pid", second)
        self.assertEqual((is_ours(first), is_ours(second)), (False, True))

    def test_a_command_and_its_children(self):
        run = self.whylate("sched", "run", "--policy", "irqa", "--", "sh", "-c",
                           "grep ext.enabled /proc/self/sched; true")
        self.assertRegex(run.out, r": +1\n")

    def test_processes_enter_and_leave_a_cgroup(self):
        group = Path("/sys/fs/cgroup/chosen")
        group.mkdir()
        self.addCleanup(group.rmdir)
        pid = self.sleeper()
        self.schedule("runtime", "--cgroup", "chosen")
        (group / "cgroup.procs").write_text(str(pid))
        wait_until(lambda: is_ours(pid), "it to be taken")
        (group.parent / "cgroup.procs").write_text(str(pid))
        wait_until(lambda: not is_ours(pid), "it to be given back")

    def test_nice_and_affinity_are_respected(self):
        pids = self.spinner({1}), self.spinner({1}, nice=5)
        os.sched_setaffinity(0, {0})
        self.addCleanup(os.sched_setaffinity, 0, {0, 1})
        for policy in POLICIES:
            with self.subTest(policy):
                run = self.schedule(policy, "--pid", *pids)
                normal, nice = shares(pids)
                self.assertTrue(all(map(is_ours, pids)), run)
                run.stop()
                self.assertLess(normal + nice, 1.1)
                self.assertTrue(1.8 < normal / nice < 4.5, (normal, nice))  # the weights give 3

    def test_work_spreads_over_the_cpus(self):
        for policy in "acca", "fifo":
            with self.subTest(policy):
                pids = [self.spawn("sh", "-c", f"kill -STOP $$; {SPIN[-1]}").pid for _ in range(3)]
                for pid in pids:
                    os.sched_setaffinity(pid, {1})
                run = self.schedule(policy, "--pid", *pids)
                for pid in pids:
                    os.kill(pid, signal.SIGCONT)
                time.sleep(0.2)
                for pid in pids:
                    os.sched_setaffinity(pid, {0, 1})
                got = shares(pids, 3)
                self.assertTrue(all(map(is_ours, pids)), run)
                for pid in pids:
                    os.kill(pid, signal.SIGKILL)
                run.finish()
                self.assertGreater(sum(got), 1.6, got)
                self.assertGreater(min(got), 0.5, got)

    def test_a_busy_stranger_starves_nobody(self):
        chosen, stranger = self.spinner({1}), self.spinner({1})
        run = self.schedule("pcsched", "--pid", chosen)
        self.assertGreater(min(shares([chosen, stranger], 4)), 0.3)
        self.assertIn("kept ours off CPU 1", run.err)

    def test_a_neighbour_keeps_its_share_among_requests(self):
        comparison = self.whylate("sched", "compare", "--workload", "mixed", "--threads", 4,
                                  "--policy", ",".join(POLICIES), "--json").summary
        self.assertEqual(comparison["delay_ns"], 50_000)
        for result in comparison["results"]:
            neighbour = result["neighbour"]
            self.assertGreater(neighbour["share"], 0.6 * neighbour["fair_share"], result)

    def test_a_command_is_compared(self):
        results = self.whylate(
            "sched", "compare", "--policy", "pcsched", "--json", "--", "sh", "-c",
            f"grep -q 'ext.enabled.*1' /proc/self/sched && {WHYLATE} ping -n 20 >/dev/null",
        ).summary["results"]
        self.assertIn("called", [result["kind"] for result in results])
