"""Ping and serve over the test NIC, through the kernel's real stamps and PTP calls."""

import ctypes
import signal
import statistics
import struct
import time

from harness import MS
from nics import (DRIFTS_PPM, OFF, OFFSETS_NS, ON, PTP_DAEMON, RULE, SPIKE_NS, KnownClockCase,
                  set_test_nic, stage_names, stage_window, truths)

# Where the test NIC delays a message, by its number modulo 60.
PLANTS = {0: ("local", "tx_nic"), 10: ("network", "network"), 20: ("peer", "rx_nic"),
          30: ("peer", "tx_nic"), 40: ("network", "network"), 50: ("local", "rx_nic")}
ADJ_FREQUENCY = 2


def trim_system_clock(ppm):
    """Of the guest."""
    timex = ctypes.create_string_buffer(struct.pack("Iqq", ADJ_FREQUENCY, 0, ppm << 16), 256)
    assert ctypes.CDLL(None).adjtimex(timex) >= 0


class PingCase(KnownClockCase):
    def trips(self, *arguments, server=()):
        target = self.serve_on(self.pair, *server).target
        return self.record(target, "-b", 64, *RULE, *arguments, **self.pair.on_client)

    def assert_within_bounds(self, messages, least_stamped=1):
        true, inside, bounds = truths(), 0, []
        for message in messages:
            sent, came = stage_window(message, "tx_nic"), stage_window(message, "rx_nic")
            if not sent or not came:
                continue
            there, back = true[0, message["sequence"]], true[1, message["sequence"]]
            error = abs(sent[1] - there[0]) + abs(came[0] - back[1])
            arrival, echo = (stage_window(message, name, "peer") for name in ("rx_nic", "tx_nic"))
            if arrival and echo:
                error += abs(echo[1] - arrival[0] - (back[0] - there[1]))
            inside += error <= message["bound_ns"]
            bounds.append(message["bound_ns"])
        self.assert_share("stamped", len(bounds), len(messages), least_stamped)
        self.assert_share(f"within a bound of {statistics.median(bounds):.0f} ns", inside,
                          len(bounds), 0.999)


class Conversion(PingCase):
    def test_true_time_is_within_the_bound(self):
        summary, messages = self.trips("-n", 3000)
        self.assertNotIn("stamp", str(summary["warnings"]))
        self.assert_within_bounds(messages)

    def test_with_precise_cross_timestamps_and_a_plain_peer(self):
        set_test_nic(precise=1)
        _, messages = self.trips("-n", 2000, "--udp", server=["--no-hw-stamps"])
        self.assert_within_bounds(messages)
        self.assertNotIn("tx_nic", stage_names(messages[0], "peer"))

    def test_steps_and_slews_give_no_spike_and_no_false_time(self):
        self.addCleanup(trim_system_clock, 0)
        ping = self.start_ping(self.serve_on(self.pair).target, "-b", 64, "--rate", 500, *RULE,
                               **self.pair.on_client)
        offsets = list(OFFSETS_NS)
        for end, step_ns in (0, SPIKE_NS), (0, -SPIKE_NS), (1, -SPIKE_NS), (0, 37_000 * MS):
            offsets[end] += step_ns
            set_test_nic(offset_ns=tuple(offsets))
            time.sleep(0.7)
        trim_system_clock(400)
        time.sleep(0.7)
        summary = ping.stop().summary
        messages = self.export(ping.recording)
        self.assertEqual(summary["clock_steps"], 3)
        self.assert_warned(summary, "tn0: .* its clock was stepped")
        self.assert_within_bounds(messages, least_stamped=0.6)
        voided = [message for message in messages if not stage_window(message, "rx_nic")]
        self.assertTrue(voided)
        for message in voided:
            self.assertEqual(stage_names(message, "network"), [])
        true = truths()
        for message in messages:
            verdict, number = message["verdict"], message["sequence"]
            if verdict and verdict["side"] == "network":
                on_wire = sum(true[end, number][1] - true[end, number][0] for end in (0, 1))
                self.assertGreater(on_wire, SPIKE_NS // 2 + 10_000, message)


class Sides(PingCase):
    def setUp(self):
        super().setUp()
        set_test_nic(plant_ns=SPIKE_NS)

    def assert_planted(self, *arguments):
        _, messages = self.trips(*arguments)
        self.assert_sides({message["sequence"]: message for message in messages}, PLANTS)

    def test_tcp(self):
        self.assert_planted("-n", 3000)

    def test_udp(self):
        self.assert_planted("-n", 3000, "--udp")

    def test_traced(self):
        # On one CPU, the two ends' work overlaps so that a shorter delay hardly shows in the total.
        set_test_nic(plant_ns=2 * SPIKE_NS)
        self.assert_planted("-n", 1200, "--stamps", "trace")

    def test_a_skipped_stamp_leaves_the_side_unknown(self):
        set_test_nic(skip_every=10)
        summary, messages = self.trips("-n", 600)
        self.assert_warned(summary, "tn0: 6. of 6.. hardware transmit stamps were missing")
        self.assert_warned(summary, "60 of 600 round trips had no usable hardware receive stamp")
        self.assertEqual({message["verdict"]["side"] for message in messages
                          if message["sequence"] % 10 == 0}, {"unknown"})


class Faults(PingCase):
    def assert_unused(self, pattern):
        summary, messages = self.trips("-n", 200)
        self.assert_warned(summary, pattern)
        for message in messages:
            self.assertFalse([name for name in stage_names(message) if "nic" in name], message)
        return summary

    def test_frozen_clocks(self):
        set_test_nic(drift_ppm=(-1_000_000, -1_000_000))
        summary = self.assert_unused("tn0: its clock is frozen")
        self.assert_warned(summary, "on the peer, tn1: its clock is frozen")

    def test_clocks_at_the_wrong_rate(self):
        set_test_nic(drift_ppm=(1_500_000, 50_000))
        self.assert_unused("tn0: its clock runs at the wrong rate, 2.5 times")

    def test_frozen_stamps(self):
        set_test_nic(drift_ppm=(0, 0), stamp_ppm=-1_000_000)
        self.assert_unused("receive stamps were not used: they were frozen")

    def test_stamps_at_another_rate_than_their_clock(self):
        set_test_nic(stamp_ppm=-1000)
        self.assert_unused("receive stamps were not used: their rate or offset")


class Settings(PingCase):
    def test_nothing_is_changed_unasked(self):
        self.pair.setting(0, OFF)
        ping = self.start_ping(self.serve_on(self.pair).target, "--rate", 500,
                               **self.pair.on_client)
        self.assertEqual(self.pair.setting(0), OFF)
        self.assertIn("--hw-stamps turns them on", ping.stop().out)

    def test_a_daemons_setting_is_widened_and_put_back(self):
        self.pair.setting(0, PTP_DAEMON)
        self.pair.setting(1, OFF)
        server = self.serve_on(self.pair, "--hw-stamps")
        ping = self.start_ping(server.target, "--rate", 500, "--hw-stamps", **self.pair.on_client)
        self.assertEqual([self.pair.setting(0), self.pair.setting(1)], [(PTP_DAEMON[0], 1), ON])
        ping.stop()
        server.stop(signal.SIGHUP)
        self.assertEqual([self.pair.setting(0), self.pair.setting(1)], [PTP_DAEMON, OFF])
        message = self.export(ping.recording)[0]
        for side in "local", "peer":
            self.assertLessEqual({"tx_nic", "rx_nic..rx_driver"}, set(stage_names(message, side)))

    def test_a_setting_made_meanwhile_stays(self):
        self.pair.setting(1, OFF)
        server = self.serve("--hw-stamps", bind="0.0.0.0", **self.pair.on_server)
        self.assertEqual(self.pair.setting(1), ON)
        self.pair.setting(1, PTP_DAEMON)
        server.stop()
        self.assertEqual(self.pair.setting(1), PTP_DAEMON)


class Clock(KnownClockCase):
    def test_offset_and_drift(self):
        clock = self.nic_clock(self.pair)
        raw_ns, realtime_ns = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW), time.time_ns()
        offset_ns = OFFSETS_NS[0] + raw_ns + raw_ns * DRIFTS_PPM[0] // 1_000_000 - realtime_ns
        self.assertAlmostEqual(clock["offset_ns"], offset_ns, delta=10 * MS)
        self.assertAlmostEqual(clock["drift_ppm"], DRIFTS_PPM[0], delta=3)
        self.assertEqual((clock["health"], clock["method"], clock["in_step"]),
                         ("running", "extended", False))
        self.assertIn("phc2sys -s tn0 -c CLOCK_REALTIME -w", str(clock["remedies"]))

    def test_tai_is_measured(self):
        lead_ns = time.time_ns() - time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) + 41_000 * MS
        set_test_nic(offset_ns=(lead_ns, 0), drift_ppm=(0, 0), precise=1)
        clock = self.nic_clock(self.pair)
        self.assertEqual((clock["tai_offset_s"], clock["method"]), (41, "precise"))

    def test_the_basic_method_and_the_text(self):
        text = self.whylate("clock", **self.pair.on_server).out
        self.assertRegex(" ".join(text.split()), "The clock of tn1.*Cross-timestamps: basic")
