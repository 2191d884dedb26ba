"""Asking for one message, a time window or a trace id gives what a whole reading gives."""

from captures import Conversation, pcap
from mixture import MixtureCase

# A limit is checked on every message, so with one nothing is left unread.
WHOLE = "--fail-if", "messages<1"
REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


def request(trace):
    return f"GET / HTTP/1.1\r\nHost: a\r\ntraceparent: 00-{trace:032x}-{1:016x}-01\r\n\r\n".encode()


class EarlyStop(MixtureCase):
    def same_as_whole(self, recording, *options):
        result = self.report(recording, *options)
        whole = self.whylate("report", "--json", recording, *options, *WHOLE)
        self.assertEqual(result, whole.summary, options)
        return result

    def test_a_message_keeps_its_verdict_under_any_rule(self):
        recording = self.mixture(16000)
        for rule in "auto", "p90":
            messages = self.export(recording, "--spike", rule, "--spikes")
            for message in messages[0], messages[len(messages) // 2], messages[-1]:
                self.assertEqual(
                    self.report(recording, "--spike", rule, "--explain", message["number"]),
                    message)

    def test_a_window_has_the_shift_that_is_found_after_it(self):
        recording = self.mixture(30000)
        shift, = self.report(recording)["shifts"]
        start_ms = (shift["start_ns"] - 1000 * 10**9) // 10**6
        for end_ms, shifts in (start_ms - 1, []), (start_ms + 1, [shift]), (100, []):
            self.assertEqual(self.same_as_whole(recording, "--to", f"{end_ms}ms")["shifts"], shifts)

    def test_a_cut_end_is_still_told(self):
        recording = self.mixture(30000)
        recording.write_bytes(recording.read_bytes()[:-100])
        self.assertFalse(self.same_as_whole(recording, "--to", "100ms")["complete"])
        self.assertIn("cut short", self.whylate("report", recording, "--explain", 1).err)

    def test_a_request_that_ends_long_after_the_others_is_found(self):
        busy, slow = Conversation(1024, 80).open(), Conversation(1025, 80).open()
        for trace in range(1, 6000):
            busy.send(0, 50, request(trace)).send(1, 100, REPLY)
        slow.send(0, 3000, request(20)).send(1, 800_000, REPLY)
        path, recording = self.path(".pcap"), self.path()
        path.write_bytes(pcap(sorted(busy.packets + slow.packets)))
        self.whylate("import", path, "-o", recording)
        self.assertEqual(self.same_as_whole(recording, "--to", "5ms")["total_ns"]["max"], 8 * 10**8)
        self.assertEqual(self.same_as_whole(recording, "--trace-id", f"{20:032x}")["total_ns"],
                         8 * 10**8)
        self.assertEqual(self.same_as_whole(recording, "--trace-id", f"{3000:032x}")["number"],
                         3000)
