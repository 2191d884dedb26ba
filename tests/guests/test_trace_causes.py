"""Each kernel's evidence names a planted fault. The faults are long, as emulation is noisy."""

import mmap
import os
import time
from pathlib import Path

from harness import MS
from traced import REQUEST_BYTES, TCP, UDP, TracedCase, of_kind

BASELINE, FAULTS = 100, 5
FAULTY_BYTES = REQUEST_BYTES + 1
FAULT_SECONDS = 0.2
SERVER_CPU = 1


def spin(clock, seconds):
    end = clock() + seconds
    while clock() < end:
        pass


class PlantedCase(TracedCase):
    def setUp(self):
        super().setUp()
        self.trace = self.start_trace("--pid", os.getpid(), "--spike", "40ms")

    def warmed_client(self, protocol=TCP, fault=lambda: None):
        client = self.connect(protocol, lambda request: len(request) == FAULTY_BYTES and fault())
        os.sched_setaffinity(self.server, [SERVER_CPU])
        self.call(client, BASELINE)
        return client

    def assert_named(self, client, cause, culprit, stage):
        """Sends the requests that meet the fault, and returns the server's verdicts, checked."""
        for _ in range(FAULTS):
            self.call(client, 1, FAULTY_BYTES)
            time.sleep(FAULT_SECONDS)  # or the kernel would step in for a starved server
        faulty = [message for message in of_kind(self.messages(self.trace), "served")
                  if message["bytes"] == FAULTY_BYTES]
        self.assert_blamed(faulty, "local", cause, least=FAULTS)
        named = [message["verdict"] for message in faulty
                 if message["verdict"] and message["verdict"]["cause"] == cause]
        for verdict in named:
            self.assertRegex(verdict["culprit"] or "", culprit)
            self.assertRegex(verdict["stage"], stage)
        return named


class Threads(PlantedCase):
    def test_sleep(self):
        client = self.warmed_client(fault=lambda: time.sleep(FAULT_SECONDS))
        self.assert_named(client, "app_sleep", "sleep|select", "^app$")

    def test_page_faults(self):
        kept = []

        # These faults take no exception, so only handle_mm_fault shows them.
        def touch():
            kept.append(mmap.mmap(-1, 8000 * mmap.PAGESIZE, mmap.MAP_SHARED | mmap.MAP_POPULATE))
        self.assert_named(self.warmed_client(fault=touch), "page_fault", ".", "^app$")

    def test_preemption(self):
        bell = os.eventfd(0)
        self.addCleanup(os.close, bell)

        def hog():
            while os.eventfd_read(bell):
                spin(time.monotonic, FAULT_SECONDS)
        pid = self.fork("hog", hog)
        os.sched_setaffinity(pid, [SERVER_CPU])
        os.sched_setscheduler(pid, os.SCHED_FIFO, os.sched_param(1))
        client = self.warmed_client(fault=lambda: os.eventfd_write(bell, 1))
        self.assert_named(client, "preempted", rf"^hog \(pid {pid}\)", "^app$")

    def test_throttling(self):
        cgroup = Path("/sys/fs/cgroup/rationed")
        (cgroup.parent / "cgroup.subtree_control").write_text("+cpu")
        cgroup.mkdir()
        self.addCleanup(cgroup.rmdir)
        client = self.warmed_client(fault=lambda: spin(time.thread_time, 0.05))
        (cgroup / "cgroup.procs").write_text(str(self.server))
        (cgroup / "cpu.max").write_text("20000 200000")
        self.assert_named(client, "throttled", "rationed", ".")


class Network(PlantedCase):
    def queue_replies(self, protocol):
        client = self.warmed_client(protocol)
        self.netem("delay 120ms", "server", "eth0")  # less than would make TCP send again
        self.assert_named(client, "qdisc", "^eth0$", "^tx_queue$")

    def test_queued_segments(self):
        self.queue_replies(TCP)

    def test_queued_datagrams(self):
        self.queue_replies(UDP)

    def lose(self, device, kind):
        client = self.warmed_client()
        self.netem("loss 10%", device=device)
        while self.qdisc(device=device)["drops"] < 2 * FAULTS:
            self.call(client, 30)
        return [message for message in of_kind(self.messages(self.trace), kind)
                if message["total_ns"] >= 200 * MS]

    def test_lost_requests(self):
        self.assert_blamed(self.lose("to_server", "called"), "remote", "retransmit")

    def test_lost_replies(self):
        self.assert_blamed(self.lose("to_client", "served"), "network", "retransmit")
