"""import of pcap and pcapng files."""

import gzip
import os
import signal
import struct
import subprocess
from collections import Counter
from pathlib import Path

import captures
from captures import ACK, EPOCH, FIN, RST, Conversation, pcap, pcapng, udp
from feeds import mdp3
from harness import MS, SANITIZED, WHYLATE, Case

PUBLIC = Path(os.environ.get("WHYLATE_PUBLIC_DATA",
                             Path(__file__).resolve().parents[3] / "shared/data"))
CLIENT, SERVER = Conversation.CLIENT, Conversation.SERVER


def feed(count=300, ahead_ns=0, **ends):
    """Each takes 50 µs, but for number 200, which takes 500. Number 100 is lost."""
    return [(EPOCH + n * MS + ahead_ns + (500_000 if n == 200 else 50_000),
             udp(mdp3(n, EPOCH + n * MS), **ends)) for n in range(1, count + 1) if n != 100]


class Captures(Case):
    def setUp(self):
        super().setUp()
        self.need_header("pcap/pcap.h")

    def run_on(self, content, *arguments, code=0):
        path = self.path(".bin")
        path.write_bytes(content)
        return self.whylate("import", path, "--json", *arguments, code=code)

    def messages(self, packets, *arguments):
        recording = self.path()
        summary = self.run_on(pcap(packets), "-o", recording, *arguments).summary
        return summary, self.export(recording)


class Files(Captures):
    def check_feed(self, summary):
        self.assertEqual([summary[key] for key in ("messages", "lost", "spikes", "complete")],
                         [299, 1, 1, True])
        self.assertEqual([summary["total_ns"][key] for key in ("min", "max")], [50_000, 500_000])
        self.assertEqual(summary["causes"][0]["cause"], "path_delay")

    def test_every_form_gives_the_same_result(self):
        packets = feed()
        whole = pcap(packets)
        forms = {
            "big-endian microseconds": pcap(packets, ">", nano=False),
            "two VLAN tags": pcap(packets, vlans=2),
            "cooked": pcap(packets, link=captures.COOKED, vlans=1),
            "cooked v2": pcap(packets, link=captures.COOKED_V2),
            "raw": pcap(packets, link=captures.RAW),
            "loopback": pcap(packets, link=captures.NULL),
            "IPv6": pcap(feed(source=("fd00::1", 1), destination=("ff05::1", 2))),
            "pcapng": pcapng(packets),
            "big-endian pcapng": pcapng(packets, ">", nano=False),
            "two gzip members": gzip.compress(whole[:999]) + gzip.compress(whole[999:]),
        }
        for name, content in forms.items():
            with self.subTest(name):
                self.check_feed(self.run_on(content, "--feed", "mdp3").summary)

    def test_zstd_through_a_pipe(self):
        self.need("zstd")
        path = self.path()
        path.write_bytes(pcap(feed()))
        with subprocess.Popen(["zstd", "-c", path], stdout=subprocess.PIPE) as zstd:
            done = self.whylate("import", "-", "--feed", "mdp3", "--json", stdin=zstd.stdout)
        self.check_feed(done.summary)

    def test_tai_is_corrected(self):
        done = self.run_on(pcap(feed(ahead_ns=37 * 10**9)), "--feed", "mdp3")
        self.check_feed(done.summary)
        self.assertIn("TAI", done.err)

    def test_named_lines_are_merged(self):
        other = [(ns + 7000, udp(mdp3(n, EPOCH + n * MS), destination=("239.1.1.2", 5001)))
                 for n in range(1, 301) if n != 150 for ns in [EPOCH + n * MS + 50_000]]
        done = self.run_on(pcap(sorted(feed() + other)), "--feed", "mdp3",
                           "--lines", "239.1.1.1:5000,239.1.1.2:5001")
        self.assertEqual((done.summary["messages"], done.summary["lost"]), (598, 0))

    def test_a_cut_file_gives_what_it_holds(self):
        for content in pcap(feed()), pcapng(feed()), gzip.compress(pcap(feed())):
            done = self.run_on(content[:len(content) // 2], "--feed", "mdp3")
            self.assertFalse(done.summary["complete"])
            self.assertTrue(100 < done.summary["messages"] < 200, done)
            self.assertIn("cut short", done.err)

    def test_an_interrupt_keeps_what_was_read(self):
        process = self.start("import", "-", "--feed", "mdp3", "--json", stdin=subprocess.PIPE)
        with process.popen.stdin as pipe:
            pipe.write(pcap(feed(3000)))
            pipe.flush()
            process.send(signal.SIGINT)
            summary = process.finish().summary
        self.assertFalse(summary["complete"])
        self.assertGreater(summary["messages"], 1000)

    def test_the_wrong_feed_is_not_loss(self):
        done = self.run_on(pcap(feed()), "--feed", "moldudp64", code=1)
        self.assertIn("wrong --feed", done.err)
        self.assertEqual(done.summary["lost"], 0)
        self.assertIn("give --feed mdp3", self.run_on(pcap(feed())).err)

    def test_what_cannot_be_used_is_explained(self):
        crowd = [(EPOCH + n, udp(b"x", destination=("10.0.0.2", n))) for n in range(1, 1100)]
        for content, words in [
            (b"", "empty"), (bytes(100), "no known format"), (b"\xfd7zXZ\0", "xz -dc"),
            (pcap([])[:10], "cut short"), (gzip.compress(pcap([]))[:12], "cut short"),
            (pcap(feed(), link=105), "802.11"), (pcap(crowd), "1,024 UDP streams"),
            (pcapng(feed(), links=(captures.ETHERNET, captures.COOKED)), "kinds of interface"),
        ]:
            with self.subTest(words):
                self.assertIn(words, self.run_on(content, code=1).err)
        self.assertIn("-s 256", self.run_on(pcap(feed(), snap=40)).err)

    def test_the_input_is_never_overwritten(self):
        path = self.path()
        path.write_bytes(pcap(feed()))
        self.whylate("import", path, "-o", path, code=2)
        self.assertEqual(path.read_bytes(), pcap(feed()))

    def test_libpcap_is_not_needed_to_start(self):
        self.need("ldd")
        if SANITIZED or not list(Path("/usr/lib").glob("*/libpcap.a")):
            self.skipTest("needs a plain build with a static libpcap")
        self.assertNotRegex(subprocess.check_output(["ldd", WHYLATE], text=True), "pcap|dbus")

    def test_public_captures(self):
        if not PUBLIC.is_dir():
            self.skipTest("set WHYLATE_PUBLIC_DATA to the directory of the public captures")
        for name, layout, count, lost, least, most in [
            ("TOPS16.pcapng.gz", "iex", 13_022, 0, 893_568, 1_452_975_188),
            ("Multiple.Packets.pcap", "moldudp64", 2, 19_009_117 - 14_764_497, None, None),
            ("MdIncrementalRefreshBook.pcap", "mdp3", 1, 0, 0, 0),
            ("g711a.pcap", "rtp", 236, 0, None, None),
        ]:
            summary = self.whylate("import", PUBLIC / name, "--feed", layout, "--json").summary
            times = summary["total_ns"]
            self.assertEqual((summary["messages"], summary["lost"], times["min"], times["max"]),
                             (count, lost, least, most))


def verdicts(messages):
    return [(m["verdict"]["side"], m["verdict"]["cause"]) for m in messages if m["verdict"]]


class Turns(Captures):
    def test_at_the_client(self):
        talk = Conversation().open().send(SERVER, 50, 9).turns(150)
        talk.send(CLIENT, 900, 30).send(CLIENT, 200_000, 30, back=30).send(SERVER, 100, 50)
        talk.turns(5).send(CLIENT, 900, 30).send(SERVER, 100, 50, seen=False).send(SERVER, 1, 50)
        talk.send(SERVER, 200_000, 50, back=100).turns(5)
        # The server was slow, and the request had reached it all along.
        talk.send(CLIENT, 900, 30).send(CLIENT, 200_000, 30, back=30).send(SERVER, 90, dsack=True)
        talk.send(SERVER, 100, 50).turns(5)
        summary, messages = self.messages(talk.packets)
        greeting, *messages = sorted(messages, key=lambda m: m["start_ns"])
        self.assertEqual((greeting["kind"], greeting["bytes"]), ("received", 9))
        self.assertEqual(len(messages), 168)
        self.assertEqual(verdicts(messages),
                         [("remote", "retransmit")] * 2 + [("remote", "unknown")])
        self.assertEqual(summary["facts"]["import.tcp_retransmits"], "3")
        for message in messages[0], messages[-1]:
            self.assertEqual([message[key] for key in ("kind", "service", "total_ns", "bytes",
                                                       "reply_bytes", "link", "outcome")],
                             ["called", "10.0.0.2:50000", 100_000, 30, 50, "turn", "ok"])

    def test_at_the_server(self):
        talk = Conversation().open(by_server=5, by_client=100).turns(150)
        talk.send(CLIENT, 900, 30).send(SERVER, 5000, 50).turns(5)
        talk.send(SERVER, 200_000, 50, back=50).turns(5)
        # Acknowledged already, so this one delayed nothing.
        talk.send(CLIENT, 100).send(SERVER, 200_000, 50, back=50).turns(5)
        _, messages = self.messages(talk.packets)
        self.assertEqual({m["kind"] for m in messages}, {"served"})
        self.assertEqual(verdicts(messages), [("local", "unknown"), ("remote", "retransmit")])
        self.assertEqual(self.messages(talk.packets, "--at", "client")[1][0]["kind"], "called")

    def test_requests_without_replies(self):
        packets = []
        for port, flags in (1, FIN | ACK), (2, RST), (3, ACK):
            talk = Conversation(port).open().send(CLIENT, 9, 30)
            packets += talk.send(SERVER, 70, 0, flags).packets
        _, messages = self.messages(sorted(packets))
        self.assertEqual([(m["outcome"], m["total_ns"]) for m in messages],
                         [("closed", 70_000), ("reset", 70_000), ("pending", 70_000)])

    def after_plain_turns(self, *steps):
        """The link, time in µs and outcome of each call that those steps add."""
        talk = Conversation().open().turns(20)
        for step in steps:
            talk.send(*step)
        _, messages = self.messages(talk.packets)
        return [(m["link"], m["total_ns"] // 1000, m["outcome"]) for m in messages[20:]]

    def test_a_stalled_reply_keeps_its_whole_time(self):
        self.assertEqual(
            self.after_plain_turns((CLIENT, 900, 30), (SERVER, 100, 20), (CLIENT, 0),
                                   (SERVER, 3_000_000, 30)), [("turn", 3_000_100, "ok")])

    def test_what_may_be_a_push_is_a_guess(self):
        self.assertEqual(
            self.after_plain_turns((CLIENT, 900, 30), (SERVER, 100, 50), (SERVER, 80_000, 300)),
            [("guessed", 80_100, "ok")])
        self.assertEqual(self.after_plain_turns((CLIENT, 0), (SERVER, 5_000_000, 7)),
                         [("guessed", 5_000_100, "ok")])

    def test_a_request_that_needs_no_reply_waits_for_none(self):
        self.assertEqual(
            self.after_plain_turns((CLIENT, 900, 12), (CLIENT, 200_000, 30), (SERVER, 100, 50)),
            [("guessed", 100, "ok")])

    def test_a_goodbye_is_no_request(self):
        self.assertEqual(self.after_plain_turns((CLIENT, 900, 5), (CLIENT, 10, 0, FIN | ACK),
                                                (SERVER, 3000, 0, FIN | ACK), (CLIENT, 5)), [])

    def test_each_of_many_services_keeps_its_usual_sizes(self):
        packets = []
        for port in range(50000, 50200):
            talk = Conversation(1024, port).open().turns(20)
            talk.send(CLIENT, 900, 30).send(SERVER, 100, 20).send(CLIENT, 5)
            packets += talk.send(SERVER, 80_000, 30).packets
        summary = self.run_on(pcap(sorted(packets))).summary
        self.assertEqual((summary["messages"], summary["guessed"]["messages"]), (200 * 21, 0))

    def test_messages_of_several_connections_keep_their_order(self):
        """A connection's first turns are held, in case it proves to be multiplexed."""
        talks = [Conversation(port).open().turns(count).send(CLIENT, 900, 30)
                 for port, count in ((1, 2000), (2, 600), (3, 5))]
        _, messages = self.messages(sorted(packet for talk in talks for packet in talk.packets))
        starts = [m["start_ns"] for m in messages if m["outcome"] == "ok"]
        self.assertEqual(len(starts), 2605)
        self.assertTrue(starts == sorted(starts))

    def test_roles_are_never_guessed(self):
        old = Conversation().send(SERVER, 0, 50).turns(10)
        summary = self.run_on(pcap(old.packets)).summary
        self.assertEqual(summary["messages"], 0)
        self.assertIn("--port", summary["warnings"][0])
        self.assertEqual([m["total_ns"] for m in self.messages(old.packets, "-p", 50000)[1]],
                         [None] + [100_000] * 10)
        _, messages = self.messages(sorted(old.packets + Conversation(1025).turns(10).packets))
        self.assertEqual([m["total_ns"] for m in messages if m["kind"] == "called"],
                         [100_000] * 19)  # but the very first

    def test_missed_and_copied_packets_make_no_spike(self):
        talk = Conversation().open().turns(150).send(CLIENT, 900, 30)
        talk.send(SERVER, 100, 50, seen=False).turns(5).send(CLIENT, 900, 30, seen=False)
        talk.send(SERVER, 100, 50).turns(5)
        summary, _ = self.messages([packet for packet in talk.packets for _ in range(2)])
        self.assertEqual((summary["messages"], summary["total_ns"]["max"]), (159, 100_000))
        self.assertEqual(summary["facts"]["import.tcp_retransmits"], "0")
        self.assertIn("missed", summary["warnings"][0])

    def test_overlapping_requests_are_not_paired(self):
        talk = Conversation().open()
        for _ in range(50):
            talk.send(CLIENT, 100, 30).send(SERVER, 100, 50, unacked=30)
        summary, messages = self.messages(talk.packets)
        self.assertEqual(Counter(m["kind"] for m in messages), {"sent": 50, "received": 50})
        self.assertIn("multiplexed", summary["warnings"][0])
        summary, messages = self.messages(talk.packets, "--link", "turns")
        self.assertEqual((summary["guessed"]["messages"], summary["stages"]), (50, []))
        summary, messages = self.messages(talk.packets, "--link", "none")
        self.assertEqual((summary["untimed"], summary["total_ns"]["max"]), (100, None))
        self.assertIn("only one stamp", summary["warnings"][-1])
        self.assertEqual(Counter(m["kind"] for m in messages), {"sent": 50, "received": 50})

    def test_a_stream_is_a_message_for_each_write(self):
        for side, kind in (CLIENT, "received"), (SERVER, "sent"):
            talk = Conversation().open(by_server=5, by_client=100)
            if side == SERVER:
                talk.send(CLIENT, 10, 30)
            for number in range(300):
                talk.send(side, 50_000, 1448).send(side, 10, 52)
                if number == 250:
                    talk.send(side, 200_000, 1448, back=1500)
                talk.send(1 - side, 100)
            _, messages = self.messages(talk.packets)
            first, *writes = messages
            self.assertEqual({(m["kind"], m["bytes"]) for m in writes}, {(kind, 1500)})
            self.assertEqual(first["reply_bytes" if side == SERVER else "bytes"],
                             (300 - len(writes)) * 1500)
            self.assertEqual(len(writes), 200 if side == SERVER else 299)
            self.assertEqual(verdicts(writes), [("remote", "retransmit")])

    def test_the_limit_on_open_connections(self):
        _, syn = Conversation().open().packets[0]
        flood = [(EPOCH, syn[:13] + n.to_bytes(3, "big") + syn[16:]) for n in range(9, 66_000)]
        done = self.run_on(pcap(flood + Conversation().open().turns(3).packets))
        self.assertEqual(done.summary["messages"], 3)
        self.assertIn("65,536 TCP connections", done.err)


class Protocols(Captures):
    GET, VALUE = b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", b"$1\r\nv\r\n"

    def pipelines(self, talk, count):
        for _ in range(count):
            talk.send(CLIENT, 1000, self.GET * 2).send(SERVER, 100, self.VALUE * 2)
        return talk

    def test_each_request_of_a_pipeline_has_its_own_time(self):
        talk = Conversation().open().send(CLIENT, 9, self.GET * 2).send(CLIENT, 50, self.GET)
        talk.send(SERVER, 100, self.VALUE).send(SERVER, 300, self.VALUE * 2)
        _, messages = self.messages(talk.packets)
        self.assertEqual([(m["total_ns"], m["link"], m["bytes"]) for m in messages],
                         [(us * 1000, "exact", 20) for us in (150, 450, 400)])

    def test_a_retransmit_delays_every_request_behind_it(self):
        talk = self.pipelines(Conversation().open(by_server=5, by_client=100), 150)
        talk.send(CLIENT, 900, self.GET * 3)
        for _ in range(3):
            talk.send(SERVER, 30, self.VALUE)
        talk.send(CLIENT, 100, unacked=14).send(SERVER, 200_000, self.VALUE, back=14)
        _, messages = self.messages(self.pipelines(talk, 5).packets)
        self.assertEqual(len(messages), 313)
        self.assertEqual(verdicts(messages), [("remote", "retransmit")] * 2)

    def test_a_needless_retransmit_delays_nothing(self):
        talk = self.pipelines(Conversation().open(), 1).send(SERVER, 9000, self.VALUE, back=7)
        _, messages = self.messages(talk.send(CLIENT, 5).send(CLIENT, 5, dsack=True).packets)
        self.assertEqual([m["total_ns"] for m in messages], [100_000] * 2)

    def test_an_old_connection_s_server_is_known_by_content(self):
        talk = Conversation().send(SERVER, 0, b"*1\r\n$6\r\nsecret\r\n")
        _, messages = self.messages(self.pipelines(talk, 4).packets)
        self.assertEqual([(m["service"], m["total_ns"]) for m in messages if m["kind"] == "called"],
                         [("10.0.0.2:50000", 100_000)] * 6)


class Datagrams(Captures):
    @staticmethod
    def dns(number, port, kind=1, rcode=None):
        ends = [("10.0.0.1", port), ("10.0.0.2", 53)]
        flags = 0x100 if rcode is None else 0x8180 | rcode
        payload = struct.pack(">6H8s2H", number, flags, 1, 0, 0, 0, b"\6secret", kind, 1)
        return udp(payload, *(ends if rcode is None else ends[::-1]))

    def test_dns_is_paired_from_any_number_of_ports_beside_a_feed(self):
        packets = [(EPOCH + n * MS + took, self.dns(n, 10000 + n, rcode=rcode))
                   for n in range(2000) for took, rcode in [(0, None), (MS // 2, 0)]]
        packets += [(EPOCH + ms * MS, self.dns(*query)) for ms, query in [
            (3000, (1, 9, 1)), (3000, (2, 9, 28)), (3001, (2, 9, 28, 3)), (3002, (3, 8, 15)),
            (8000, (1, 9, 1)), (8001, (1, 9, 1, 2)), (8002, (1, 9, 1, 2))]]
        packets.append((EPOCH + 60_000 * MS, udp(b"other")))
        _, messages = self.messages(packets)
        self.assertEqual(
            Counter((m["kind"], m["operation"], m["status"], m["outcome"], m["total_ns"])
                    for m in messages if m["kind"] != "received"),
            {("called", "A", "NOERROR", "ok", MS // 2): 2000,
             ("called", "AAAA", "NXDOMAIN", "ok", MS): 1,
             ("called", "A", "SERVFAIL", "ok", 5001 * MS): 1,
             ("called", "MX", None, "pending", 30_000 * MS): 1})
        self.assertEqual([m["bytes"] for m in messages if m["kind"] == "received"], [5])
