"""`trace` and `listen` over the test NIC."""

import bisect
import socket
import struct
import time

from harness import MS, wait_until
from nics import (OFF, OFFSETS_NS, RULE, SPIKE_NS, KnownClockCase, set_test_nic, stage_window,
                  truths)
from traced import within


class OneEndCase(KnownClockCase):
    def start_recording(self, *arguments, **options):
        recording = self.path()
        process = self.start(*arguments, "--json", "-o", recording, *RULE, **options)
        process.recording = recording

        def began():
            self.assertTrue(process.running(), process)
            return "tracing;" in process.err or "listening on" in process.err
        wait_until(began, "it to begin")
        return process

    def numbered(self, messages, sender):
        """{number: message} of those that have an arrival stamp, checked against the truth."""
        arrivals = sorted((times[1], number) for (end, number), times in truths().items()
                          if end == sender)
        found, inside = {}, 0
        for message in messages:
            if message["bytes"] == 64 and (window := stage_window(message, "rx_nic")):
                at = bisect.bisect(arrivals, (window[0],))
                true_ns, number = min(arrivals[max(at - 1, 0):at + 1],
                                      key=lambda arrival: abs(arrival[0] - window[0]))
                inside += abs(true_ns - window[0]) <= message["bound_ns"]
                found[number] = message
        self.assert_share("within the bound", inside, len(found), 0.999)
        return found


class Trace(OneEndCase):
    """Ping and serve are the traced programs; they ask for transmit stamps."""

    def traced(self, namespace, kind, *arguments):
        set_test_nic(plant_ns=2 * SPIKE_NS)
        server = self.serve_on(self.pair)
        trace = self.start_recording("trace", "--netns", namespace, "--hw-stamps")
        self.ping(server.target, "-b", 64, "-n", 900, "--rate", 1000, *arguments,
                  **self.pair.on_client)
        return [message for message in self.export(trace.stop().recording)
                if message["kind"] == kind]

    def test_calls_over_tcp(self):
        self.pair.setting(0, OFF)
        calls = self.numbered(self.traced(self.pair.client, "called"), sender=1)
        self.assertEqual(self.pair.setting(0), OFF)
        far = ("remote", "remote")
        self.assert_sides({number: call for number, call in calls.items() if number > 200},
                          {0: ("local", "tx_nic"), 10: far, 20: far, 30: far, 40: far,
                           50: ("local", "rx_nic")})

    def test_requests_over_udp(self):
        served = self.numbered(self.traced(self.pair.server, "served", "--udp"), sender=0)
        self.assert_sides({number: turn for number, turn in served.items() if number > 200},
                          {20: ("local", "rx_nic"), 30: ("local", "tx_nic")})


class Listen(OneEndCase):
    def received(self, count, at_each=lambda number: None):
        listener = self.start_recording("listen", f"{self.pair.client_address}:7000", "-n", count,
                                        "--feed", "seq=u64le@0,time=u64le@8", **self.pair.on_client)
        with within(self.pair.server):
            sender = self.enterContext(socket.socket(type=socket.SOCK_DGRAM))
        sender.connect((self.pair.client_address, 7000))
        for number in range(1, count + 1):
            at_each(number)
            time.sleep(max(0.002, 3 * SPIKE_NS / 1e9))
            sender.send(struct.pack("<QQ48x", number, time.time_ns()))
        return listener.finish().summary, self.export(listener.recording)

    def test_delay_before_the_stamp_and_after_it(self):
        set_test_nic(plant_ns=SPIKE_NS)
        _, messages = self.received(1200)
        before = ("network", "network")
        self.assert_sides(self.numbered(messages, sender=1),
                          {30: before, 40: before, 50: ("local", "rx_nic")})

    def test_a_step_is_no_spike(self):
        steps = {200: -2 * SPIKE_NS, 400: 0, 600: 37_000 * MS}

        def step(number):
            if number in steps:
                set_test_nic(offset_ns=(OFFSETS_NS[0] + steps[number], OFFSETS_NS[1]))
        summary, messages = self.received(800, step)
        self.assertEqual(summary["clock_steps"], len(steps))
        self.assertGreater(len(self.numbered(messages, sender=1)), 600)
        # The sender and the reader meet real delays, but nothing between them does.
        for message in messages:
            verdict = message["verdict"] or {"side": None, "stage": None}
            self.assertNotIn(verdict["side"], ("network", "remote"), message)
            self.assertNotEqual(verdict["stage"], "rx_nic..rx_driver", message)
