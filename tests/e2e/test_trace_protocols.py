"""Brief runs of './dev bench protocols': real clients and servers, on new and old connections."""

import contextlib
import importlib
import sys
from pathlib import Path
from unittest import mock

import servers
from tracing import TraceCase

BENCH = str(Path(__file__).resolve().parents[2] / "bench")
STEPS = 6

# The benchmarks have a harness of their own.
with mock.patch.dict(sys.modules), mock.patch.object(sys, "path", [BENCH, *sys.path]):
    del sys.modules["harness"]
    protocols = importlib.import_module("protocols")
rig = protocols.rig


class Protocols(TraceCase):
    def check(self, name):
        traces = []

        def watching(port):
            traces.append(self.trace("--port", port))
            return contextlib.nullcontext()
        try:
            played = rig.play(protocols.SCENARIOS[name], STEPS, watching)
        except (rig.Skip, servers.Missing) as reason:
            self.skipTest(str(reason))
        self.assertEqual(rig.compare_with_callers(played, self.messages(traces[0])),
                         {"right": 2 * sum(map(len, played.calls.values()))})
        self.assertNotIn(rig.CANARY.lower().encode(), traces[0].recording.read_bytes().lower())

    def test_postgres(self):
        self.check("postgres_pipeline")

    def test_mariadb(self):
        self.check("mariadb_several")

    def test_memcached(self):
        self.check("memcached_noreply")

    def test_dns(self):
        self.check("dns_udp")
