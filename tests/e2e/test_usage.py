"""Flags, units and help."""

from harness import Case

WRONG = {
    "": "Usage",
    "pign": "did you mean 'ping'",
    "ping --conections 2": "did you mean --connections",
    "ping -z": "unknown option",
    "ping -n": "needs a value",
    "ping -n 0": "out of range",
    "ping -n -1": "-n",
    "ping -n 1.5": "-n",
    "ping -n 99999999999999999999": "-n",
    "ping -n 5 -d 1s": "not both",
    "ping -d 5parsecs": "-d",
    "ping -d nan": "-d",
    "ping -b 0": "out of range",
    "ping -b 1025KiB": "out of range",
    "ping -b 65508 --udp": "too large for UDP",
    "ping --udp --depth 200": "128",
    "ping --udp=yes": "takes no value",
    "ping -p 65536": "out of range",
    "ping -4 -6": "not both",
    "ping --rate 0": "--rate",
    "ping --wait fast": "spin|block",
    "ping --cpu 3-1": "--cpu",
    "ping --threads 3 --connections 2": "needs a connection",
    "ping --depth 10k --connections 2": "16,384",
    "ping --warmup soon": "--warmup",
    "ping --spike often": "--spike",
    "ping --fail-if p99": "quotes",
    "ping --fail-if p99>50": "--fail-if",
    "ping --json --each": "export",
    "ping -o -": "needs a file",
    "report": "name a recording",
    "export x --format xml": "jsonl|csv",
}
WRONG_ADDRESSES = {
    "ping 127.0.0.1 127.0.0.2": "one too many",
    "ping 127.0.0.1:0": "port",
    "ping 127.0.0.1:1 -p 2": "twice",
    "ping [::1]80": "not a host",
    "ping [::1": "not a host",
    "ping tcp://127.0.0.1:80": "not a host",
    "serve 9000": "-p",
    "serve --threads 0": "out of range",
}


class Usage(Case):
    def assert_refused(self, lines):
        for line, complaint in lines.items():
            with self.subTest(line):
                result = self.whylate(*line.split(), code=2)
                self.assertIn(complaint, result.err)
                self.assertIn("--help", result.err)
                self.assertEqual(result.out, "")

    def test_wrong_usage(self):
        self.assert_refused(WRONG)

    def test_wrong_addresses(self):
        self.enter_network_namespace()  # one that got through must reach no one
        self.assert_refused(WRONG_ADDRESSES)

    def test_units(self):
        for rule, ns in (("20us", 20_000), ("20µs", 20_000), ("1.5 ms", 1_500_000)):
            self.assertEqual(self.ping("-n", 5, "--spike", rule)["threshold_ns"], ns)
        facts = self.ping("-b4KiB", "--count=0.01k", "--rate", "2k")["facts"]
        self.assertEqual([facts["bytes"], facts["count"], facts["rate"]], ["4096", "10", "2000"])

    def test_count_past_32_bits(self):
        ping = self.start_ping(until=("-n", 2**32 + 1))
        self.assertEqual(ping.stop().summary["facts"]["count"], str(2**32 + 1))
        self.assertGreater(ping.summary["messages"], 1)

    def test_cpu_that_is_not_there(self):
        for command in (("ping",), ("serve", "-p", 0, "--bind", "127.0.0.1")):
            result = self.whylate(*command, "--cpu", 1023, code=None)
            self.assertIn(result.popen.returncode, (1, 2))
            self.assertIn("1023", result.err)
            self.assertEqual(result.out, "")

    def test_help_and_version(self):
        self.assertRegex(self.whylate("--version").out, r"^whylate \d+\.\d+")
        for command in ("ping", "serve", "report", "export"):
            self.assertIn(command, self.whylate("--help").out)
            text = self.whylate(command, "--help").out
            self.assertIn(f"Usage: whylate {command}", text)
            self.assertEqual(self.whylate("help", command).out, text)
