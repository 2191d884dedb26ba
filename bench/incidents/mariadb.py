"""Incidents in MariaDB, which has a thread for each connection. Its slow queries confirm each."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator

from incidents.clients import Mysql
from incidents.score import Incident, Root
from incidents.stage import Stage, confirm, servers

SCAN = "SELECT count(*) FROM shop.items WHERE md5(stock + id) = ''"
SCANNING = "sub_select|JOIN::exec"
LATE_NS = 10_000_000


def look_up(chance: random.Random) -> str:
    return f"SELECT stock FROM shop.items WHERE id = {chance.randrange(1, 1000)}"


def update(chance: random.Random) -> str:
    return f"UPDATE shop.items SET stock = stock + 1 WHERE id = {chance.randrange(1, 4)}"


class Server:
    def __init__(self, stage: Stage, *options: str, engine: str = "InnoDB") -> None:
        started = stage.enter_context(servers.mariadb((), ("--long-query-time=0.002", *options)))
        self.stage, self.pid, self.port = stage, started.pid, started.port
        self.admin = stage.connect(Mysql, self.port)
        self.admin.ask("CREATE DATABASE shop")
        self.admin.ask(f"CREATE TABLE shop.items (id int PRIMARY KEY, stock int) ENGINE={engine} "
                       "SELECT seq AS id, 0 AS stock FROM shop.seq_1_to_150000")
        self.thread = self.admin.number(
            "SELECT tid FROM information_schema.processlist WHERE id = connection_id()")

    def slow_queries(self) -> int:
        return self.admin.number("SELECT variable_value FROM information_schema.global_status "
                                 "WHERE variable_name = 'slow_queries'")

    @contextlib.contextmanager
    def serving(self, request: Callable[[random.Random], str]) -> Iterator[None]:
        with self.stage.serving([self.pid], Mysql, self.port, request, 500):
            yield
        confirm(self.slow_queries(), "slow queries")


def metadata_lock(stage: Stage) -> None:
    """As when a dump locks a table."""
    server = Server(stage)
    with server.serving(look_up):
        for _ in stage.times(6):
            server.admin.ask("LOCK TABLES shop.items WRITE")
            with stage.plant(holder=server.thread, holder_did="app_sleep"):
                time.sleep(0.2)
                server.admin.ask("UNLOCK TABLES")


def row_lock(stage: Stage) -> None:
    server = Server(stage)
    with server.serving(update):
        for _ in stage.times(6):
            server.admin.ask("BEGIN")
            server.admin.ask("UPDATE shop.items SET stock = 0 WHERE id = 1")
            with stage.plant(holder=server.thread, holder_did="app_sleep"):
                server.admin.ask("DO SLEEP(0.2)")
                server.admin.ask("COMMIT")


def table_lock(stage: Stage) -> None:
    """MyISAM locks a whole table for a read."""
    server = Server(stage, engine="MyISAM")
    with server.serving(update):
        for _ in stage.times(6):
            with stage.plant(holder=server.thread, holder_did="app_work"):
                server.admin.ask(SCAN)


def thread_pool(stage: Stage) -> None:
    server = Server(stage, "--thread-handling=pool-of-threads", "--thread-pool-size=1")
    with server.serving(look_up):
        for _ in stage.times(8):
            with stage.plant(client=server.admin.address):
                server.admin.ask(SCAN)


def healthy(stage: Stage) -> None:
    with Server(stage).serving(lambda chance: chance.choice((look_up, update))(chance)):
        time.sleep(2)


INCIDENTS = [
    Incident("maria_metadata", "MariaDB: a metadata lock of an idle session", metadata_lock,
             Root("app_sleep", "lock", "MDL_"), late_ns=LATE_NS),
    Incident("maria_row_lock", "MariaDB: a row lock", row_lock,
             Root("app_sleep", "lock"), late_ns=LATE_NS),
    Incident("maria_table_lock", "MariaDB: updates behind a scan of a MyISAM table", table_lock,
             Root("app_sleep", "lock", "thr_lock|thr_multi_lock|lock_tables", is_everyday=True),
             late_ns=LATE_NS),
    Incident("maria_pool", "MariaDB: a scan holds up its thread pool", thread_pool,
             Root("app_work", name=SCANNING), late_ns=LATE_NS),
    Incident("maria_healthy", "MariaDB, healthy", healthy, None),
]
