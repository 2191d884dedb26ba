"""Incidents from Redis's guide to latency. Its SLOWLOG and latency monitor confirm each."""

import contextlib
import os
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial

from harness import cpus, run
from incidents.clients import Redis
from incidents.score import Incident, Root
from incidents.stage import Stage, back_up, confirm, log_of, servers, use_up_quota, within

OPTIONS = ("--enable-debug-command", "yes", "--latency-monitor-threshold", "2",
           "--slowlog-log-slower-than", "2000")
KEYS = Root("app_work", name="keysCommand", rivals="getCommand")
HOG = """
import os, sys, time
print("backup", end="", file=open("/proc/self/comm", "w"), flush=True)
os.sched_setaffinity(0, [int(sys.argv[1])])
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
start = time.monotonic_ns()
while time.monotonic_ns() < start + 40e6: pass
print(start, time.monotonic_ns(), flush=True)
os._exit(0)
"""


class Server:
    def __init__(self, stage: Stage, *options: str, prefix: Sequence[str] = ()) -> None:
        server = stage.enter_context(servers.redis(prefix, OPTIONS + options))
        self.stage, self.pid, self.port = stage, server.pid, server.port
        self.admin = stage.connect(Redis, self.port)

    @contextlib.contextmanager
    def serving(self, logged: str, command: str = "GET key:{}") -> Iterator[None]:
        """`logged` is a command in the SLOWLOG, or an event of the latency monitor."""
        self.admin.ask("SLOWLOG RESET")
        self.admin.ask("LATENCY RESET")
        with self.stage.serving([self.pid], Redis, self.port,
                                lambda chance: command.format(chance.randrange(1000))):
            yield
        self.confirm(logged)

    def confirm(self, logged: str) -> None:
        log = self.admin.ask("SLOWLOG GET") + self.admin.ask("LATENCY LATEST")
        confirm(logged.encode() in log, logged)

    def block(self, command: str) -> None:
        with self.stage.plant(client=self.admin.address):
            self.admin.ask(command)


def repeated(count: int, arguments: str) -> str:
    """A command that makes a call for each `i`."""
    return f'EVAL "for i = 1, {count} do redis.call({arguments}) end" 0'


def slow_command(setup: str, command: str, stage: Stage) -> None:
    redis = Server(stage)
    redis.admin.ask(setup)
    with redis.serving(command.split()[0]):
        for _ in stage.times(8):
            redis.block(command)


def big_delete(stage: Stage) -> None:
    redis = Server(stage)
    for number in range(4):
        redis.admin.ask(repeated(200_000, f"'sadd', 'set{number}', 'member' .. i"))
    with redis.serving("DEL"):
        for number in stage.times(4):
            redis.block(f"DEL set{number}")


def fork(stage: Stage) -> None:
    redis = Server(stage)
    redis.admin.ask("DEBUG POPULATE 250000 key 4000")
    with redis.serving("fork"):
        for _ in stage.times(8):
            redis.block("BGSAVE")
            # Later, the child may take the CPU, and that is another cause.
            [fork_us] = re.findall(rb"latest_fork_usec:(\d+)", redis.admin.ask("INFO stats"))
            plant = stage.truth["plants"][-1]
            plant.update(until_ns=plant["end_ns"], end_ns=plant["start_ns"] + 1000 * int(fork_us))
            time.sleep(0.1)
            # As Redis itself cancels a save. The rest of it would only make the run longer.
            os.kill(int(re.findall(r"started by pid (\d+)", log_of(redis.pid))[-1]), signal.SIGUSR1)
            while b"rdb_bgsave_in_progress:1" in redis.admin.ask("INFO persistence"):
                time.sleep(0.05)


def expiry(stage: Stage) -> None:
    redis = Server(stage)
    redis.admin.ask("DEBUG SET-ACTIVE-EXPIRE 0")
    count = 150_000 if stage.is_brief else 600_000
    redis.admin.ask(repeated(count, "'set', i, 1, 'px', 1"))
    with redis.serving("expire-cycle"), stage.plant():
        redis.admin.ask("DEBUG SET-ACTIVE-EXPIRE 1")
        while int(redis.admin.ask("DBSIZE")[1:]):
            time.sleep(0.05)


def fsync(stage: Stage) -> None:
    redis = Server(stage, "--appendonly", "yes", "--appendfsync", "always")
    with redis.serving("aof-fsync-always", "SET key:{} 1"):
        back_up(stage, redis.pid, 4)


def neighbour(stage: Stage) -> None:
    cpu, *others = cpus()
    os.sched_setaffinity(0, others)  # or the load would stop too
    stage.callback(os.sched_setaffinity, 0, [cpu, *others])
    redis = Server(stage, prefix=["taskset", "-c", str(cpu)])
    with redis.serving(""):
        for _ in stage.times(8):
            stamps = run(sys.executable, "-c", HOG, cpu).split()
            with stage.plant(start_ns=int(stamps[0]), end_ns=int(stamps[1])):
                pass


def quota(stage: Stage) -> None:
    cgroup = stage.cgroup("cpu")
    with Server(stage, prefix=within(cgroup)).serving(""):
        use_up_quota(stage, cgroup)


def burst(stage: Stage) -> None:
    """Real overload: many ordinary requests come at once, and none of them is to blame."""
    redis = Server(stage)
    command = 'EVAL "for i = 1, 60000 do end" 0'
    crowd = [stage.connect(Redis, redis.port) for _ in range(48)]
    with stage.serving([redis.pid], Redis, redis.port, lambda _: command, 500):
        for _ in stage.times(8):
            with stage.plant():
                for client in crowd:
                    client.send(command)
                for client in crowd:
                    client.wait()


def healthy(stage: Stage) -> None:
    redis = Server(stage)
    with redis.serving("", "INCR key:{}"):
        time.sleep(2)


INCIDENTS = [
    Incident("redis_keys", "Redis: KEYS",
             partial(slow_command, "DEBUG POPULATE 200000", "KEYS *nothing*"), KEYS),
    Incident("redis_fork", "Redis: a fork of a 1 GB heap", fork,
             Root("app_work", name="(?i)fork|clone", rivals="getCommand")),
    # Only the long cycles, of 25 ms, can be told from noise without the program's help.
    Incident("redis_expiry", "Redis: mass expiry", expiry,
             Root("app_work", name="activeExpireCycle", rivals="getCommand"), late_ns=5_000_000),
    Incident("redis_fsync", "Redis: appendfsync always beside a backup", fsync,
             Root("app_sleep", "disk", r"appendonly\.aof", is_everyday=True), late_ns=5_000_000),
    Incident("redis_delete", "Redis: DEL of a large set", big_delete,
             Root("app_work", name="delGenericCommand|delCommand|freeSetObject|dictRelease")),
    Incident("redis_script", "Redis: a slow Lua script",
             partial(slow_command, "PING", 'EVAL "for i = 1, 10000000 do end" 0'),
             Root("app_work", name="evalGenericCommand|evalCommand|lua", rivals="getCommand")),
    Incident("redis_sleep", "Redis: a command that sleeps",
             partial(slow_command, "PING", "DEBUG SLEEP 0.05"),
             Root("app_sleep", "timer", "debugCommand")),
    Incident("redis_neighbour", "Redis: a neighbour takes its CPU", neighbour,
             Root("preempted", name="backup")),
    Incident("redis_quota", "Redis: its cgroup's CPU quota runs out", quota,
             Root("throttled", "quota", "whylate-bench"), late_ns=10_000_000),
    Incident("redis_burst", "Redis: a burst of ordinary requests", burst, Root("app_backlog"),
             late_ns=5_000_000),
    Incident("redis_healthy", "Redis, healthy", healthy, None),
]
