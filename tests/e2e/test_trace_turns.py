"""How reads and sends become messages, with the test playing both ends."""

import os
import queue
import random
import resource
import select
import socket
import struct
import threading
import time
from pathlib import Path

from harness import LOOPBACK, MS, SHIM, sides
from tracing import (REPLY, REQUEST, TraceCase, call, exchange, name_of, of_kind, read, send, tally,
                     time_in, turns)


class Streams(TraceCase):
    def test_each_turn_is_one_message_at_each_end(self):
        for bound, dialled in (LOOPBACK, LOOPBACK), ("::1", "::1"), ("::", LOOPBACK):
            with self.subTest(bound=bound):
                trace = self.trace()
                client, server = self.connect(self.listen(bound), dialled)
                windows = []
                for _ in range(200):
                    start = time.monotonic_ns()
                    exchange(client, server)
                    windows.append((start, time.monotonic_ns()))
                messages = self.messages(trace)
                self.assertEqual(tally(messages), turns(200))
                near, far = name_of(client.getsockname()), name_of(client.getpeername())
                self.assertEqual(
                    tally(messages, "kind", "local", "remote", "service", "link", "outcome", "pid"),
                    {("called", near, far, far, "turn", "ok", os.getpid()): 200,
                     ("served", far, near, far, "turn", "ok", os.getpid()): 200})
                for (start, end), called, served in zip(windows, of_kind("called", messages),
                                                        of_kind("served", messages)):
                    set_up_ns = time_in(called, "connect") + time_in(called, "app")
                    moments = [start, called["start_ns"] + set_up_ns, served["start_ns"],
                               served["start_ns"] + served["total_ns"],
                               called["start_ns"] + called["total_ns"], end]
                    self.assertEqual(moments, sorted(moments))
                    self.assertEqual((sides(served), sides(called)),
                                     ({"local"}, {"local", "remote"}))

    def test_roles_of_an_older_connection_do_not_depend_on_who_speaks(self):
        listener = self.listen()
        kept, orphaned = self.connect(self.listen(backlog=0)), self.connect(listener)
        listener.close()
        trace = self.trace()
        for client, server in kept, orphaned:
            send(server, client, 7)
            exchange(client, server, 10)
        self.assertEqual(tally(self.messages(trace)),
                         {("sent", 7, 0): 2, ("received", 7, 0): 2, **turns(20)})

    def test_greeting_is_sent_and_idle_time_belongs_to_no_turn(self):
        trace = self.trace()
        client, server = self.connect()
        send(server, client, 7)
        pauses = []
        for _ in range(3):
            time.sleep(0.05)
            pauses.append(time.monotonic_ns() - 25 * MS)
            exchange(client, server)
        messages = self.messages(trace)
        self.assertEqual(tally(messages), {("sent", 7, 0): 1, ("received", 7, 0): 1, **turns(3)})
        self.assertEqual([message for message in messages for pause in pauses
                          if 0 < pause - message["start_ns"] < message["total_ns"]], [])

    def test_one_way_streams_are_sent_and_received(self):
        trace = self.trace()
        (short, short_sink), (long, long_sink) = self.connect(), self.connect()
        feed_reader, feed = self.connect()
        for _ in range(120):
            send(long, long_sink, 10)
            send(feed, feed_reader, 20)
            time.sleep(0.01)
        for _ in range(5):
            send(short, short_sink, 30)
        self.assertEqual(tally(self.messages(trace)),
                         {(kind, size, 0): count for kind in ("sent", "received")
                          for size, count in ((10, 120), (20, 120), (30, 5))})

    def test_endless_reply_or_request_becomes_a_stream(self):
        trace = self.trace()
        (subscriber, feed), (uploader, sink) = self.connect(), self.connect()
        exchange(subscriber, feed)
        exchange(uploader, sink)
        count, end = 0, time.monotonic() + 5.2
        while time.monotonic() < end or count < 20:
            send(feed, subscriber, 10)
            send(uploader, sink, 20)
            count += 1
            time.sleep(0.02)
        send(feed, subscriber, 11)
        send(uploader, sink, 21)
        messages = self.messages(trace)
        self.assertEqual(sum(each["bytes"] + (each["reply_bytes"] or 0) for each in messages),
                         2 * (2 * (REQUEST + REPLY) + 30 * count + 32))
        self.assertEqual(tally([each for each in messages if each["bytes"] in (11, 21)]),
                         {(kind, size, 0): 1 for kind in ("sent", "received") for size in (11, 21)})

    def test_peeks_partial_reads_and_empty_reads_do_not_count(self):
        trace = self.trace()
        client, server = self.connect()
        for _ in range(20):
            client.sendall(bytes(REQUEST))
            server.recv(REQUEST, socket.MSG_PEEK)
            for _ in range(3):
                read(server, REQUEST // 3)
            server.sendall(bytes(20))
            self.assertRaises(BlockingIOError, os.read, server.fileno(), 1)
            server.sendall(bytes(REPLY - 20))
            client.recv(1, socket.MSG_PEEK)
            read(client, 1)
            read(client, REPLY - 1)
        self.assertEqual(tally(self.messages(trace)), turns(20))

    def test_slow_reply_to_a_first_request_in_many_parts(self):
        trace = self.trace()
        client, server = self.connect()
        for _ in range(3):
            send(client, server, REQUEST // 3)
        time.sleep(1.5)
        send(server, client, REPLY)
        messages = self.messages(trace)
        self.assertEqual(tally(messages), turns(1))
        self.assertGreater(min(message["total_ns"] for message in messages), 1500 * MS)

    def test_messages_of_many_segments_and_sendfile(self):
        size, page = 3_000_000, self.path(".html")
        page.write_bytes(bytes(size))
        trace = self.trace()
        client, server = self.connect()

        def serve():
            with page.open("rb") as file:
                for number in range(6):
                    read(server, size // 2)
                    server.sendfile(file, 0) if number % 2 else server.sendall(bytes(size))
                    file.seek(0)
        thread = self.in_thread(serve)
        for _ in range(6):
            client.sendall(bytes(size // 2))
            read(client, size)
        thread.join()
        messages = self.messages(trace)
        self.assertEqual(tally(messages), turns(6, size // 2, size))
        self.assertTrue(all(time_in(message, "tx_rest") for message in messages))

    def test_reply_that_waits_long_for_the_receive_window_stays_whole(self):
        trace = self.trace()
        client, server = self.connect()
        send(client, server, REQUEST)
        thread = self.in_thread(server.sendall, bytes(2_000_000))
        time.sleep(2.5)
        read(client, 2_000_000)
        thread.join()
        messages = self.messages(trace)
        self.assertEqual(tally(messages), turns(1, REQUEST, 2_000_000))
        self.assertGreater(of_kind("served", messages)[0]["total_ns"], 2500 * MS)

    def test_queued_requests_each_keep_their_own_wait(self):
        trace = self.trace()
        client, server = self.connect()
        windows = []
        for _ in range(3):
            start = time.monotonic_ns()
            client.sendall(bytes(REQUEST))
            time.sleep(0.04)
            windows.append((start, time.monotonic_ns()))
        for _ in range(3):
            read(server, REQUEST)
            server.sendall(bytes(REPLY))
        served = of_kind("served", self.messages(trace))
        self.assertEqual(tally(served), {("served", REQUEST, REPLY): 3})
        for (start, end), message in zip(windows, served):
            self.assertTrue(start < message["start_ns"] < end, message)
            self.assertGreater(time_in(message, "rx_queue"), windows[-1][1] - end + 20 * MS)

    def test_connection_for_each_request_even_from_one_port(self):
        trace = self.trace()
        listener = self.listen()
        for _ in range(300):
            client, server = self.connect(listener)
            exchange(client, server)
            server.close()
            client.close()
        spare = self.bound()
        address = spare.getsockname()
        spare.close()
        for _ in range(20):
            with socket.create_connection(listener.getsockname(), source_address=address) as client:
                with listener.accept()[0] as server:
                    exchange(client, server)
                    reset(client)
        messages = self.messages(trace)
        self.assertEqual(tally(messages), turns(320))
        self.assertEqual(tally(messages, "outcome"), {("ok",): 640})

    def test_thousands_of_connections_keep_their_identity(self):
        count, limits = 2000, resource.getrlimit(resource.RLIMIT_NOFILE)
        if limits[1] < 2 * count + 50:
            self.skipTest("too few descriptors")
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        listener = self.listen()
        ends = [(size, *self.connect(listener)) for size in range(1, count + 1)]
        trace = self.trace()
        for _ in range(2):
            for size, client, _ in ends:
                client.sendall(bytes(size))
            for size, _, server in random.sample(ends, count):
                read(server, size)
            for size, client, server in random.sample(ends, count):
                send(server, client, size + 1)
        self.assertEqual(
            tally(of_kind("served", self.messages(trace)), "remote", "bytes", "reply_bytes"),
            {(name_of(client.getsockname()), size, size + 1): 2 for size, client, _ in ends})


def reset(end):
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.close()


class Unanswered(TraceCase):
    def test_outcomes(self):
        trace = self.trace()
        expected = {}
        for outcome, end in ("closed", socket.socket.close), ("reset", reset), ("pending", id):
            for earlier in 0, 2:
                client, server = self.connect()
                exchange(client, server, earlier)
                size = 100 + len(expected)
                client.sendall(bytes(size))
                read(server, 10)
                read(server, size - 10)
                time.sleep(0.02)
                end(server)
                expected.update({(kind, size, outcome): 1 for kind in ("served", "called")})
        ended = time.monotonic_ns()
        time.sleep(0.3)
        unanswered = [message for message in self.messages(trace) if not message["reply_bytes"]]
        self.assertEqual(tally(unanswered, "kind", "bytes", "outcome"), expected)
        for message in unanswered:
            self.assertGreater(message["total_ns"], 20 * MS)
            self.assertEqual(message["start_ns"] + message["total_ns"] > ended + 250 * MS,
                             message["outcome"] == "pending", message)

    def test_request_that_a_hung_server_never_reads(self):
        trace = self.trace()
        client, server = self.connect()
        exchange(client, server)
        client.sendall(bytes(100))
        time.sleep(0.1)
        served = of_kind("served", self.messages(trace))
        self.assertEqual(tally(served, "bytes", "outcome"),
                         {(REQUEST, "ok"): 1, (100, "pending"): 1})
        self.assertGreater(time_in(served[1], "rx_queue"), 80 * MS)

    def test_client_that_half_closes_still_gets_its_reply(self):
        trace = self.trace()
        client, server = self.connect()
        client.sendall(bytes(REQUEST))
        client.shutdown(socket.SHUT_WR)
        read(server, REQUEST)
        server.sendall(bytes(REPLY))
        server.close()
        read(client, REPLY)
        messages = self.messages(trace)
        self.assertEqual(tally(messages), turns(1))
        self.assertEqual(tally(messages, "outcome"), {("ok",): 2})


class Multiplexing(TraceCase):
    def pipeline(self, *options):
        """Keeps four requests in flight."""
        trace = self.trace(*options)
        client, server = self.connect()
        for number in range(203):
            if number < 200:
                client.sendall(bytes(REQUEST))
            if number >= 3:
                read(server, REQUEST)
                server.sendall(bytes(REPLY))
            if number >= 4:
                read(client, REPLY)
        read(client, REPLY)
        return self.messages(trace), trace.summary

    def test_overlapping_turns_are_left_unpaired(self):
        messages, summary = self.pipeline()
        self.assertIn("multiplexed", " ".join(summary["warnings"]))
        self.assertEqual(of_kind("served", messages) + of_kind("called", messages), [])
        self.assertEqual(sum(each["bytes"] + (each["reply_bytes"] or 0) for each in messages),
                         2 * 200 * (REQUEST + REPLY))

    def test_link_turns_keeps_guesses_apart(self):
        messages, summary = self.pipeline("--link", "turns")
        self.assertEqual(len(of_kind("served", messages)), 200)
        for message in messages:
            self.assertEqual(message["link"] == "guessed", "guessed" in message["service"])
        self.assertEqual(len(summary["services"]), 2)

    def test_link_none_pairs_nothing(self):
        self.assertEqual(tally(self.pipeline("--link", "none")[0]),
                         {(kind, size, 0): 200 for kind in ("sent", "received")
                          for size in (REQUEST, REPLY)})

    def test_turns_from_before_a_few_overlaps_are_withdrawn(self):
        trace = self.trace()
        client, server = self.connect()
        for _ in range(5):
            exchange(client, server, 40)
            send(client, server, REQUEST)
            server.sendall(bytes(REPLY))
            client.sendall(bytes(REQUEST))
            server.sendall(bytes(REPLY))
            read(client, 2 * REPLY)
            read(server, REQUEST)
        self.assertEqual(set(tally(self.messages(trace), "kind")), {("sent",), ("received",)})

    def test_requests_and_replies_at_their_own_times(self):
        trace = self.trace()
        ends = self.connect()
        for side in [0, 1, 0, 0, 1, 0, 1, 1] * 10:
            time.sleep(0.002)
            send(ends[side], ends[1 - side], REQUEST)
        self.assertEqual(set(tally(self.messages(trace), "kind")), {("sent",), ("received",)})

    def test_a_reply_that_two_threads_write_is_one_reply(self):
        trace = self.trace()
        client, server = self.connect()
        for _ in range(20):
            exchange(client, server)
            self.in_thread(send, server, client, REPLY).join()
        self.assertEqual(tally(self.messages(trace)), turns(20, reply=2 * REPLY))

    def test_many_callers_on_one_connection(self):
        trace = self.trace()
        client, server = self.connect()
        callers, calls = 16, 30
        answers = [queue.Queue() for _ in range(callers)]

        def serve():
            for _ in range(callers * calls):
                request = server.recv(1)
                threading.Timer(random.uniform(0.01, 0.03), server.sendall, [request]).start()

        def dispatch():
            for _ in range(callers * calls):
                answers[client.recv(1)[0]].put(None)

        def caller(number):
            for _ in range(calls):
                client.sendall(bytes([number]))
                answers[number].get()
        for thread in [self.in_thread(serve), self.in_thread(dispatch),
                       *[self.in_thread(caller, number) for number in range(callers)]]:
            thread.join()
        messages = self.messages(trace)
        self.assertLess(len(of_kind("called", messages)), callers)


class Datagrams(TraceCase):
    def ends(self, host=LOOPBACK, dialled=None):
        server = self.bound(host, socket.SOCK_DGRAM)
        client = self.bound(dialled or host, socket.SOCK_DGRAM)
        client.connect((dialled or host, server.getsockname()[1]))
        return client, server

    def exchange(self, client, server):
        client.send(bytes(REQUEST))
        server.recv(100, socket.MSG_PEEK)
        server.sendto(bytes(REPLY), server.recvfrom(100)[1])
        client.recv(100)

    def test_each_turn_is_one_message_at_each_end(self):
        trace = self.trace()
        expected = {}
        for hosts in (LOOPBACK,), ("::1",), ("::", LOOPBACK):
            client, server = self.ends(*hosts)
            for _ in range(100):
                self.exchange(client, server)
            near, far = name_of(client.getsockname()), name_of(client.getpeername())
            expected.update({("called", "udp", near, far): 100, ("served", "udp", far, near): 100})
        messages = self.messages(trace)
        self.assertEqual(tally(messages), turns(300))
        self.assertEqual(tally(messages, "kind", "transport", "local", "remote"), expected)

    def test_clients_of_one_socket_are_told_apart(self):
        trace = self.trace()
        server = self.bound(kind=socket.SOCK_DGRAM)
        clients = {size: self.bound(kind=socket.SOCK_DGRAM) for size in range(1, 21)}
        for size, client in clients.items():
            client.connect(server.getsockname())
            client.send(bytes(size))
        for data, address in reversed([server.recvfrom(100) for _ in clients]):
            server.sendto(data * 2, address)
        self.assertEqual(
            tally(of_kind("served", self.messages(trace)), "remote", "bytes", "reply_bytes"),
            {(name_of(client.getsockname()), size, 2 * size): 1
             for size, client in clients.items()})

    def test_one_way_datagrams_each_keep_their_own_wait(self):
        trace = self.trace()
        client, server = self.ends()
        for _ in range(5):
            client.send(bytes(REQUEST))
            time.sleep(0.02)
        for _ in range(5):
            server.recv(100)
        messages = self.messages(trace)
        self.assertEqual(tally(messages), {("sent", REQUEST, 0): 5, ("received", REQUEST, 0): 5})
        for behind, message in enumerate(reversed(of_kind("received", messages))):
            self.assertGreater(time_in(message, "rx_queue"), behind * 20 * MS)

    def test_unanswered_request_is_pending(self):
        trace = self.trace()
        client, server = self.ends()
        self.exchange(client, server)
        client.send(bytes(REQUEST))
        server.recv(100)
        self.assertEqual(tally(self.messages(trace), "kind", "outcome"),
                         {(kind, outcome): 1 for kind in ("served", "called")
                          for outcome in ("ok", "pending")})

    def test_batches_are_left_unpaired(self):
        trace = self.trace()
        client, server = self.ends()
        for _ in range(50):
            for _ in range(4):
                client.send(bytes(REQUEST))
            for _, address in [server.recvfrom(100) for _ in range(4)]:
                server.sendto(bytes(REPLY), address)
            for _ in range(4):
                client.recv(100)
        messages = self.messages(trace)
        self.assertIn("multiplexed", trace.err)
        self.assertLessEqual(len(of_kind("served", messages) + of_kind("called", messages)), 2 * 16)


class Programs(TraceCase):
    def assert_serves(self, process, client):
        call(client, 1)
        trace = self.trace("--pid", process.pid)
        call(client, 100)
        messages = self.messages(trace)
        self.assertEqual(tally(messages, "kind", "bytes", "reply_bytes", "pid"),
                         {("served", REQUEST, REQUEST, process.pid): 100})
        return messages

    def wakeups(self, messages):
        return sum(time_in(message, "rx_wakeup") > 0 for message in messages)

    def test_blocking(self):
        process, client = self.echo_process()
        call(client, 1)
        trace = self.trace("--pid", process.pid)
        for _ in range(20):
            time.sleep(0.01)
            call(client, 1)
        messages = self.messages(trace)
        self.assertEqual(tally(messages), {("served", REQUEST, REQUEST): 20})
        self.assertGreater(self.wakeups(messages), 10)

    def test_epoll(self):
        self.assert_serves(*self.echo_process("""
import os, select
poller = select.epoll()
poller.register(0, select.EPOLLIN)
while poller.poll():
    os.write(0, os.read(0, 4096))
"""))

    def test_busy_polling_has_no_wakeup(self):
        messages = self.assert_serves(*self.echo_process("""
import os
while True:
    try:
        os.write(0, os.read(0, 4096))
    except BlockingIOError:
        pass
"""))
        self.assertLess(self.wakeups(messages), 50)  # it may sleep on the socket's lock

    def test_io_uring(self):
        client, server = self.connect()
        server.setblocking(True)
        process = self.spawn(Path(SHIM).with_name("e2e_uring_echo"), stdin=server)
        server.close()
        client.sendall(bytes(REQUEST))
        select.select([client], [], [])
        try:
            read(client, REQUEST)
        except (AssertionError, ConnectionError):
            self.assertEqual(process.wait(), 77)
            self.skipTest("io_uring is not available")
        self.assert_serves(process, client)

    def test_splice(self):
        self.assert_sees_splices("select.select([0], [], [])")

    def test_splice_after_a_peek(self):
        self.assert_sees_splices("peer.recv(1, socket.MSG_PEEK)")

    def assert_sees_splices(self, wait):
        process, client = self.echo_process(f"""
import os, select, socket
os.set_blocking(0, True)
peer = socket.socket(fileno=0)
source, sink = os.pipe()
while {wait} and (size := os.splice(0, sink, 4096)):
    os.splice(source, 0, size)
""")
        trace = self.trace("--pid", process.pid)
        call(client, 20)
        client.close()
        process.wait()
        messages = self.messages(trace)
        self.assertEqual(tally(messages), {("served", REQUEST, REQUEST): 20})

    def test_reply_from_another_thread(self):
        process, client = self.echo_process("""
import os, queue, threading
os.set_blocking(0, True)
work = queue.Queue()
threading.Thread(target=lambda: [os.write(0, data) for data in iter(work.get, b"")]).start()
while True:
    work.put(os.read(0, 4096))
""")
        self.assertEqual(tally(self.assert_serves(process, client), "tid"), {(process.pid,): 100})
