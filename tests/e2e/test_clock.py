"""`whylate clock`, and --hw-stamps where there are none. Guests test the NICs' part."""

import time

from harness import LOOPBACK, MS, Case


class Clock(Case):
    def test_json_agrees_with_the_system(self):
        survey = self.whylate("clock", "--json", "-d", "50ms", "-i", "lo").summary
        clocks = {clock["name"]: clock for clock in survey["clocks"]}
        self.assertEqual([clock["kind"] for clock in clocks.values()], ["counter"] + 5 * ["system"])
        for name in "CLOCK_MONOTONIC", "CLOCK_MONOTONIC_RAW", "CLOCK_TAI", "CLOCK_BOOTTIME":
            offsets = [time.clock_gettime_ns(getattr(time, name)) - time.time_ns()
                       for _ in range(5)]
            self.assertAlmostEqual(clocks[name]["offset_ns"], max(offsets), delta=100 * MS)
            self.assertGreater(clocks[name]["read_ns"], 0)
        self.assertFalse(clocks["CLOCK_MONOTONIC_RAW"]["in_step"])

    def test_text(self):
        text = self.whylate("clock", "-d", "10ms", "-i", "lo", env={"WHYLATE_CLOCK": "system"}).out
        self.assertRegex(text, "resolution +read cost +offset +drift +bound +in step")
        self.assertIn("WHYLATE_CLOCK=system", text)
        self.assertRegex(text, "NIC clocks +None")

    def test_an_unknown_interface(self):
        self.assertIn("no interface 'nosuch0'", self.whylate("clock", "-i", "nosuch0", code=1).err)


class HardwareStamps(Case):
    def test_asking_for_them_on_loopback_fails(self):
        for command in ("ping", "-n", 1), ("serve", "-p", 0, "--bind", LOOPBACK):
            self.assertIn("lo has no hardware stamps",
                          self.whylate(*command, "--hw-stamps", code=1).err)

    def test_contradictions(self):
        self.whylate("ping", "--hw-stamps", "--no-hw-stamps", code=2)
        self.whylate("ping", "--hw-stamps", "--stamps", "none", code=2)
