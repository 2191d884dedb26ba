"""PostgreSQL, MariaDB, memcached and Redis."""

import contextlib
import ctypes
import socket
import struct
from collections.abc import Iterator
from functools import partial
from typing import Any

from harness import Failure, Skip
from protocols.rig import CANARY, Caller, Dissector, Scenario, library, port_of
from trace_services import servers

LOOPBACK = servers.LOOPBACK
BALANCE = "SELECT abalance FROM pgbench_accounts WHERE aid = %s AND filler <> %s"
LENGTH = "SELECT length(%s) + %s"


def named(statement: str) -> str:
    return statement.replace("%s", "?")


@contextlib.contextmanager
def postgres(way: str, port: int) -> Iterator[Caller]:
    psycopg = library("psycopg")
    with psycopg.connect(host=LOOPBACK, port=port, user="postgres", autocommit=True,
                         prepare_threshold=0 if way == "prepared" else None) as connection:
        def step(number: int) -> list[str]:
            asked = [(BALANCE, (number % 100, CANARY)), (LENGTH, (CANARY + "'\\", number % 100))]
            asked *= 4 if way == "pipeline" else 1
            with connection.pipeline() if way == "pipeline" else contextlib.nullcontext():
                for statement, values in asked:
                    cursor = psycopg.ClientCursor if way == "simple" else psycopg.Cursor
                    cursor(connection).execute(statement, values)
            prefixes = ["PREPARE ", ""] if way == "prepared" and not number else [""]
            return [prefix + named(statement) for statement, _ in asked for prefix in prefixes]
        yield Caller(port_of(connection.fileno()), step)


@contextlib.contextmanager
def mariadb_text(has_several: bool, port: int) -> Iterator[Caller]:
    pymysql = library("pymysql")
    with pymysql.connect(host=LOOPBACK, port=port, user="root", password=CANARY, autocommit=True,
                         client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS) as connection:
        def step(number: int) -> list[str]:
            with connection.cursor() as cursor:
                cursor.execute(LENGTH, (CANARY, number))
                if has_several:
                    cursor.execute(f"{LENGTH}; DO 7", (CANARY + "\\'\"", number))
            connection.ping(reconnect=False)
            return [named(LENGTH), *[named(LENGTH) + "; DO ?"] * has_several, "COM_PING"]
        yield Caller(connection._sock.getsockname()[1], step)


@contextlib.contextmanager
def mariadb_prepared(port: int) -> Iterator[Caller]:
    """Through MariaDB's own library, as no client of Debian's Python prepares."""
    try:
        c = ctypes.CDLL("libmariadb.so.3")
    except OSError as error:
        raise Skip("libmariadb3 is not installed") from error
    for function in c.mysql_init, c.mysql_real_connect, c.mysql_stmt_init:
        function.restype = ctypes.c_void_p
    connection = ctypes.c_void_p(c.mysql_init(None))
    if not c.mysql_real_connect(connection, LOOPBACK.encode(), b"root", None, None, port, None,
                                ctypes.c_ulong(0)):
        raise Failure("MariaDB refused a connection")
    statement = ctypes.c_void_p(c.mysql_stmt_init(connection))
    text = (LENGTH % (f"'{CANARY}'", 7)).encode()

    def step(number: int) -> list[str]:
        prepares = number % 10 == 0
        if (prepares and c.mysql_stmt_prepare(statement, text, len(text))
                or c.mysql_stmt_execute(statement) or c.mysql_stmt_store_result(statement)):
            raise Failure("MariaDB refused a statement")
        return (["COM_STMT_CLOSE"] * (prepares and number > 0)
                + ["PREPARE " + named(LENGTH)] * prepares + [named(LENGTH)])
    try:
        yield Caller(port_of(c.mysql_get_socket(connection)), step)
    finally:
        c.mysql_close(connection)


@contextlib.contextmanager
def memcached_client(port: int) -> Iterator[Any]:
    client = library("pymemcache.client.base").Client((LOOPBACK, port), no_delay=True)
    with contextlib.closing(client):
        client.get(CANARY)  # which connects
        yield client


@contextlib.contextmanager
def memcached_single(port: int) -> Iterator[Caller]:
    def step(_: int) -> list[str]:
        client.set(CANARY, CANARY, noreply=False)
        client.delete(CANARY, noreply=False)
        return ["set", "delete"]
    with memcached_client(port) as client:
        yield Caller(client.sock.getsockname()[1], step)


@contextlib.contextmanager
def memcached_text(noreply: bool, port: int) -> Iterator[Caller]:
    keys = [f"{CANARY}{number}" for number in range(4)]

    def step(number: int) -> list[str]:
        client.set_many(dict.fromkeys(keys, CANARY * 20), noreply=noreply)
        client.delete(keys[number % 4], noreply=noreply)
        client.get_many(keys)
        return ["set"] * 4 + ["delete", "get"]
    with memcached_client(port) as client:
        yield Caller(client.sock.getsockname()[1], step)


def binary(opcode: int, opaque: int, key: str = "", extras: bytes = b"", value: str = "") -> bytes:
    body = extras + (key + value).encode()
    return struct.pack(">BBHB3xII8x", 0x80, opcode, len(key), len(extras), len(body), opaque) + body


@contextlib.contextmanager
def memcached_quiet(is_binary: bool, port: int) -> Iterator[Caller]:
    """Debian has no Python client for these. One get of the three misses."""
    keys = [CANARY, "absent", CANARY]
    if is_binary:
        operations, end = ["setq", *["getkq"] * 3, "noop"], b"\x81" + binary(0x0a, 9)[1:]
        batch = (binary(0x11, 0, CANARY, bytes(8), CANARY)
                 + b"".join(binary(0x0d, *each) for each in enumerate(keys)) + binary(0x0a, 9))
    else:
        operations, end = ["ms", *["mg"] * 3, "mn"], b"MN\r\n"
        batch = (f"ms {CANARY} {len(CANARY)} q\r\n{CANARY}\r\n"
                 + "".join(f"mg {key} q v O{n}\r\n" for n, key in enumerate(keys))
                 + "mn\r\n").encode()
    with socket.create_connection((LOOPBACK, port), servers.PATIENCE) as connection:
        def step(_: int) -> list[str]:
            connection.sendall(batch)
            reply = b""
            while not reply.endswith(end):
                if not (more := connection.recv(1 << 16)):
                    raise Failure(f"memcached closed the connection after {reply!r}")
                reply += more
            return operations
        yield Caller(connection.getsockname()[1], step)


@contextlib.contextmanager
def redis(blocks: bool, port: int) -> Iterator[Caller]:
    pool = library("redis").ConnectionPool(host=LOOPBACK, port=port, max_connections=1)
    client = library("redis").Redis(connection_pool=pool)
    connection = pool.get_connection("PING")
    pool.release(connection)

    def step(number: int) -> list[str]:
        pipeline = client.pipeline(transaction=False)
        for _ in range(8):
            pipeline.incr(CANARY).exists(CANARY)
        pipeline.execute()
        waits = blocks and number % 20 == 5
        if waits:
            client.brpop("absent", 0.05)
        return ["INCRBY", "EXISTS"] * 8 + ["BRPOP"] * waits
    try:
        yield Caller(connection._sock.getsockname()[1], step)
    finally:
        pool.disconnect()


PGSQL = Dissector("pgsql", "pgsql.type=Simple query|Execute", "pgsql.type=Command completion")
SCENARIOS = [
    Scenario("postgres_simple", servers.postgres, partial(postgres, "simple"), PGSQL),
    Scenario("postgres_extended", servers.postgres, partial(postgres, "extended"), PGSQL),
    Scenario("postgres_prepared", servers.postgres, partial(postgres, "prepared"),
             Dissector("pgsql", "pgsql.type=Sync", "pgsql.type=Ready for query")),
    Scenario("postgres_pipeline", servers.postgres, partial(postgres, "pipeline"),
             steps_max=60),  # its 16 backends leave the tracer little CPU
    Scenario("mariadb_text", servers.mariadb, partial(mariadb_text, False),
             Dissector("mysql", "mysql.command=3|14", "mysql.packet_number=1")),
    Scenario("mariadb_several", servers.mariadb, partial(mariadb_text, True)),
    Scenario("mariadb_prepared", servers.mariadb, mariadb_prepared),
    # tshark reads only the first command of a segment, and no reply with a value.
    Scenario("memcached_single", servers.memcached, memcached_single,
             Dissector("memcache", "memcache.command=.+", "memcache.response=.+")),
    Scenario("memcached_pipeline", servers.memcached, partial(memcached_text, False)),
    Scenario("memcached_noreply", servers.memcached, partial(memcached_text, True)),
    Scenario("memcached_meta", servers.memcached, partial(memcached_quiet, False)),
    Scenario("memcached_binary", servers.memcached, partial(memcached_quiet, True)),
    Scenario("redis_pipeline", servers.redis, partial(redis, False),
             Dissector("resp", "resp.array.length=.+", "resp.integer=.+")),
    Scenario("redis_blocking", servers.redis, partial(redis, True)),
]
