"""Incidents in PostgreSQL. Its log of lock waits and slow statements confirms each."""

import random
import re
import time
from collections.abc import Sequence

from harness import run
from incidents.clients import Postgres
from incidents.score import Incident, Root
from incidents.stage import Stage, back_up, confirm, log_of, servers, within

OPTIONS = ("--log_lock_waits=on", "--log_min_duration_statement=2", "--jit=off")
RATE = 500


class Server:
    def __init__(self, stage: Stage, *options: str, prefix: Sequence[str] = ()) -> None:
        started = stage.enter_context(servers.postgres(prefix, OPTIONS + options))
        self.pid, self.port = started.pid, started.port
        self.admin = stage.connect(Postgres, self.port)

    def confirm(self, pattern: str) -> None:
        confirm(re.search(pattern, log_of(self.pid)), pattern)


def look_up(chance: random.Random) -> str:
    return f"SELECT abalance FROM pgbench_accounts WHERE aid = {chance.randrange(1, 1000)}"


def update(row: int) -> str:
    return f"UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = {row}"


def mixed(chance: random.Random) -> str:
    return update(chance.randrange(1, 4)) if chance.random() < 0.5 else look_up(chance)


def row_lock(stage: Stage) -> None:
    server = Server(stage, "--deadlock_timeout=100ms")  # a wait is logged after so long
    with stage.serving([server.pid], Postgres, server.port, mixed, RATE):
        for _ in stage.times(6):
            with stage.plant(holder=server.admin.pid, holder_did="app_sleep"):
                server.admin.ask(f"BEGIN; {update(1)}; SELECT pg_sleep(0.2); COMMIT")
    server.confirm(f"holding the lock: {server.admin.pid}")


def long_lock(stage: Stage) -> None:
    server = Server(stage)
    busy = stage.connect(Postgres, server.port)
    seconds = 1.2 if stage.is_brief else 3
    with stage.serving([server.pid], Postgres, server.port, look_up, RATE, connections=32):
        busy.send(f"DO $$ BEGIN WHILE clock_timestamp() < now() + interval '{seconds} s' "
                  "LOOP END LOOP; END $$")
        with stage.plant(holder=server.admin.pid, bystander=busy.pid):
            server.admin.ask("BEGIN; LOCK TABLE pgbench_accounts")
            time.sleep(seconds)
            server.admin.ask("COMMIT")
        busy.wait()
    server.confirm(f"holding the lock: {server.admin.pid}")


def advisory_lock(stage: Stage) -> None:
    """The holder computes."""
    server = Server(stage, "--deadlock_timeout=20ms")
    with stage.serving([server.pid], Postgres, server.port,
                       lambda _: "SELECT pg_advisory_xact_lock_shared(1)", RATE):
        for _ in stage.times(6):
            with stage.plant(holder=server.admin.pid, holder_did="app_work"):
                server.admin.ask("SELECT pg_advisory_xact_lock(1); SELECT count(*) FROM "
                                 "pgbench_accounts, pgbench_tellers WHERE md5(aid || '' || tid) "
                                 "< '0' AND tid < 4")
    server.confirm(f"holding the lock: {server.admin.pid}")


def commits(stage: Stage) -> None:
    """One backend flushes the log, and the others wait for it."""
    server = Server(stage, "--fsync=on")
    with stage.serving([server.pid], Postgres, server.port, lambda chance: "INSERT INTO "
                       f"pgbench_history (aid) VALUES ({chance.randrange(1000)})", RATE):
        back_up(stage, server.pid, 4)
    server.confirm(r"duration: .*INSERT")


def slow_query(stage: Stage, server: Server, query: str, count: int) -> None:
    server.admin.ask(query)
    with stage.serving([server.pid], Postgres, server.port, look_up, RATE):
        for _ in stage.times(count, 0.04):
            with stage.plant(client=server.admin.address, alone=True):
                server.admin.ask(query)
    server.confirm(r"duration: .*" + re.escape(query))


def no_index(stage: Stage) -> None:
    slow_query(stage, Server(stage), "SELECT aid FROM pgbench_accounts WHERE abalance = 7", 40)


def sort(stage: Stage) -> None:
    slow_query(stage, Server(stage), "SELECT aid FROM pgbench_accounts WHERE aid < 15000 "
               "ORDER BY ARRAY[0, 0, 0, 0, 0, 0, hashint4(aid)] OFFSET 15000", 16)


def alter_table(stage: Stage) -> None:
    """Readers queue behind an ALTER TABLE, which itself waits for an idle transaction."""
    server = Server(stage, "--deadlock_timeout=100ms")
    migration = stage.connect(Postgres, server.port)
    with stage.serving([server.pid], Postgres, server.port, look_up, RATE):
        for number in stage.times(4):
            server.admin.ask("BEGIN; SELECT FROM pgbench_accounts LIMIT 1")
            migration.send(f"ALTER TABLE pgbench_accounts ADD COLUMN added{number} int")
            with stage.plant(holder=server.admin.pid):
                time.sleep(0.3)
                server.admin.ask("COMMIT")
            migration.wait()
    server.confirm(f"holding the lock: {server.admin.pid}")


def memory_limit(stage: Stage) -> None:
    cgroup = stage.cgroup("memory")
    server = Server(stage, "--shared_buffers=8MB", prefix=within(cgroup))
    rows = 25_000  # a page each
    server.admin.ask("CREATE UNLOGGED TABLE wide (id int PRIMARY KEY, pad text) "
                     f"WITH (fillfactor = 10); INSERT INTO wide SELECT generate_series(0, {rows}), "
                     "repeat('x', 800); ANALYZE wide; CHECKPOINT")
    # Dirty pages could not be dropped.
    run("find", f"/proc/{server.pid}/cwd/", "-size", "+1M", "-exec", "sync", "{}", "+")

    def scattered(chance: random.Random) -> str:
        wanted = ",".join(str(chance.randrange(rows)) for _ in range(40))
        return f"SELECT max(length(pad)) FROM wide WHERE id IN ({wanted})"
    [limit] = [*cgroup.glob("memory.max"), *cgroup.glob("memory.limit_in_bytes")]
    unlimited = limit.read_text()
    with stage.serving([server.pid], Postgres, server.port, scattered, 200, connections=8):
        with stage.plant() as plant:
            limit.write_text(str(64 << 20))
            plant["ready_ns"] = time.monotonic_ns()
            time.sleep(0.3 if stage.is_brief else 2)
    stage.truth["plants"][-1]["until_ns"] = time.monotonic_ns()
    limit.write_text(unlimited)
    server.confirm(r"duration: .*FROM wide")


def healthy(stage: Stage) -> None:
    server = Server(stage)
    with stage.serving([server.pid], Postgres, server.port, mixed, RATE):
        time.sleep(2)


INCIDENTS = [
    Incident("pg_row_lock", "PostgreSQL: a row lock, with its holder", row_lock,
             Root("app_sleep", "lock"), late_ns=10_000_000),
    Incident("pg_long_lock", "PostgreSQL: a 3 s lock wait beside a busy query", long_lock,
             Root("app_sleep", "lock", "ProcSleep|LockAcquire|LockRelation"), late_ns=10_000_000),
    Incident("pg_no_index", "PostgreSQL: a query that lacks an index", no_index,
             Root("app_work", name="ExecScan|SeqNext|heap_getnext", rivals="index_")),
    Incident("pg_memory", "PostgreSQL: a memory limit below its working set", memory_limit,
             Root("memory_pressure", name="whylate-bench"), target=0.9),
    Incident("pg_sort", "PostgreSQL: a large sort", sort,
             Root("app_work", name="tuplesort|qsort")),
    Incident("pg_alter", "PostgreSQL: ALTER TABLE behind an idle transaction", alter_table,
             Root("app_sleep", "lock"), late_ns=10_000_000),
    Incident("pg_advisory", "PostgreSQL: an advisory lock, whose holder computes", advisory_lock,
             Root("app_sleep", "lock"), late_ns=10_000_000),
    Incident("pg_commits", "PostgreSQL: commits beside a backup", commits,
             Root("app_sleep", "disk", "[0-9A-F]{24}", is_everyday=True), late_ns=10_000_000),
    Incident("pg_healthy", "PostgreSQL, healthy", healthy, None),
]
