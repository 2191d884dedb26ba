"""Real servers under their own load generators, which count the requests independently."""

import contextlib
import os

import servers
from tracing import TraceCase, tally


class Servers(TraceCase):
    def traced(self, starting):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        try:
            server = stack.enter_context(starting)
        except servers.Missing as missing:
            self.skipTest(str(missing))
        return server, self.trace("--pid", server.pid)

    def served(self, server, trace):
        messages = self.messages(trace)
        self.assertEqual(set(tally(messages, "kind", "service", "link")),
                         {("served", f"{servers.LOOPBACK}:{server.port}", "exact")})
        return messages

    def test_redis(self):
        server, trace = self.traced(servers.redis())
        requests = server.load(5000).requests + server.load(500, "-k", "0").requests
        gets = [message for message in self.served(server, trace)
                if message["reply_bytes"] == len("$-1\r\n")]
        self.assertEqual(tally(gets, "outcome", "pid"), {("ok", server.pid): requests})

    def test_nginx(self):
        connections = 8
        # On one CPU with the tracer, so that the load cannot outrun a sanitized build.
        self.addCleanup(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, self.need_cpus(1))
        server, trace = self.traced(servers.nginx(workers=2))
        requests = server.load(1, connections).requests
        messages = self.served(server, trace)
        self.assertIn(len(messages) - requests, range(connections + 1))
        self.assertGreaterEqual(max(tally(messages).values()), requests)
        self.assertNotIn((server.pid,), tally(messages, "pid"))

    def test_postgres(self):
        server, trace = self.traced(servers.postgres())
        for mode in "simple", "extended", "prepared":
            server.load("--client=2", "--transactions=30", f"--protocol={mode}")
        counts = tally(self.served(server, trace), "operation", "status", "outcome")
        for operation in ("BEGIN", "END", "SELECT abalance FROM pgbench_accounts WHERE aid = ?",
                          "UPDATE pgbench_tellers SET tbalance = tbalance + ? WHERE tid = ?"):
            self.assertEqual(counts[operation, "OK", "ok"], 3 * 2 * 30)
            self.assertEqual(counts[f"PREPARE {operation}", "OK", "ok"], 2)
