"""monitor under a real Prometheus, with bad scrapers, and with little or no disk."""

import concurrent.futures
import contextlib
import json
import os
import re
import socket
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from harness import wait_until
from tracing import REPLY, REQUEST, TraceCase, exchange, send, this_network

PACKAGING = Path(__file__).resolve().parents[2] / "packaging" / "monitor"
ADDRESS = ("127.0.0.1", 9742)
PROMETHEUS = "127.0.0.1:9090"


def get(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=30) as reply:
        return reply.read().decode()


def scrape():
    return get("http://%s:%d/metrics" % ADDRESS)


def total(name):
    return sum(float(value) for value in re.findall(rf"^whylate_{name}\S* (\S+)$", scrape(), re.M))


def query(expression):
    try:
        answer = get(f"http://{PROMETHEUS}/api/v1/query?query={urllib.parse.quote(expression)}")
    except urllib.error.URLError as error:
        if getattr(error, "code", None) == 400:
            raise
        return []  # it is still starting
    return json.loads(answer)["data"]["result"]


class Monitor(TraceCase):
    def monitor(self, *arguments, **options):
        self.need_header("microhttpd.h")
        self.ends = self.connect()
        monitor = self.start("monitor", "--netns", this_network(), "--port",
                             self.ends[1].getsockname()[1], *arguments, **options)

        def ready():
            self.assertTrue(monitor.running(), monitor)
            return "whylate: tracing;" in monitor.err
        wait_until(ready, "the monitor to start")
        return monitor

    def spiky(self, count):
        """Three requests in ten are slow."""
        for number in range(count):
            send(*self.ends, REQUEST)
            if number % 10 > 6:
                time.sleep(0.002)
            send(*reversed(self.ends), REPLY)

    def test_prometheus_counts_each_kind_and_takes_the_rules_and_the_dashboard(self):
        self.need("prometheus", "promtool")
        self.monitor("--spike", "1ms", "--dir", self.directory / "flight")
        settings = self.directory / "prometheus.yml"
        settings.write_text(json.dumps({
            "rule_files": [str(PACKAGING / "alerts.yml")],
            "scrape_configs": [{"job_name": "whylate", "scrape_interval": "500ms",
                                "static_configs": [{"targets": ["%s:%d" % ADDRESS]}]}]}))
        self.spawn("prometheus", f"--config.file={settings}", f"--web.listen-address={PROMETHEUS}",
                   f"--storage.tsdb.path={self.directory / 'data'}", stderr=subprocess.DEVNULL)
        for number in range(50):
            self.ends[0].sendall(b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n")
            self.ends[1].recv(100)
            time.sleep(0.002 * (number % 10 > 6))
            self.ends[1].sendall(b"-ERR no\r\n" if number % 10 == 0 else b"$1\r\nv\r\n")
            self.ends[0].recv(100)
        wait_until(lambda: {each["metric"]["kind"]: each["value"][1] for each in query(
            "whylate_message_duration_seconds_count")} == {"served": "50", "called": "50"},
            "Prometheus to count every message")
        self.assertTrue(query('whylate_spikes_total{kind="served", cause="app_sleep"} > 0'))
        self.assertEqual(len(query('whylate_operation_errors_total{operation="GET"} == 5')), 2)
        subprocess.run(["promtool", "check", "metrics"], input=scrape(), text=True, check=True)
        dashboard = json.loads((PACKAGING / "dashboard.json").read_text())
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            expression = re.sub(r"\$\w+", ".*", target["expr"].replace("$__rate_interval", "1m"))
            wait_until(lambda: query(expression), f"an answer to {expression}")
        for name in re.findall(r"whylate_\w+", (PACKAGING / "alerts.yml").read_text()):
            self.assertTrue(query(name), name)

    def test_slow_and_malformed_scrapes_stall_nothing(self):
        monitor = self.monitor("--json")
        for text in b"", b"GET /metr", b"\xff\0\r\n\r\n", b"GET /metrics\r\n\r\n", bytes(99_999):
            self.keep(socket.create_connection(ADDRESS)).send(text)
        exchange(*self.ends, 20)
        wait_until(lambda: total("message_duration_seconds_count") == 40, "the messages")
        with self.assertRaisesRegex(urllib.error.HTTPError, "404"):
            get("http://%s:%d/other" % ADDRESS)
        second = self.whylate("monitor", "--netns", this_network(), code=1)
        self.assertIn("cannot listen", second.err)
        self.assertEqual(monitor.stop().summary["messages"], 40)

    def test_a_crowd_of_slow_scrapers_keeps_no_other_out(self):
        self.monitor()
        slow = [self.keep(socket.create_connection(ADDRESS)) for _ in range(260)]
        with concurrent.futures.ThreadPoolExecutor() as pool:
            page = pool.submit(scrape)
            while not concurrent.futures.wait([page], timeout=0.5).done:
                for client in slow:
                    with contextlib.suppress(OSError):
                        client.send(b"G")
        self.assertIn("whylate_build_info", page.result())

    def test_the_recorder_spreads_its_cap_and_its_files_replay(self):
        flight = self.directory / "flight"
        flight.mkdir()
        old, other = flight / "whylate-20200101T000000Z.wlat", flight / "notes.txt"
        for path in old, other:
            path.write_text("kept?")
            os.utime(path, (0, 0))
        monitor = self.monitor("--dir", flight, "--disk", "64KiB", "--retention", "8s",
                               "--spike", "1ms")
        wait_until(lambda: self.spiky(300) or len(list(flight.glob("*.wlat"))) >= 2, "two files")
        monitor.stop()
        self.assertEqual((old.exists(), other.exists()), (False, True))
        recordings = sorted(flight.glob("*.wlat"))
        self.assertLessEqual(max(path.stat().st_size for path in recordings), 8192)
        summary = self.report(*recordings)
        self.assertTrue(summary["complete"])
        self.assertIn("app_sleep", [cause["cause"] for cause in summary["causes"]])
        self.assertGreater(summary["messages"], 2 * summary["spikes"])

    def test_a_full_disk_stops_the_recorder_but_not_the_metrics(self):
        self.need("prlimit")
        monitor = self.monitor("--dir", self.directory / "flight", "--retention", "100s", "--spike",
                               "1ms", prefix=("prlimit", "--fsize=1500"))
        wait_until(lambda: self.spiky(100) or total("recorder_up") == 0, "the recorder to fail")
        before = total("message_duration_seconds_count")
        self.spiky(10)
        wait_until(lambda: total("message_duration_seconds_count") > before, "more messages")
        self.assertIn("spikes are not being recorded", monitor.err)

    def test_it_fails_when_its_target_dies_and_only_then(self):
        target = self.spawn("sleep", "600")
        self.monitor("--pid", target.pid).stop()
        monitor = self.monitor("--pid", target.pid, "--json")
        target.kill()
        self.assertIn("the monitored processes have ended", monitor.finish(1).err)
        self.assertEqual(monitor.summary["messages"], 0)
        self.assertIn("sh exited with status 3",
                      self.whylate("monitor", "--", "sh", "-c", "exit 3", code=1).err)
        self.whylate("monitor", "--", "true")

    def test_the_unit_s_capabilities_are_enough(self):
        self.need("setpriv")
        [listed] = re.findall(r"^AmbientCapabilities=(.*)",
                              (PACKAGING / "whylate-monitor.service").read_text(), re.M)
        held = ",".join("+" + name.removeprefix("CAP_").lower() for name in listed.split())
        self.monitor(prefix=("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
                             f"--inh-caps={held}", f"--ambient-caps={held}"))
        exchange(*self.ends, 20)
        wait_until(lambda: total("message_duration_seconds_count") > 0, "a message")
