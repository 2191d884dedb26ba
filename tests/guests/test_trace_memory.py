"""Pauses that need settings of the whole machine, or cgroup v2's memory controller."""

import mmap
import os
import subprocess
from pathlib import Path

from test_trace_causes import PlantedCase

MEGABYTE = 1 << 20


def touched(size):
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    memory[::mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)
    return memory


class Memory(PlantedCase):
    def assert_pressure(self, client, reason, culprit):
        for verdict in self.assert_named(client, "memory_pressure", culprit, "^app$"):
            self.assertEqual(verdict["reason"], reason)

    def test_a_cgroup_above_memory_high(self):
        cgroup = Path("/sys/fs/cgroup/tight")
        (cgroup.parent / "cgroup.subtree_control").write_text("+memory")
        cgroup.mkdir()
        self.addCleanup(cgroup.rmdir)
        kept = []

        def exceed():
            """With no swap, nothing can be reclaimed. The pause grows with the excess."""
            kept[:] = kept or [touched(4 * MEGABYTE)]
            (cgroup / "memory.high").write_text((cgroup / "memory.current").read_text())
            touched(MEGABYTE * 3 // 4).close()
            (cgroup / "memory.high").write_text("max")
        client = self.warmed_client(fault=exceed)
        (cgroup / "cgroup.procs").write_text(str(self.server))
        self.assert_pressure(client, "limit", "^tight$")

    def test_a_writer_that_is_paused_for_dirty_pages(self):
        subprocess.run(["modprobe", "null_blk", "irqmode=2", "completion_nsec=100000000"],
                       check=True)
        ratio = Path("/proc/sys/vm/dirty_ratio")
        self.addCleanup(ratio.write_text, ratio.read_text())
        Path("/proc/sys/vm/dirty_bytes").write_text(str(MEGABYTE // 4))
        disk = os.open("/dev/nullb0", os.O_WRONLY)
        self.addCleanup(os.close, disk)
        client = self.warmed_client(fault=lambda: os.write(disk, bytes(MEGABYTE)))
        self.assert_pressure(client, "writeback", "^$")
