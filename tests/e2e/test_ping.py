"""ping in each of its modes, against serve and against other echo servers."""

import os
import shutil
import socket
import statistics
import time

from harness import LOOPBACK, MS, WHYLATE, Case, sides
from peers import Peer, echo, relay_to

ALL_SIDES = {"local", "network", "peer"}
NOBODY = 65534


class PingCase(Case):
    def assert_split(self, count, *arguments, share=0.9, **options):
        """Runs ping; nearly all its round trips must be split among the three sides."""
        summary, messages = self.record("-n", count, *arguments, **options)
        self.assertEqual((summary["messages"], summary["lost"], summary["complete"]),
                         (count, 0, True))
        split = [message for message in messages if sides(message) == ALL_SIDES]
        self.assertGreaterEqual(len(split), share * count, summary["warnings"])
        return summary, messages

    def need_ipv6(self):
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError as error:
            self.skipTest(f"no IPv6 loopback: {error}")


class Modes(PingCase):
    def test_defaults(self):
        summary, messages = self.assert_split(300)
        facts = summary["facts"]
        self.assertEqual([facts[key] for key in ("bytes", "transport", "stamps", "depth")],
                         ["1", "tcp", "socket", "1"])
        starts = [message["start_ns"] for message in messages]
        self.assertLess(time.monotonic_ns() - starts[0], 120_000 * MS)
        for message, next_start in zip(messages, starts[1:]):
            self.assertLessEqual(message["start_ns"] + message["total_ns"], next_start)

    def test_every_size_has_peer_stages(self):
        server = self.serve()
        sizes = [((), size) for size in (1, 2, 7, 15, 16, 17, 1500, 65537, 1 << 20)]
        sizes += [(("--udp",), size) for size in (1, 3, 16, 1473, 65507)]
        for transport, size in sizes:
            with self.subTest(transport=transport, size=size):
                _, messages = self.record(server.target, "-n", 40, "-b", size, *transport)
                self.assertEqual({(m["bytes"], m["reply_bytes"]) for m in messages}, {(size, size)})
                self.assertGreaterEqual(sum("peer" in sides(m) for m in messages), 36)

    def test_spinning(self):
        here, there = self.need_cpus(2)
        server = self.serve("--wait", "spin", "--cpu", there)
        for transport in ((), ("--udp",)):
            self.assert_split(300, server.target, "--wait", "spin", "--cpu", here, *transport)
        server.stop()
        self.assert_split(300, "--wait", "spin")

    def test_pinning(self):
        cpu, = self.need_cpus(1)
        server = self.serve("--cpu", cpu)
        ping = self.start_ping(server.target, "--cpu", cpu)
        self.assertEqual(os.sched_getaffinity(ping.thread("whylate-ping")), {cpu})
        self.assertEqual(os.sched_getaffinity(server.thread("whylate-echo")), {cpu})

    def test_ipv6(self):
        self.need_ipv6()
        server = self.serve(bind="::1")
        for arguments in ([server.target], ["::1", "-p", server.port, "--udp"], ["-6"]):
            _, messages = self.assert_split(100, *arguments)
            self.assertRegex(messages[0]["remote"], r"^\[::1\]:\d+$")

    def test_names(self):
        server = self.serve(bind="localhost")
        self.assert_split(100, "-a", "localhost", "-p", server.port)
        self.assert_split(100, f"localhost:{server.port}", "--udp")

    def test_default_port_and_every_address(self):
        self.enter_network_namespace()
        self.start("serve")
        # A UDP reply must come from the address that was asked, or the kernel drops it.
        for arguments in ([LOOPBACK], ["127.0.0.2", "--udp"]):
            summary, _ = self.assert_split(100, *arguments, "--retry", "30s")
            self.assertEqual(summary["facts"]["target"], f"{arguments[0]}:8080")

    def test_connections_and_threads(self):
        server = self.serve("--threads", 2)
        for transport in ((), ("--udp",)):
            _, messages = self.assert_split(2001, server.target, "--connections", 20,
                                            "--threads", 2, *transport)
            self.assertEqual(len({message["local"] for message in messages}), 20)
            self.assertEqual(len({message["tid"] for message in messages}), 2)

    def test_depth_bounds_the_messages_in_flight(self):
        for arguments in (["-b", 64], ["-b", "256KiB"], ["-b", 1]):
            _, messages = self.record("-n", 200, "--depth", 8, *arguments)
            spans = [(m["start_ns"], m["start_ns"] + m["total_ns"]) for m in messages]
            most = max(sum(start <= at < end for start, end in spans) for at, _ in spans)
            self.assertIn(most, range(1, 9))
            self.assertEqual(len(messages), 200)

    def test_depth_keeps_messages_in_flight(self):
        def answer_in_fours(connection, _index):
            connection.sendall(connection.recv(16, socket.MSG_WAITALL))
            while data := connection.recv(4 * 16, socket.MSG_WAITALL):
                connection.sendall(data)
        peer = Peer(self, answer_in_fours, accepts=1)
        summary = self.ping(peer.target, "-b", 16, "--depth", 4, "--warmup", 4, "-n", 40,
                            "--stamps", "none")
        self.assertEqual(summary["messages"], 40)

    def test_several_clients_each_get_their_own_reports(self):
        server = self.serve()
        pings = [self.start("ping", server.target, "-n", 1000, "--json", "-b", size, *transport)
                 for size in (1, 64) for transport in ((), ("--udp",))]
        for ping in pings:
            stages = ping.finish().summary["stages"]
            app, = [stage for stage in stages if (stage["side"], stage["name"]) == ("peer", "app")]
            self.assertGreaterEqual(app["messages"], 900)

    def test_without_stamps(self):
        summary, messages = self.record("-n", 100, "--stamps", "none")
        self.assertEqual({len(message["stages"]) for message in messages}, {1})
        self.assertEqual((sides(summary), summary["warnings"]), ({"unknown"}, []))

    def test_system_clock(self):
        summary, _ = self.assert_split(100, env={"WHYLATE_CLOCK": "system"})
        self.assertIn("system clock", summary["warnings"][0])

    def test_duration(self):
        _, messages = self.record("-d", "200ms", "--rate", 100)
        self.assertEqual(len(messages), 20)

    def test_rate_is_kept_by_the_clock(self):
        _, messages = self.record("-n", 200, "--rate", "1k", "--connections", 3)
        starts = sorted(message["start_ns"] for message in messages)
        self.assertEqual({later - at for at, later in zip(starts, starts[1:])}, {MS})

    def test_a_rate_that_cannot_be_kept_does_not_run_on(self):
        summary = self.ping("--rate", "100M", "--depth", 1, "-d", "100ms", "--timeout", "1s")
        self.assertIn("rate could not be kept", " ".join(summary["warnings"]))

    def test_unprivileged_user_with_the_binary_alone(self):
        options = {"binary": shutil.copy(WHYLATE, self.directory), "cwd": "/"}
        if os.geteuid() == 0:
            self.directory.chmod(0o777)
            options.update(user=NOBODY, group=NOBODY, extra_groups=[])
        server = self.serve(**options)
        self.assert_split(200, server.target, **options)


class OtherServers(PingCase):
    def assert_remote(self, peer, *arguments):
        summary, messages = self.record(peer.target, "-n", 100, *arguments)
        self.assertEqual(summary["messages"], 100)
        self.assertFalse(sides(summary) & {"peer", "network"})
        self.assertGreaterEqual(sum(sides(m) == {"local", "remote"} for m in messages), 90)
        return messages

    def test_plain_echo_servers(self):
        self.assert_remote(Peer(self, echo))
        self.assert_remote(Peer(self, echo), "-b", "100KiB")
        self.assert_remote(Peer(self, datagram=lambda data: [data]), "--udp")

    def test_server_that_takes_one_connection(self):
        self.assert_remote(Peer(self, echo, accepts=1))

    def test_too_many_connections_for_it(self):
        peer = Peer(self, echo, accepts=1)
        ping = self.whylate("ping", peer.target, "--connections", 2, "--timeout", "1s", code=1)
        self.assertIn("only 1 of 2 connections", ping.err)

    def test_only_whole_messages_are_written_and_warm_up_is_not_counted(self):
        reads = []

        def tally(connection, index):
            while data := connection.recv(4096):
                reads.extend([len(data)] if index == 0 else [])
                connection.sendall(data)
        summary = self.ping(Peer(self, tally).target, "-b", 5, "-n", 30, "--warmup", 20)
        self.assertEqual(summary["messages"], 30)
        self.assertEqual(reads, [5] * (4 + 20 + 30))

    def test_the_time_is_the_whole_round_trip(self):
        def slow(data):
            time.sleep(0.002)
            return [data]
        messages = self.assert_remote(Peer(self, datagram=slow), "--udp", "--warmup", 3)
        self.assertGreaterEqual(statistics.median(m["total_ns"] for m in messages), 2 * MS)

    def test_reports_pass_through_a_relay(self):
        relay = Peer(self, relay_to(self.serve().port))
        self.assert_split(200, relay.target)
        self.assert_split(200, relay.target, "--connections", 3, "-b", 100)

    def test_retry_waits_for_the_server(self):
        peer = Peer(self)
        ping = self.start("ping", peer.target, "--retry", "30s", "-n", 50, "--json")
        time.sleep(0.3)
        self.assertTrue(ping.running(), ping)
        peer.listen(echo)
        self.assertEqual(ping.finish().summary["messages"], 50)

    def test_retry_waits_for_serve_on_both_transports(self):
        self.enter_network_namespace()
        pings = [self.start("ping", LOOPBACK, "--retry", "30s", "-n", 50, "--json", *transport)
                 for transport in ((), ("--udp",))]
        time.sleep(0.3)
        self.serve(port=8080)
        for ping in pings:
            self.assertIn("peer", sides(ping.finish().summary))
