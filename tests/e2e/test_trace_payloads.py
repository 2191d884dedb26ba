"""What the kernel's hooks copy, as a capture shows it: the right bytes, or none."""

import collections
import ctypes
import os
import signal
import socket
import struct
from pathlib import Path

from harness import SHIM, WHYLATE
from tracing import TraceCase, read

REPLAY = str(Path(WHYLATE).with_name("whylate_replay"))
HAS_PAYLOAD = 1 << 6
libc = ctypes.CDLL(None, use_errno=True)


def records(capture):
    """The name and fields of each, as tests/replay/capture_format.c stores them."""
    at = len("whylate capture\n")

    def number():
        nonlocal at
        value = shift = 0
        while True:
            value, shift, at = value | (capture[at] & 127) << shift, shift + 7, at + 1
            if capture[at - 1] < 128:
                return value

    def text():
        nonlocal at
        size = number()
        at += size
        return capture[at - size:at]
    layouts = [(text().decode(), [(text().decode(), number()) for _ in range(number())])
               for _ in range(number())]
    while at < len(capture) - 4:
        name, fields = layouts[number()]
        yield name, {field: text() if coding == 2 else number() for field, coding in fields}


def copies(capture):
    """By kind of event and local port: a stream's bytes in their places, or datagrams in a row."""
    pieces, starts = collections.defaultdict(bytes), {}
    seen = collections.defaultdict(bytearray)
    for name, event in records(capture):
        if name == "payload":
            pieces[event["cpu"], event["flags"]] += event["data"].ljust(event["size"], b"\0")
        elif name in ("read", "send", "arrived", "left") and event["flags"] & HAS_PAYLOAD:
            data = pieces.pop((event["cpu"], name in ("arrived", "left")))
            key = name, event["flow.local_port"]
            at = len(seen[key])
            if not event["flow.is_udp"]:
                start = event["position"] - (event["bytes"] if name == "read" else 0)
                at = (start - starts.setdefault(key, start)) % 2**32
            seen[key][at:at + len(data)] = data
    return seen


def parts(data):
    return [data[:1], b"", data[1:700], data[700:]]


def read_with(function):
    def reader(end, size):
        while size > 0:
            size -= function(end, [bytearray(each) for each in (3, 0, 500, 9000)])
    return reader


def many_messages(call, end, buffers):
    """Calls sendmmsg() or recvmmsg() with a message for each buffer."""
    lists = [ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(each), len(each)))
             for each in buffers]
    headers = b"".join(struct.pack("PIPNPNi4xI4x", 0, 0, ctypes.addressof(each), 1, 0, 0, 0, 0)
                       for each in lists)
    return call(end.fileno(), ctypes.create_string_buffer(headers), len(buffers), 0, None)


def send_many(end, messages):
    many_messages(libc.sendmmsg, end, [ctypes.create_string_buffer(m, len(m)) for m in messages])


WAYS = {
    "write and read": (lambda end, data: os.write(end.fileno(), data),
                       read_with(lambda end, _: len(os.read(end.fileno(), 5000)))),
    "send and recv": (socket.socket.sendall, read),
    "writev and readv": (lambda end, data: os.writev(end.fileno(), parts(data)),
                         read_with(lambda end, buffers: os.readv(end.fileno(), buffers))),
    "sendmsg and recvmsg": (lambda end, data: end.sendmsg(parts(data)),
                            read_with(lambda end, buffers: end.recvmsg_into(buffers)[0])),
    "sendmmsg": (lambda end, data: send_many(end, [data[:900], data[900:]]), read),
}


def port(end):
    return end.getsockname()[1]


class Copying(TraceCase):
    def begin(self, *arguments):
        """The reader is stopped, so that it asks for no fewer bytes."""
        if not os.path.exists(REPLAY):
            self.skipTest("whylate_replay is not built")
        self.capture = self.path(".capture")
        self.tracer = self.trace(*arguments, binary=REPLAY,
                                 env={"WHYLATE_CAPTURE": str(self.capture)})
        self.tracer.send(signal.SIGSTOP)

    def end(self):
        self.tracer.send(signal.SIGCONT)
        self.tracer.stop()
        if "TCP send calls" in str(self.tracer.summary["blind_spots"]):
            self.skipTest("no hook here shows TCP's send calls")
        return copies(self.capture.read_bytes())

    def datagram_ends(self):
        ends = [self.bound(kind=socket.SOCK_DGRAM) for _ in range(2)]
        for end, other in ends, ends[::-1]:
            end.connect(other.getsockname())
        return ends

    def test_every_call_gives_the_stream_or_the_datagram(self):
        self.begin()
        expected = {}
        for writer, reader in WAYS.values():
            client, server = self.connect()
            messages = [os.urandom(size) for size in (1000, 40_000, 1001, 33_000)]
            for data in messages:
                writer(client, data)
                reader(server, len(data))
            expected["send", port(client)] = expected["read", port(server)] = b"".join(messages)
        client, server = self.datagram_ends()
        datagrams = [os.urandom(size) for size in (40, 300, 50, 60, 70)]
        send_many(client, datagrams[:2])
        server.recv(100)
        server.recvmsg_into([bytearray(7), bytearray(500)])
        # Only its first batch shows that a socket's bytes must be taken from its packets.
        for batch in datagrams[2:3], datagrams[3:]:
            send_many(client, batch)
            many_messages(libc.recvmmsg, server, [ctypes.create_string_buffer(99) for _ in batch])
        expected["left", port(client)] = b"".join(datagrams)
        expected["read", port(server)] = b"".join(datagrams[:2])
        expected["arrived", port(server)] = b"".join(datagrams[3:])
        seen = self.end()
        self.assertEqual([key for key in {*seen, *expected} if seen[key] != expected.get(key)], [])

    def test_calls_that_leave_no_bytes_in_a_buffer_give_none(self):
        self.begin()
        client, server = self.connect()
        with self.path().open("w+b", buffering=0) as file:
            file.write(bytes(300))
            os.sendfile(client.fileno(), file.fileno(), 0, 300)
        server.recv(100, socket.MSG_PEEK)
        server.recv_into(bytearray(b"stale" * 20), 100, socket.MSG_TRUNC)
        pipe = os.pipe()
        for end in pipe:
            self.addCleanup(os.close, end)
        os.splice(server.fileno(), pipe[1], 100)
        self.assertEqual(self.end(), {})

    def test_io_uring_gives_no_wrong_bytes(self):
        self.begin()
        client, server = self.connect()
        echo = self.spawn(Path(SHIM).with_name("e2e_uring_echo"), stdin=server)
        served = port(server)
        server.close()
        try:
            client.sendall(data := os.urandom(30))
            read(client, len(data))
        except (AssertionError, ConnectionError):
            self.skipTest(f"io_uring does not work here (exit code {echo.wait()})")
        seen = self.end()
        self.assertEqual((seen["read", served], seen["send", served]), (b"", data))

    def talk(self, *ends):
        for client, server in ends:
            client.sendall(b"PING\r\n")
            read(server, 6)

    def test_no_payloads_reads_no_byte(self):
        self.begin("--no-payloads")
        self.talk(self.connect(), self.datagram_ends())
        self.end()
        kinds = {name for name, _ in records(self.capture.read_bytes())}
        self.assertEqual(kinds & {"read", "payload"}, {"read"})

    def test_only_traced_sockets_are_read(self):
        listener = self.listen()
        self.begin("--port", port(listener))
        client, server = self.connect(listener)
        # In this order, since the calls that a request's thread makes are traced too.
        self.talk(self.connect(), self.datagram_ends(), (client, server))
        self.assertEqual(set(self.end()), {("send", port(client)), ("read", port(server))})
