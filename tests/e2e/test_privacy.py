"""A secret is in every key, value, literal, path, header and password, and in no output."""

import contextlib
import http.client
import os
import ssl

import servers
import test_trace_protocols as real
from harness import wait_until
from test_monitor import scrape
from tracing import TraceCase, this_network


class Canary(TraceCase):
    def is_read_in_tls(self, port):
        """The server is new to the traces, so its first requests only get it probed."""
        context = ssl.create_default_context(cafile=os.environ["TLS_PEM"])
        secret = real.rig.CANARY
        with contextlib.closing(http.client.HTTPSConnection(servers.LOOPBACK, port,
                                                            context=context)) as connection:
            connection.request("PUT", f"/healthz?{secret}", secret, {"Cookie": secret})
            connection.getresponse().read()
        return "PUT /healthz" in scrape()

    def play(self):
        def watching(_):
            return contextlib.nullcontext()
        try:
            for name in "redis_pipeline", "mariadb_several", "memcached_noreply", "dns_udp":
                real.rig.play(real.protocols.SCENARIOS[name], 2, watching)
            for name in "http1_pipeline", "http2_node":
                real.web.play(real.web.SCENARIOS[name], real.CALLS, "new", watching)
            with real.encrypted.certified(), real.encrypted.nginx("", "1.3") as server:
                wait_until(lambda: self.is_read_in_tls(server.port), "nginx to be probed")
        except (real.rig.Skip, servers.Missing) as reason:
            self.skipTest(str(reason))

    def test_no_recording_page_metric_or_log_holds_it(self):
        self.need_header("microhttpd.h")
        flight = self.directory / "flight"
        # Every request is a spike, so that each is kept with all its evidence.
        trace = self.trace("--tls", "--spike", "1ns", "--each", output=())
        monitor = self.start("monitor", "--netns", this_network(), "--spike", "1ns",
                             "--dir", flight, "--tls")
        wait_until(lambda: "whylate: tracing;" in monitor.err, "the monitor to start")
        self.play()
        wait_until(lambda: "/cart" in scrape(), "a route in the metrics")
        outputs = {"metrics": scrape()}
        for name, process in ("trace", trace), ("monitor", monitor):
            process.stop()
            outputs[f"the log of {name}"] = process.out + process.err
        self.assertLessEqual({"redis", "mysql", "memcached", "dns", "http1", "http2"},
                             {message["protocol"] for message in self.export(trace.recording)})
        [kept, *later] = flight.glob("*.wlat")
        page = self.path(".html")
        for arguments in (("report", "--json"), ("report", "--explain", "worst"), ("export",),
                          ("report", "--html", page)):
            outputs[arguments] = self.whylate(*arguments, trace.recording).out
        for path in trace.recording, page, kept, *later:
            outputs[path] = path.read_text("latin-1")
        self.assertEqual([name for name, text in outputs.items()
                          if real.rig.CANARY.lower() in text.lower()], [])
