"""Many requests at once on each connection to a real Redis, against the client's own record."""

import collections
import contextlib
import select
import socket
import time

import servers
from harness import LOOPBACK, PATIENCE
from tracing import TraceCase, of_kind, tally

CALLERS = 16


def bulk(word):
    return b"$%d\r\n%s\r\n" % (len(word), word)


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(map(bulk, words))


def pairs(count, size):
    """Commands that set and get a value, with their names and replies."""
    value = b"v" * size
    return [("SET", command(b"SET", b"%d" % size, value), b"+OK\r\n"),
            ("GET", command(b"GET", b"%d" % size), bulk(value))] * (count // 2)


class Caller:
    def __init__(self, port):
        self.since_ns = time.monotonic_ns()  # a first call includes its connect
        self.end = socket.create_connection((LOOPBACK, port))
        self.address = "%s:%d" % self.end.getsockname()
        self.log = []  # of each command: its name and sizes, and the times that it lay between
        self.end.setblocking(False)

    def run(self, pipeline):
        """Its sends are often short, since it reads replies as they come."""
        unsent, wanted = b"".join(each[1] for each in pipeline), sum(len(e[2]) for e in pipeline)
        start_ns = time.monotonic_ns() if self.log else self.since_ns
        while wanted:
            readable, writable, _ = select.select([self.end], [self.end] if unsent else [], [],
                                                  PATIENCE)
            assert readable or writable
            unsent = unsent[self.end.send(unsent):] if writable else unsent
            wanted -= len(self.end.recv(1 << 16)) if readable else 0
        self.log += [((name, len(request), len(reply)), start_ns, time.monotonic_ns())
                     for name, request, reply in pipeline]


class Pipelines(TraceCase):
    def setUp(self):
        super().setUp()
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        try:
            self.server = stack.enter_context(servers.redis())
        except servers.Missing as missing:
            self.skipTest(str(missing))

    def caller(self):
        caller = Caller(self.server.port)
        self.addCleanup(caller.end.close)
        return caller

    def assert_as_logged(self, trace, callers):
        messages = self.messages(trace)
        if "TCP send calls" in str(trace.summary["blind_spots"]):
            self.skipTest("no hook here shows TCP's send calls")
        self.assertEqual(set(tally(messages, "protocol", "link", "outcome", "status")),
                         {("redis", "exact", "ok", "OK")})
        for kind, address in ("served", "remote"), ("called", "local"):
            by_caller = collections.defaultdict(list)
            for message in of_kind(kind, messages):
                by_caller[message[address]].append(message)
            for caller in callers:
                own = by_caller[caller.address]
                own.sort(key=lambda each, first=own[0]["sequence"]: (
                    each["sequence"] - first + 2**31) % 2**32)
                self.assertEqual([(m["operation"], m["bytes"], m["reply_bytes"]) for m in own],
                                 [facts for facts, _, _ in caller.log])
                for message, (_, start_ns, end_ns) in zip(own, caller.log):
                    self.assertLessEqual(start_ns, message["start_ns"], message)
                    self.assertLessEqual(message["start_ns"] + message["total_ns"], end_ns, message)

    def test_sixteen_callers_on_old_and_new_connections(self):
        callers = [self.caller() for _ in range(CALLERS // 2)]
        for caller in callers:
            caller.run(pairs(2, 1))
            caller.log.clear()
        trace = self.trace()
        callers += [self.caller() for _ in range(CALLERS // 2)]
        for count, size in (100, 1000), (16, 3), (2, 10), (16, 1000):
            for caller in callers:
                caller.run(pairs(count, size))
        self.assert_as_logged(trace, callers)

    def test_sends_that_are_long_or_cut_short(self):
        trace = self.trace()
        roomy, narrow = self.caller(), self.caller()
        narrow.end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8192)
        for caller, count, size in (narrow, 200, 1000), (roomy, 2, 700_000), (narrow, 2, 700_000):
            caller.run(pairs(count, size))
            caller.run(pairs(4, 5))
        self.assert_as_logged(trace, [roomy, narrow])
