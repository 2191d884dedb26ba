"""serve as a plain echo server, as a peer, and under clients that misbehave."""

import contextlib
import random
import signal
import socket
import struct
import threading
import time

import frames
from harness import LOOPBACK, PATIENCE, SANITIZED, Case, sides, wait_until
from peers import Peer

SESSIONS_MAX = 64


class ServeCase(Case):
    def connect(self, server, kind=socket.SOCK_STREAM):
        client = self.enterContext(socket.socket(type=kind))
        client.settimeout(PATIENCE)
        client.connect((LOOPBACK, server.port))
        return client

    def assert_echoes(self, client, data=b"still there?"):
        client.sendall(data)
        self.assertEqual(frames.receive(client, len(data)), data)

    def say_hello(self, server):
        client = self.connect(server)
        self.assert_echoes(client, frames.HELLO)
        return client

    def join(self, server, **request):
        client = self.say_hello(server)
        client.sendall(frames.join(**request))
        return client, *frames.read_frame(client)

    def assert_healthy(self, server):
        summary = self.ping(server.target, "-n", 100)
        self.assertIn("peer", sides(summary), summary["warnings"])

    def assert_idle(self, server):
        before = server.cpu_seconds()
        time.sleep(0.4)
        self.assertLess(server.cpu_seconds() - before, 0.1)


class Echo(ServeCase):
    def test_each_byte_comes_back_at_once(self):
        client = self.connect(self.serve("-b", 64))
        for byte in frames.HELLO[:-1] + b"and more":
            self.assert_echoes(client, bytes([byte]))

    def test_a_long_stream_and_a_half_close(self):
        client, data = self.connect(self.serve()), random.Random(1).randbytes(16 << 20)

        def send():
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
        sender = threading.Thread(target=send)
        sender.start()
        time.sleep(0.1)  # lets the echo back up
        self.assertTrue(client.makefile("rb").read() == data)
        sender.join()

    def test_udp_returns_exactly_what_was_sent(self):
        client = self.connect(self.serve(), socket.SOCK_DGRAM)
        for data in (b"", b"x", frames.HELLO, frames.join(), frames.frame(frames.ASK),
                     frames.greeting(1), bytes(65507), b"last"):
            client.send(data)
            self.assertEqual(client.recv(1 << 16), data)

    def test_signals(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            server = self.serve()
            self.assert_echoes(self.connect(server))
            self.assertEqual(server.stop(number).out, "")

    def test_port_in_use(self):
        port = self.serve().port
        self.assertIn("in use", self.whylate("serve", "--bind", LOOPBACK, "-p", port, code=1).err)
        self.assertIn("name the host", self.whylate("ping", "-p", port, code=1).err)

    def test_port_in_use_for_udp_only(self):
        peer = Peer(self, datagram=lambda _: [])
        peer.tcp.close()
        self.whylate("serve", "--bind", LOOPBACK, "-p", peer.port, code=1)

    def test_foreign_address(self):
        self.enter_network_namespace()
        self.assertIn("--bind", self.whylate("serve", "--bind", "192.0.2.1", code=1).err)


class Protocol(ServeCase):
    def test_reports_as_documented(self):
        server, token = self.serve(), 0xfedcba9876543210
        data = self.connect(server)
        self.assert_echoes(data, frames.greeting(token + 2))
        reports, kind, body = self.join(server, token=token, flows=3)
        self.assertEqual((kind, body[0]), (frames.WELCOME, 1))
        self.assertIn(frames.string(b"wait") + frames.string(b"block"), body)
        self.assertNotIn(frames.string(b"name"), body)
        windows = {}
        for number in range(1, 6):
            start = time.monotonic_ns()
            self.assert_echoes(data, bytes(16))
            windows[number] = (start, time.monotonic_ns())

        reads = {}

        def ask():
            reports.sendall(frames.frame(frames.ASK))
            while (reply := frames.read_frame(reports))[0] != frames.REPORT_END:
                reads.update({(flow, number): times[2] for kind, flow, number, times
                              in frames.read_events(reply[1]) if kind == frames.READ})
            return (2, 5) in reads
        wait_until(ask, "the last message's report")
        for number in range(2, 6):
            start, end = windows[number]
            self.assertIn(reads[2, number], range(start - 5000, end + 5000))

    def test_versions(self):
        server = self.serve()
        self.assertEqual(self.join(server, versions=(1, 9))[1], frames.WELCOME)
        client, kind, body = self.join(server, versions=(2, 9))
        self.assertEqual(kind, frames.REFUSAL)
        self.assertIn(b"version", body)
        self.assertTrue(frames.is_closed(client))

    def test_requests_out_of_range(self):
        server = self.serve()
        for request in ({"size": 0}, {"size": 1 << 40}, {"flows": 0}, {"flows": 1 << 63}):
            self.assertEqual(self.join(server, **request)[1], frames.REFUSAL)

    def test_bad_frames_close_the_connection(self):
        server, ask = self.serve(), frames.frame(frames.ASK)
        for request in (b"\1\xff\xff\xff\xff", frames.frame(frames.JOIN, bytes(1025)), ask,
                        frames.frame(99), frames.join() + ask * 100):
            client = self.say_hello(server)
            client.sendall(request)
            self.assertTrue(frames.is_closed(client))
        self.assert_healthy(server)

    def test_garbage_after_the_hello(self):
        server, chance = self.serve(), random.Random(2)
        for _ in range(300):
            client, noise = self.say_hello(server), chance.randbytes(chance.randrange(1, 40))
            client.sendall(chance.choice([noise, frames.frame(frames.JOIN, b"\1\1" + noise)]))
            client.close()
        self.assert_healthy(server)

    def test_with_every_session_taken_ping_still_measures(self):
        server = self.serve()
        sessions = [self.join(server, token=token) for token in range(SESSIONS_MAX + 1)]
        self.assertEqual([kind for _, kind, _ in sessions],
                         [frames.WELCOME] * SESSIONS_MAX + [frames.REFUSAL])
        summary = self.ping(server.target, "-n", 100)
        self.assertEqual(summary["messages"], 100)
        self.assertIn("too many clients", summary["warnings"][0])
        sessions[0][0].close()
        self.assert_healthy(server)

    def test_silent_report_connections_make_way(self):
        server = self.serve()
        for _ in range(3 * SESSIONS_MAX):
            self.say_hello(server)
        self.assert_healthy(server)


class Misbehaving(ServeCase):
    def fill(self, client):
        """Writes without reading, until serve takes no more."""
        client.settimeout(0.1)
        with self.assertRaises(socket.timeout):
            for _ in range(4096):
                client.sendall(bytes(1 << 16))

    def test_clients_that_never_read(self):
        server = self.serve()
        self.assert_healthy(server)
        before = server.resident_bytes()
        for _ in range(3):
            self.fill(self.connect(server))
        self.assert_idle(server)
        self.assert_healthy(server)
        self.assertLess(server.resident_bytes() - before, 4 << 20)

    def test_a_session_that_never_asks(self):
        server = self.serve()
        data = self.connect(server)
        self.assert_echoes(data, frames.greeting(7))
        self.assertEqual(self.join(server, token=7, size=1)[1], frames.WELCOME)
        before = server.resident_bytes()
        for _ in range(10):
            self.assert_echoes(data, bytes(5000))
        self.assertLess(server.resident_bytes() - before, 4 << 20)
        self.assert_healthy(server)

    def churn(self, server, count):
        for index in range(count):
            with socket.create_connection((LOOPBACK, server.port), PATIENCE) as client:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                if index % 10 == 0:
                    self.assert_echoes(client, frames.HELLO)
                client.sendall(frames.join() if index % 3 else b"")

    def test_resets_leak_no_descriptors(self):
        server = self.serve("--threads", 2)
        files = server.open_files()
        self.churn(server, 1000)
        self.assert_healthy(server)
        wait_until(lambda: server.open_files() <= files + 4, "descriptors to be closed")

    def test_memory_stays_flat(self):
        if SANITIZED:
            self.skipTest("ASan keeps freed memory")
        server = self.serve()
        self.churn(server, 500)
        before = server.resident_bytes()
        self.churn(server, 5000)
        for _ in range(2000):
            with socket.socket(type=socket.SOCK_DGRAM) as client:
                client.sendto(b"x", (LOOPBACK, server.port))
        self.assert_healthy(server)
        self.assertLess(server.resident_bytes() - before, 16 << 20)

    def test_many_connections(self):
        server = self.serve()
        clients = [self.connect(server) for _ in range(800)]
        self.assert_healthy(server)
        for client in clients:
            self.assert_echoes(client)

    def test_the_longest_idle_makes_way(self):
        server = self.serve("--max-clients", 3)
        clients = [self.connect(server) for _ in range(3)]
        # The server notes a read after its echo, so only a further echo shows that it has.
        for index in (1, 0, 2, 2):
            self.assert_echoes(clients[index])
        self.assert_echoes(self.connect(server))
        self.assertTrue(frames.is_closed(clients[1]))
        self.assert_echoes(clients[0])

    def test_out_of_descriptors(self):
        server = self.serve(prefix=("sh", "-c", 'ulimit -n 40 && exec "$@"', "sh"))
        for _ in range(100):
            client = self.connect(server)
        self.assert_echoes(client)
        self.assert_idle(server)
        self.assert_healthy(server)

    def test_report_connections_cannot_take_every_descriptor(self):
        server = self.serve(prefix=("sh", "-c", 'ulimit -n 40 && exec "$@"', "sh"))
        for token in range(40):
            client = self.connect(server)
            client.settimeout(5)
            self.assert_echoes(client, frames.HELLO)
            with contextlib.suppress(ConnectionError):
                client.sendall(frames.join(token))
                frames.read_frame(client)
        self.assertEqual(self.ping(server.target, "-n", 100)["messages"], 100)

    def test_a_spinning_server_sleeps_once_its_clients_have_gone(self):
        server = self.serve("--wait", "spin")
        self.assert_healthy(server)
        time.sleep(1.1)
        self.assert_idle(server)
