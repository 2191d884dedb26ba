"""Incidents in memcached, whose threads each run a loop for some of the connections."""

import random

from incidents.clients import Memcached
from incidents.score import Incident, Root
from incidents.stage import Stage, confirm, servers, use_up_quota, within


def get(chance: random.Random) -> str:
    return f"get key{chance.randrange(1000)}"


def dump(stage: Stage) -> None:
    """A tool lists the keys."""
    server = stage.enter_context(servers.memcached((), ("-t", "1", "-o", "no_lru_maintainer")))
    admin = stage.connect(Memcached, server.port)
    admin.ask("".join(f"set {key} 0 0 1 noreply\r\n1\r\n" for key in range(150_000)) + "get 1")
    with stage.serving([server.pid], Memcached, server.port, get, 2000):
        for _ in stage.times(16, 0.1):
            with stage.plant(client=admin.address):
                confirm(len(admin.ask("stats cachedump 1 0")) > 1 << 20, "a long list")


def quota(stage: Stage) -> None:
    cgroup = stage.cgroup("cpu")
    server = stage.enter_context(servers.memcached(within(cgroup)))
    with stage.serving([server.pid], Memcached, server.port, get):
        use_up_quota(stage, cgroup)


INCIDENTS = [
    # It exports no names, so the root is the request.
    Incident("memcached_dump", "memcached: a dump of its keys", dump, Root("app_work")),
    Incident("memcached_quota", "memcached: its cgroup's CPU quota runs out", quota,
             Root("throttled", "quota", "whylate-bench"), late_ns=10_000_000),
]
