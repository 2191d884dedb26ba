"""trace --feed: a feed as its real consumer's socket gets it."""

import signal
import socket
import time

from feeds import counts, iex, moldudp64, rtp, udp_socket
from harness import LOOPBACK, MS
from tracing import TraceCase, causes


class Feed(TraceCase):
    def setUp(self):
        super().setUp()
        self.consumer = self.bound(kind=socket.SOCK_DGRAM)
        self.sender = udp_socket(self, LOOPBACK)

    def deliver(self, *packets):
        for packet in packets:
            self.sender.sendto(packet, self.consumer.getsockname())
            self.consumer.recv(2048)

    def received(self, trace):
        return [message for message in self.export(trace.recording) if "order" in message]

    def test_numbers_times_and_the_consumers_own_delay(self):
        trace = self.trace("--feed", "iex", "--spike", "+30ms")
        for number in [*range(1, 60, 2), 59, 65]:
            self.deliver(iex(number, 2))
        self.deliver(iex(67, sent_ns=time.time_ns() - 500 * MS))
        self.sender.sendto(iex(68), self.consumer.getsockname())
        time.sleep(0.06)
        self.consumer.recv(2048)
        self.assertEqual(counts(trace.stop().summary)[1:], (4, 1, 1, 0, 0, 0))
        *_, on_the_way, here = messages = self.received(trace)
        self.assertEqual(len(messages), 34)
        self.assertEqual((on_the_way["sequence"], on_the_way["verdict"]["cause"]),
                         (67, "path_delay"))
        self.assertEqual((here["sequence"], here["verdict"]["side"]), (68, "local"))
        self.assertIn("app_sleep", causes(here))

    def test_the_consumers_overflow_is_not_loss_upstream(self):
        self.consumer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        trace = self.trace("--feed", "rtp")
        for number in range(200):
            self.sender.sendto(rtp(number), self.consumer.getsockname())
        self.consumer.setblocking(False)
        kept = 0
        with self.assertRaises(BlockingIOError):
            while self.consumer.recv(2048):
                kept += 1
        self.consumer.setblocking(True)
        self.deliver(rtp(200), rtp(203))
        self.assertEqual(counts(trace.stop().summary, "socket_drops", "lost_here", "lost"),
                         (200 - kept, 200 - kept, 202 - kept))

    def test_the_wrong_feed_is_reported_as_that(self):
        trace = self.trace("--feed", "mdp3")
        self.deliver(*map(moldudp64, range(1, 20)))
        trace.send(signal.SIGINT)
        self.assertIn("wrong --feed", trace.finish(1).err)
        self.assertEqual(trace.summary["lost"], 0)
