"""Brief runs of the incidents of './dev bench incidents', graded by its rules."""

import contextlib
import importlib
import sys
from pathlib import Path
from unittest import mock

import servers
from replaying import ReplayCase

BENCH = str(Path(__file__).resolve().parents[2] / "bench")

# The benchmarks have a harness of their own.
with mock.patch.dict(sys.modules), mock.patch.object(sys, "path", [BENCH, *sys.path]):
    del sys.modules["harness"]
    incidents = importlib.import_module("incidents")


class Incidents(ReplayCase):
    @contextlib.contextmanager
    def tracer(self, pids):
        trace = self.trace("--pid", pids)
        yield
        trace.stop()

    def check_digest(self, now):
        """There is none: with so many processes and stacks, it would be too long to read."""

    def graded(self):
        # The incident that the test is named after.
        incident = incidents.INCIDENTS[self.stem.name]

        @self.captured
        def run():
            try:
                with incidents.stage.Stage(self.tracer, is_brief=True) as stage:
                    incident.play(stage)
            except servers.Missing as missing:
                self.skipTest(str(missing))
            return {"truth": stage.truth}
        result = incidents.score.score(incident, run.truth, run.messages, run.summary)
        self.assertEqual([(grade.message["number"], grade.why)
                          for grade in result.victims + result.others if grade.word == "wrong"], [])
        if incident.root:
            self.assertGreaterEqual(len(result.victims), 4)
            self.assertGreaterEqual(result.counts["right"], incident.target * len(result.victims),
                                    result.counts)
            self.assertTrue(result.is_first, result.first_finding)
        return run

    def check(self):
        self.graded()

    def test_go_mutex(self):
        holder = self.graded().summary["findings"][0]["holder"]
        self.assertEqual(holder["cause"], "upstream")
        # Of the many frames of net/http, only the ends come before the program's.
        self.assertEqual(holder["stack"][1], "...")
        self.assertEqual(holder["stack"][4:6], ["main.askBackend", "main.(*stock).save"])

    test_redis_keys = test_redis_fork = test_redis_expiry = test_redis_fsync = check
    test_redis_burst = test_redis_pipelined = test_node_loop = test_node_crypto = check
    test_node_gc = test_node_pool_full = check
    test_java_spell_hands_back = test_java_monitor_replies = test_java_pool_reads = check
    test_pg_row_lock = test_pg_long_lock = test_pg_no_index = test_pg_memory = check
    test_aiohttp_sleep = test_flask_work = check
    test_grpc_sleep = check
    test_pg_healthy = test_tiers = test_maria_table_lock = check
