"""A network for guest tests: a client and a server, with a router between them to impair."""

import json
import os
import subprocess

from harness import Case

CLIENT, SERVER = "10.0.1.2", "10.0.2.2"


def run(command):
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


def inside(namespace):
    """The `prefix` that starts a process in that namespace."""
    return ("nsenter", f"--net=/run/netns/{namespace}")


class RoutedCase(Case):
    """Makes the namespaces client, router and server.

    The ends' devices are eth0, and the router's are to_client and to_server. A qdisc on an end
    delays a packet before its transmit stamp; only one on the router is a delay on the path.
    """

    def setUp(self):
        super().setUp()
        if "WHYLATE_GUEST" not in os.environ:
            self.skipTest("runs only in a guest: ./dev test --guests")
        self.add_namespace("router")
        subprocess.run([*inside("router"), "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"],
                       check=True)
        for end, address in ("client", CLIENT), ("server", SERVER):
            gateway = address.rpartition(".")[0] + ".1"
            self.add_namespace(end)
            self.ip("router", f"link add to_{end} type veth peer name eth0 netns {end}",
                    f"address add {gateway}/24 dev to_{end}", f"link set to_{end} up")
            self.ip(end, f"address add {address}/24 dev eth0", "link set eth0 up",
                    f"route add default via {gateway}")

    def add_namespace(self, name):
        run(f"ip netns add {name}")
        self.addCleanup(run, f"ip netns delete {name}")

    def ip(self, namespace, *commands):
        subprocess.run(["ip", "-n", namespace, "-batch", "-"], input="\n".join(commands) + "\n",
                       text=True, check=True)

    def netem(self, settings, namespace="router", device="to_server"):
        run(f"tc -n {namespace} qdisc replace dev {device} root netem {settings}")

    def qdisc(self, namespace="router", device="to_server"):
        """Its counters, among them "packets" and "drops"."""
        return json.loads(run(f"tc -n {namespace} -json -s qdisc show dev {device}"))[0]
