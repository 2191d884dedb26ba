"""Brief runs of './dev bench protocols': real clients and servers, on new and old connections."""

import contextlib
import importlib
import os
import sys
from pathlib import Path
from unittest import mock

import servers
from tracing import TraceCase

BENCH = str(Path(__file__).resolve().parents[2] / "bench")
STEPS = 6
CALLS = 32

# The benchmarks have a harness of their own.
with mock.patch.dict(sys.modules), mock.patch.object(sys, "path", [BENCH, *sys.path]):
    del sys.modules["harness"]
    protocols = importlib.import_module("protocols")
    web = importlib.import_module("protocols.web")
    encrypted = importlib.import_module("protocols.encrypted")
rig = protocols.rig


class Protocols(TraceCase):
    def play(self, play, *arguments, options=None):
        """Returns what `play` does, and the messages."""
        traces = []

        def watching(port):
            traces.append(self.trace(*(options or ("--port", port))))
            return contextlib.nullcontext()
        try:
            played = play(*arguments, watching)
        except (rig.Skip, servers.Missing) as reason:
            self.skipTest(str(reason))
        messages = self.messages(traces[0])
        self.assertNotIn(rig.CANARY.lower().encode(), traces[0].recording.read_bytes().lower())
        return played, messages

    def check(self, name):
        played, messages = self.play(rig.play, protocols.SCENARIOS[name], STEPS)
        self.assertEqual(rig.compare_with_callers(played, messages),
                         {"right": 2 * sum(map(len, played.calls.values()))})

    def check_web(self, name, age):
        scenario = web.SCENARIOS[name]
        (_, calls), messages = self.play(web.play, scenario, CALLS, age)
        self.assertEqual(web.compare_with_callers(scenario, age, calls, messages),
                         {"right": 2 * CALLS})

    def check_encrypted(self, name, age):
        scenario = encrypted.SCENARIOS[name]
        calls, messages = self.play(encrypted.play, scenario, CALLS, age,
                                    options=("--tls", "--pid", os.getpid()))
        requests = [message for message in messages if message["protocol"] != "tls"]
        self.assertEqual(web.compare_with_callers(scenario, age, calls, requests),
                         {"right": 2 * CALLS})

    def test_tls_between_node_and_openssl(self):
        self.check_encrypted("tls_http2_nginx", "new")

    def test_tls_of_go_on_old_channels(self):
        self.check_encrypted("tls_grpc_separate", "old")

    def test_tls_needs_payloads(self):
        self.assertIn("--tls reads payloads",
                      self.whylate("trace", "--tls", "--no-payloads", code=2).err)

    def test_pipelined_http(self):
        self.check_web("http1_pipeline", "new")

    def test_http2(self):
        self.check_web("http2_node", "new")

    def test_grpc_on_an_old_channel(self):
        self.check_web("grpc_shared", "old")

    def test_postgres(self):
        self.check("postgres_pipeline")

    def test_mariadb(self):
        self.check("mariadb_several")

    def test_memcached(self):
        self.check("memcached_noreply")

    def test_dns(self):
        self.check("dns_udp")

    def test_kafka(self):
        self.check("kafka_polling")
