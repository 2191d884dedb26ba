"""Datagrams that are lost, repeated or out of order are counted, and the run goes on."""

import itertools

from harness import Case
from peers import Peer

WARM_UP = 10
TEN_OF_THEM = range(20, 520, 50)


class Unreliable(Case):
    def run_against(self, meddle, size, *arguments):
        """meddle(number, data) gives the replies to each recorded datagram, numbered from 0."""
        numbers, previous, begun = itertools.count(), None, False

        def answer(data):
            # A slow greeting is sent again, so counting datagrams would not find the run's start.
            nonlocal previous, begun
            number = int.from_bytes(data[:8], "little")
            begun |= (previous, number) == (WARM_UP - 1, WARM_UP)
            previous = number
            return meddle(next(numbers), data) if begun else [data]
        peer = Peer(self, datagram=answer)
        return self.ping(peer.target, "--udp", "-b", size, "--warmup", WARM_UP, *arguments)

    def test_loss(self):
        for size in (1, 64):
            summary = self.run_against(
                lambda number, data: [] if number in TEN_OF_THEM else [data], size, "-n", 600)
            self.assertEqual([summary[key] for key in ("messages", "lost", "duplicates")],
                             [600, 10, 0])

    def test_heavy_loss_with_numbers_of_one_byte(self):
        summary = self.run_against(
            lambda number, data: [] if number < 900 and number % 3 else [data], 1, "-n", 500,
            "--depth", 64)
        self.assertEqual((summary["messages"], summary["lost"]), (500, 600))

    def test_loss_in_an_open_loop(self):
        summary = self.run_against(lambda number, data: [] if number % 10 == 3 else [data], 64,
                                   "--rate", 500, "-d", "200ms")
        self.assertEqual((summary["messages"], summary["lost"]), (90, 10))

    def test_duplicates(self):
        for size in (1, 64):
            summary = self.run_against(
                lambda number, data: [data] * (2 if number in TEN_OF_THEM else 1), size,
                "-n", 600)
            self.assertEqual([summary[key] for key in ("messages", "lost", "duplicates")],
                             [600, 0, 10])

    def test_reordering(self):
        held = []

        def swap(number, data):
            if number in TEN_OF_THEM:
                held.append(data)
                return []
            return [data, held.pop()] if held else [data]
        for size in (1, 64):
            summary = self.run_against(swap, size, "-n", 600, "--depth", 4)
            self.assertEqual([summary[key] for key in ("messages", "lost", "reordered")],
                             [600, 0, 10])

    def test_lost_greeting_is_sent_again(self):
        numbers = itertools.count()
        peer = Peer(self, datagram=lambda data: [] if next(numbers) in (0, 5) else [data])
        summary = self.ping(peer.target, "--udp", "-n", 50)
        self.assertEqual((summary["messages"], summary["lost"]), (50, 0))

    def test_wrong_bytes(self):
        for wrong in (lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: data[:-1],
                      lambda data: data + b"x", lambda data: b""):
            numbers = itertools.count()
            peer = Peer(self, datagram=lambda data: [wrong(data) if next(numbers) == 99 else data])
            ping = self.whylate("ping", peer.target, "--udp", "-b", 64, "--warmup", 10, "--json",
                                code=1)
            self.assertIn("did not echo what was sent", ping.err)
            self.assertGreater(ping.summary["messages"], 50)

    def test_peer_falls_silent(self):
        numbers = itertools.count()
        peer = Peer(self, datagram=lambda data: [data] if next(numbers) < 100 else [])
        ping = self.whylate("ping", peer.target, "--udp", "--warmup", 10, "--timeout", "1s",
                            "--json", code=1)
        self.assertIn("no reply from", ping.err)
        self.assertGreater(ping.summary["messages"], 50)
        self.assertGreater(ping.summary["lost"], 0)
