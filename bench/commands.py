"""How long each command takes on recordings of real services, repeated to make them long."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import WHYLATE, Bench, Failure, Row, at_least, at_most, helper, run, summary
from trace_harness import tracing
from trace_services import CONNECTIONS, on_cpu, running, servers

PERIOD_S = 10  # between copies, and longer than any load
REDIS_COMMANDS = "get", "set", "incr", "lpush", "rpop", "sadd", "hset"
TRACE_ID_END = "77b34da6a3ce929d0e0e4736"  # each copy's number comes before this


def seconds(*arguments: object) -> float:
    """Of CPU time, in all of its threads."""
    process = subprocess.Popen([WHYLATE, *map(str, arguments)], stdout=subprocess.DEVNULL,
                               stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise Failure(f"{process.args!r} exited with {process.returncode}")
    return float(usage.ru_utime + usage.ru_stime)


class Long:
    """Copies of a recording, with about that many messages in all."""

    def __init__(self, short: Path, messages: int, copies: int = 0) -> None:
        each = summary("report", short)["messages"]
        self.copies = copies or max(round(messages / each), 1)
        self.messages = self.copies * each
        self.path = short.with_suffix(".long")
        self.path.unlink(missing_ok=True)
        run(helper("repeater"), short, self.copies, PERIOD_S, self.path)


def commands_for(long: Long, has_trace_ids: bool) -> Iterator[tuple[str, list[object]]]:
    path, middle = long.path, long.copies // 2
    start_s = middle * PERIOD_S
    yield "report", ["report", path]
    yield "--explain, the middle", ["report", path, "--explain", long.messages // 2]
    yield "--explain worst", ["report", path, "--explain", "worst"]
    if has_trace_ids:
        trace_id = middle.to_bytes(4, "little").hex() + TRACE_ID_END
        yield "--trace-id, the middle", ["report", path, "--trace-id", trace_id]
    yield "--from --to, the middle", ["report", path, "--from", f"{start_s}s",
                                      "--to", f"{start_s}.2s"]
    yield "--html", ["report", path, "--html", "-"]
    for form in "jsonl", "csv", "perfetto", "hlog":
        yield f"export, {form}", ["export", path, "--format", form]
    yield "diff", ["diff", path, path]


def both_sizes(what: str, small_s: float, large_s: float, messages: int) -> Row:
    return Row(what, f"{small_s:.2f} s, and {large_s:.2f} s for ten times as many "
                     f"({large_s / messages * 1e6:.2f} µs a message)")


def time_commands(bench: Bench, short: Path, has_trace_ids: bool = False) -> Iterator[Row]:
    times: dict[str, list[float]] = {}
    copies = Long(short, bench.scale(300_000, 100_000)).copies
    for factor in 1, 10:
        long = Long(short, 0, copies * factor)
        for what, arguments in commands_for(long, has_trace_ids):
            times.setdefault(what, []).append(seconds(*arguments))
    yield Row("bytes a message", f"{long.path.stat().st_size / long.messages:.1f}, "
                                 f"for {long.messages:,}")
    for what, (small_s, large_s) in times.items():
        yield both_sizes(what, small_s, large_s, long.messages)


def redis_benchmark(port: int, *options: object) -> list[str]:
    return [*on_cpu(0), "redis-benchmark", "-h", servers.LOOPBACK, "-p", str(port),
            *map(str, options)]


def commands_redis(bench: Bench) -> Iterator[Row]:
    """each command, on Redis with seven operations at once"""
    short = bench.scratch / "redis.wlat"
    with running(servers.redis) as server, tracing("--pid", server.pid, "-o", short):
        each = redis_benchmark(server.port, "-c", 7, "-n", 14_000, "-r", 10_000)
        clients = [subprocess.Popen([*each, "-t", command], stdout=subprocess.DEVNULL)
                   for command in REDIS_COMMANDS]
        if any([client.wait() for client in clients]):
            raise Failure("redis-benchmark failed")
    yield from time_commands(bench, short)


def commands_nginx(bench: Bench) -> Iterator[Row]:
    """each command, on nginx with trace ids"""
    short = bench.scratch / "nginx.wlat"
    with running(servers.nginx) as server, tracing("--pid", server.pid, "-o", short):
        run(*on_cpu(0), "wrk", "-t1", f"-c{CONNECTIONS}", "-d1s",
            "-H", f"traceparent: 00-00000000{TRACE_ID_END}-00f067aa0ba902b7-01",
            f"http://{servers.LOOPBACK}:{server.port}/index.html")
    yield from time_commands(bench, short, has_trace_ids=True)


def commands_postgres(bench: Bench) -> Iterator[Row]:
    """each command, on PostgreSQL under pgbench"""
    short = bench.scratch / "postgres.wlat"
    with running(servers.postgres) as server, tracing("--pid", server.pid, "-o", short):
        server.load("-T", "2", "-c", "4", "-N", prefix=on_cpu(0))
    yield from time_commands(bench, short)


def commands_join(bench: Bench) -> Iterator[Row]:
    """report, on the recordings of Redis and its client"""
    calls, served = bench.scratch / "client.wlat", bench.scratch / "server.wlat"
    with running(servers.redis) as server, tracing("--pid", server.pid, "-o", served):
        run(WHYLATE, "trace", "-o", calls, "--",
            *redis_benchmark(server.port, "-n", 50_000, "-t", "get"))
    times = []
    for copies in bench.scale(6, 2), bench.scale(60, 20):
        client, server = Long(calls, 0, copies), Long(served, 0, copies)
        times.append(seconds("report", client.path, server.path))
    if not summary("report", client.path, server.path)["join"]:
        raise Failure("the recordings were not joined")
    yield both_sizes("the join", times[0], times[1], client.messages)


def commands_large(bench: Bench) -> Iterator[Row]:
    """size, report and --explain, on 10 million GETs of Redis"""
    short = bench.scratch / "redis.wlat"
    with running(servers.redis) as server, tracing("--pid", server.pid, "-o", short):
        server.load(100_000, "-c", str(CONNECTIONS), prefix=on_cpu(0))
    yield at_most("bytes a request", short.stat().st_size / 100_000, 16, "{:.1f}")
    long = Long(short, 10_000_000)
    yield at_least("messages a second through report",
                   long.messages / seconds("report", long.path) / 1e6, 5, "{:.1f}M")
    for what, number in ("first", 1), ("middle", long.messages // 2), ("last", long.messages):
        yield at_most(f"--explain, the {what}", seconds("report", long.path, "--explain", number),
                      1, "{:.2f} s")


BENCHMARKS = [commands_redis, commands_nginx, commands_postgres, commands_join, commands_large]
