"""listen, on loopback and on groups in a network of the test's own."""

import signal
import socket
import subprocess
import time
from pathlib import Path

from feeds import counts, iex, mdp3, moldudp64, rtp, udp_socket
from harness import LOOPBACK, MS, Case, wait_until


class ListenCase(Case):
    def listen(self, *arguments, output=("--json",), **options):
        """A listen that is ready, with `.recording`."""
        recording = self.path()
        process = self.start("listen", *arguments, *output, "-o", recording, **options)
        process.recording = recording
        wait_until(lambda: "listening on" in process.err or not process.running(), "listen")
        return process

    def free_port(self):
        with udp_socket(self, LOOPBACK) as probe:
            return probe.getsockname()[1]

    def feed(self, name, packets, *arguments, code=0):
        """Runs listen over these packets, to the end."""
        port, sender, packets = self.free_port(), udp_socket(self, LOOPBACK), list(packets)
        process = self.listen(f"{LOOPBACK}:{port}", "--feed", name, "-n", len(packets), *arguments)
        for packet in packets:
            sender.sendto(packet, (LOOPBACK, port))
        return process.finish(code)

    def pause(self, process):
        process.send(signal.SIGSTOP)
        tasks = list(Path(f"/proc/{process.pid}/task").iterdir())
        wait_until(lambda: all(") T " in (task / "stat").read_text() for task in tasks), "a stop")


class Unicast(ListenCase):
    def test_every_packet_is_a_message_and_survives_a_recording(self):
        packets = [(1, 2), (3, 1), (4, 0), (8, 2), (8, 2), (11, 1), (10, 1), (12, 1), (1, 1),
                   (2, 1), (3, 0xffff)]
        process = self.feed("moldudp64", (moldudp64(*packet) for packet in packets))
        self.assertEqual(counts(process.summary), (11, 4, 1, 1, 1, 0, 1))
        self.assertEqual(process.summary["streams"][0]["heartbeats"], 2)
        self.assertEqual(self.report(process.recording), process.summary)
        messages = self.export(process.recording)
        self.assertEqual([message["order"] for message in messages],
                         ["next", "next", "heartbeat", "after_gap", "duplicate", "after_gap",
                          "reordered", "next", "reset", "next", "heartbeat"])
        self.assertEqual([message["sequence"] for message in messages], [p[0] for p in packets])
        self.assertEqual({message["kind"] for message in messages}, {"received"})
        self.assertIsNone(messages[0]["gap_ns"])
        self.assertEqual(messages[1]["gap_ns"], messages[1]["start_ns"] - messages[0]["start_ns"])

    def test_rtp_wraps_and_each_source_is_a_stream(self):
        packets = (rtp(number, source) for number in range(65520, 65550) for source in (1, 2))
        summary = self.feed("rtp", packets, "--wait", "spin").summary
        self.assertEqual(counts(summary), (60, 0, 0, 0, 0, 2, 0))
        self.assertEqual([stream["packets"] for stream in summary["streams"]], [30, 30])

    def test_a_stall_here_and_a_delay_on_the_way_get_their_sides(self):
        port, sender = self.free_port(), udp_socket(self, LOOPBACK)
        process = self.listen(f":{port}", "--feed", "iex", "-n", 60, "--spike", "+40ms")
        for number in range(1, 61):
            if number == 60:
                self.pause(process)
            sender.sendto(iex(number, sent_ns=time.time_ns() - (number == 30) * 900 * MS),
                          (LOOPBACK, port))
            time.sleep(0.001)
        time.sleep(0.1)
        process.send(signal.SIGCONT)
        verdicts = [message["verdict"] for message in self.export(process.finish().recording)]
        self.assertEqual((verdicts[29]["side"], verdicts[29]["cause"]), ("network", "path_delay"))
        self.assertEqual(verdicts[59]["side"], "local")

    def test_a_sender_whose_clock_is_ahead_gives_relative_times(self):
        ahead_ns = time.time_ns() + 100_000 * MS
        summary = self.feed("mdp3", (mdp3(n, ahead_ns + n) for n in (5, 6, 7))).summary
        self.assertTrue(summary["stages"][0]["relative"])
        self.assertIn("relative", summary["warnings"][0])

    def test_overflow_here_is_told_from_loss_upstream(self):
        port, sender = self.free_port(), udp_socket(self, LOOPBACK)
        process = self.listen(f"{LOOPBACK}:{port}", "--feed", "mdp3", "--buffer", "16k")
        self.pause(process)
        for number in [1, 2, *range(6, 500)]:
            sender.sendto(mdp3(number), (LOOPBACK, port))
        process.send(signal.SIGCONT)
        wait_until(lambda: f":{port:04X} 00000000:0000 07 00000000:00000000" in
                   Path("/proc/thread-self/net/udp").read_text(), "the queue to empty")
        sender.sendto(mdp3(500), (LOOPBACK, port))
        summary = process.stop().summary
        dropped = 497 - summary["messages"]
        self.assertGreater(dropped, 0)
        self.assertEqual(counts(summary, "socket_drops", "lost_here", "lost"),
                         (dropped, dropped, dropped + 3))
        self.assertIn("and 3 upstream", " ".join(summary["warnings"]))

    def test_the_wrong_feed_is_reported_as_that(self):
        process = self.feed("mdp3", map(moldudp64, range(1, 40)), code=1)
        self.assertRegex(process.err, "wrong --feed.*look like --feed moldudp64")
        self.assertEqual(counts(process.summary, "messages", "lost"), (39, 0))

    def test_a_port_in_use_is_never_shared(self):
        with socket.socket(type=socket.SOCK_DGRAM) as consumer:
            consumer.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            consumer.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            consumer.bind((LOOPBACK, 0))
            for host in (LOOPBACK, ""):
                refused = self.whylate("listen", f"{host}:{consumer.getsockname()[1]}", code=1)
                self.assertIn("whylate trace --port", refused.err)

    def test_silence_is_explained(self):
        summary = self.listen(f"{LOOPBACK}:{self.free_port()}", "-d", "20ms").finish().summary
        self.assertEqual(summary["messages"], 0)
        self.assertIn("no packet came", summary["warnings"][0])

    def test_wrong_usage(self):
        for words, said in [((), "name the feed"), (("127.0.0.1",), "not an address and a port"),
                            (("::1:5",), "write it like"), ((":70000",), "65535"),
                            (("127.0.0.2@127.0.0.1:5",), "only a multicast group"),
                            ((":5", "--feed", "itch"), "moldudp64"), ((":5", ":6"), "give --feed"),
                            ((":5", ":5", "--feed", "rtp"), "must differ")]:
            self.assertIn(said, self.whylate("listen", *words, code=2).err)


class Multicast(ListenCase):
    def setUp(self):
        super().setUp()
        self.enter_network_namespace()
        done = subprocess.run(
            ["ip", "-batch", "-"], text=True, stderr=subprocess.PIPE,
            input="link add v0 type veth peer name v1\nlink set v0 up\nlink set v1 up\n"
                  "address add 10.9.0.1/24 dev v0\naddress add 10.9.0.2/24 dev v0\n")
        if done.returncode != 0:
            self.skipTest(f"cannot make a veth pair: {done.stderr}")

    def sender(self, host):
        end = udp_socket(self, host)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"v0")
        return end

    def test_a_group_is_shared_and_a_source_filters_it(self):
        everyone = self.listen("232.1.1.1:5000", "--feed", "mdp3", "--interface", "v0")
        one = self.listen("10.9.0.2@232.1.1.1:5000", "--feed", "mdp3", "--interface", "v0")
        for host in ("10.9.0.1", "10.9.0.2"):
            sender = self.sender(host)
            for number in range(10, 20):
                sender.sendto(mdp3(number), ("232.1.1.1", 5000))
                sender.sendto(mdp3(number), ("232.1.1.2", 5000))
        self.assertEqual(counts(everyone.stop().summary, "messages", "duplicates"), (20, 0))
        remotes = [message["remote"].split(":")[0] for message in self.export(one.stop().recording)]
        self.assertEqual(remotes, ["10.9.0.2"] * 10)

    def test_ipv6(self):
        if subprocess.run("ip address add fd00::1/64 dev v0 nodad".split()).returncode != 0:
            self.skipTest("there is no IPv6")
        process = self.listen("[ff35::1]:5000", "--source", "fd00::1", "-i", "v0", "--feed", "rtp",
                              "-n", 9)
        sender = self.sender("fd00::1")
        for number in range(9):
            sender.sendto(rtp(number), ("ff35::1", 5000))
        self.assertEqual(counts(process.finish().summary, "messages", "lost"), (9, 0))
        process = self.listen("[ff12::1%v0]:5000", "-n", 1)
        sender.sendto(rtp(0), ("ff12::1", 5000, 0, socket.if_nametoindex("v0")))
        self.assertEqual(process.finish().summary["messages"], 1)

    def test_a_group_with_no_route_asks_for_the_interface(self):
        self.assertIn("--interface", self.whylate("listen", "239.1.1.1:5000", code=1).err)

    def test_two_lines_lose_only_what_both_missed(self):
        process = self.listen("239.1.1.1:5000", "239.1.1.2:5000", "--feed", "moldudp64", "-i", "v0",
                              output=())
        sender = self.sender("10.9.0.1")
        for number in range(1, 41):
            for line in (2, 1) if number > 30 else (1, 2):
                if number not in {1: (5, 6, 20), 2: (9, 20)}[line]:
                    sender.sendto(moldudp64(number), (f"239.1.1.{line}", 5000))
        self.assertIn("239.1.1.2:5000 won 10, by ", process.stop().out)
        summary = self.report(process.recording)
        self.assertEqual(counts(summary, "messages", "lost", "duplicates"), (75, 1, 0))
        lines = {line["name"]: (line["missed"], line["won"]) for line in summary["streams"]}
        self.assertEqual(lines, {"239.1.1.1:5000": (3, 26), "239.1.1.2:5000": (2, 10)})
