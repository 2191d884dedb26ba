"""Kernel stamps that are refused, missing, repeated or on a clock that steps. See shim.c."""

from harness import SHIM, Case, sides


def fault(name):
    return {"LD_PRELOAD": SHIM, "SHIM_FAULT": name}


def has_transmit_stage(message, side):
    return any(stage["side"] == side and stage["name"].startswith("tx_")
               for stage in message["stages"])


class Stamps(Case):
    def test_refused_default_degrades_and_says_so(self):
        summary, messages = self.record("-n", 50, env=fault("refuse_stamps"))
        self.assertEqual((len(messages), summary["facts"]["stamps"]), (50, "none"))
        self.assertIn("refuses socket timestamps", summary["warnings"][0])

    def test_refused_request_is_an_error(self):
        ping = self.whylate("ping", "--stamps", "socket", env=fault("refuse_stamps"), code=1)
        self.assertIn("--stamps none", ping.err)

    def test_refused_on_the_peer(self):
        server = self.serve(env=fault("refuse_stamps"))
        summary, messages = self.record(server.target, "-n", 200)
        self.assertEqual(len(messages), 200)
        self.assertNotIn("network", sides(summary))
        self.assertIn("remote", sides(summary))

    def test_missing_transmit_stamps_merge_stages(self):
        summary, messages = self.record(self.serve().target, "-n", 200, env=fault("no_tx_stamps"))
        self.assertIn("200 of 200 round trips had no transmit stamp", " ".join(summary["warnings"]))
        for message in messages:
            first = message["stages"][0]
            self.assertEqual(first["side"], "unknown")
            self.assertRegex(first["name"], r"^tx_copy\.\.")

    def test_a_missing_stamp_does_not_shift_the_others(self):
        server = self.serve()
        for transport in ((), ("--udp",)):
            _, messages = self.record(server.target, "-n", 300, *transport,
                                      env=fault("some_tx_stamps"))
            stamped = sum(has_transmit_stage(message, "local") for message in messages)
            self.assertAlmostEqual(stamped, 200, delta=10)

    def test_repeated_stamps_are_ignored(self):
        for transport in ((), ("--udp",)):
            _, messages = self.record("-n", 300, *transport, env=fault("repeat_stamps"))
            for side in ("local", "peer"):
                self.assertGreaterEqual(sum(has_transmit_stage(m, side) for m in messages), 290)

    def assert_step_is_contained(self, summary, messages):
        self.assertEqual(summary["messages"], 3000)
        self.assertEqual(summary["clock_steps"], 1)
        self.assertLess(summary["total_ns"]["max"], 60e9)
        self.assertGreaterEqual(sum("network" in sides(message) for message in messages), 2700)

    def test_clock_steps_here(self):
        server = self.serve()
        for step in ("step_forward", "step_back"):
            self.assert_step_is_contained(*self.record(server.target, "-n", 3000, env=fault(step)))

    def test_clock_steps_on_the_peer(self):
        for step in ("step_forward", "step_back"):
            server = self.serve(env=fault(step))
            self.assert_step_is_contained(*self.record(server.target, "-n", 3000))
