"""trace on a program that uses libwhylate: its spans name culprits, and its links are messages."""

from library import USER, counts
from tracing import TraceCase, call


def culprits(request, cause):
    return {piece["culprit"].split()[0] for piece in request["evidence"] if piece["cause"] == cause}


class Spans(TraceCase):
    def test_a_slow_request_names_the_span_that_held_it(self):
        client, end = self.connect()
        self.spawn(USER.with_name("span_server"), stdin=end)
        call(client, 1)
        trace = self.trace()
        # It is found by its traffic, and then read within a few drains.
        call(client, 1)
        self.await_progress_with(trace, client)
        for order in b"w", b"s", b"g":
            call(client, 100)
            client.sendall(order)
            client.recv(1)
        call(client, 1)
        worked, slept, collected = (
            message for message in self.messages(trace)
            if message["kind"] == "served" and message["bytes"] == 1)
        self.assertEqual(culprits(worked, "app_work"), {"match"})
        self.assertIn(culprits(slept, "app_sleep"), ({"flush"}, {"flush:"}))
        self.assertEqual(culprits(collected, "gc_pause"), {"sweep"})
        self.assertGreater(counts(trace.summary)["orders"], 300)

    def await_progress_with(self, trace, client):
        sizes = set()
        while len(sizes) < 3:
            self.assertTrue(trace.running(), trace)
            call(client, 1)
            sizes.add(trace.recording.stat().st_size)
