"""Debian's servers, each on a free loopback port with files of its own.

    with servers.redis() as server:
        load = server.load(1000)

Tests and benchmarks share this. It raises Missing if a program is not installed.
"""

import contextlib
import glob
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"
PATIENCE = 120  # seconds

NGINX_CONFIGURATION = """
daemon off;
worker_processes {workers};
pid nginx.pid;
error_log stderr notice;
events {{}}
http {{
    access_log off;
    sendfile on;
    keepalive_requests 100000000;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    {http}
    server {{ listen {address}; root .; {site} }}
}}
"""


class Missing(Exception):
    """A program is not installed."""


@dataclass(frozen=True)
class Load:
    """What a load generator says that it did."""
    requests: int
    per_second: float
    p99_ns: float = 0  # pgbench does not say


@dataclass(frozen=True)
class Server:
    """Once started, it makes no traffic but what is asked for."""
    pid: int
    port: int


class Redis(Server):
    def load(self, requests: int, *options: str, prefix: Sequence[str] = ()) -> Load:
        """GETs. redis-benchmark asks for the configuration first, which is not counted."""
        out = _run([*prefix, _find("redis-benchmark"), "-h", LOOPBACK, "-p", str(self.port),
                    "-n", str(requests), "-t", "get", *options])
        return Load(int(_figure(r"(\d+) requests completed", out)),
                    _figure(r"throughput summary: ([\d.]+)", out),
                    1e6 * _figure(r"p99 +max\s+(?:[\d.]+ +){4}([\d.]+)", out))


class Nginx(Server):
    def load(self, seconds: int, connections: int, prefix: Sequence[str] = ()) -> Load:
        """wrk does not count the requests, one a connection at most, in flight at its end."""
        out = _run([*prefix, _find("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--latency",
                    f"http://{LOOPBACK}:{self.port}/index.html"])
        if "Non-2xx" in out:
            raise RuntimeError(f"nginx refused requests: {out}")
        [(p99, unit)] = re.findall(r" 99% +([\d.]+)(us|ms|s)", out)
        return Load(int(_figure(r"(\d+) requests in", out)), _figure(r"Requests/sec: +(\S+)", out),
                    float(p99) * {"us": 1e3, "ms": 1e6, "s": 1e9}[unit])


class Postgres(Server):
    STATEMENTS = 7  # in a transaction of pgbench's default script; its "-S" has one

    def pgbench(self, *options: str, prefix: Sequence[str] = ()) -> str:
        return _run([*prefix, _find("pgbench"), "-h", LOOPBACK, "-p", str(self.port),
                     "-U", "postgres", *options, "postgres"])

    def load(self, *options: str, prefix: Sequence[str] = ()) -> Load:
        """Counts transactions. Logging in and pgbench's opening queries take a few more turns."""
        out = self.pgbench("--no-vacuum", *options, prefix=prefix)
        return Load(int(_figure(r"actually processed: (\d+)", out)), _figure(r"tps = (\S+)", out))


def _find(program: str) -> str:
    places = [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True),
              os.environ.get("PATH", os.defpath), "/usr/sbin"]
    path = shutil.which(program, path=os.pathsep.join(places))
    if not path:
        raise Missing(f"{program} is not installed")
    return path


def _run(command: Sequence[str], **options: Any) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True, timeout=PATIENCE, **options)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed: {done.stdout}")
    return str(done.stdout)


def _figure(pattern: str, text: str) -> float:
    found = re.search(pattern, text)
    if not found:
        raise RuntimeError(f"no '{pattern}' in: {text}")
    return float(found[1])


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def _home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="whylate-server-") as name:
        os.chmod(name, 0o755)  # workers drop root
        yield Path(name)


@contextlib.contextmanager
def certificate() -> Iterator[Path]:
    """A file with a new key and a certificate for the loopback address, which anyone can read."""
    with _home() as home:
        pem = home / "loopback.pem"
        _run([_find("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt",
              "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=loopback", "-addext",
              f"subjectAltName=IP:{LOOPBACK}", "-keyout", str(pem), "-out", str(pem)])
        pem.chmod(0o644)
        yield pem


@contextlib.contextmanager
def _running(command: Sequence[str], home: Path, ready: str, stop: int = signal.SIGINT,
             **options: Any) -> Iterator[int]:
    """Yields the pid once the log matches `ready`. A trial connection would show in a trace."""
    log = home / "log"
    with log.open("wb") as out:
        process = subprocess.Popen(command, cwd=home, stdin=subprocess.DEVNULL, stdout=out,
                                   stderr=out, **options)
    try:
        deadline = time.monotonic() + PATIENCE
        while not re.search(ready, log.read_text(errors="replace")):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{' '.join(command)} did not start: {log.read_text()}")
            time.sleep(0.01)
        yield process.pid
    finally:
        process.send_signal(stop)
        process.wait(PATIENCE)


@contextlib.contextmanager
def redis(prefix: Sequence[str] = (), options: Sequence[str] = ()) -> Iterator[Redis]:
    """`prefix` is a command to start it through, such as taskset."""
    _find("redis-benchmark")
    port = _free_port()
    command = [*prefix, _find("redis-server"), "--bind", LOOPBACK, "--port", str(port),
               "--save", "", "--appendonly", "no", *options]
    with _home() as home, _running(command, home, "Ready to accept connections") as pid:
        yield Redis(pid, port)


@contextlib.contextmanager
def nginx(prefix: Sequence[str] = (), workers: int = 1, page_bytes: int = 612,
          http: str = "", site: str = "", listen: str = "") -> Iterator[Nginx]:
    """The pid is the master's; its children serve. The last three are more settings."""
    _find("wrk")
    port = _free_port()
    with _home() as home:
        (home / "index.html").write_bytes(b"x" * page_bytes)
        (home / "index.html").chmod(0o644)
        (home / "nginx.conf").write_text(
            NGINX_CONFIGURATION.format(workers=workers, address=f"{LOOPBACK}:{port} {listen}",
                                       http=http, site=site))
        command = [*prefix, _find("nginx"), "-p", str(home), "-c", "nginx.conf", "-e", "stderr"]
        with _running(command, home, rf"(?s)(start worker process \d.*){{{workers}}}") as pid:
            yield Nginx(pid, port)


@contextlib.contextmanager
def postgres(prefix: Sequence[str] = (), options: Sequence[str] = ()) -> Iterator[Postgres]:
    """With pgbench's tables at scale 1, and no waits for the disk."""
    _find("pgbench")
    port = _free_port()
    with _home() as home:
        owner: dict[str, Any] = {}
        if os.geteuid() == 0:  # which PostgreSQL refuses to be
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        _run([_find("initdb"), "--no-sync", "--no-locale", "-A", "trust", "-U", "postgres", "data"],
             cwd=home, **owner)
        command = [*prefix, _find("postgres"), "-D", "data", "-F", "-h", LOOPBACK, "-p", str(port),
                   "-k", "", "-c", "autovacuum=off", *options]
        with _running(command, home, "ready to accept connections", **owner) as pid:
            server = Postgres(pid, port)
            server.pgbench("--initialize", "--quiet", "--init-steps=dtGvp")
            yield server


@contextlib.contextmanager
def mariadb(prefix: Sequence[str] = (), options: Sequence[str] = ()) -> Iterator[Server]:
    """With no databases, no passwords, and no waits for the disk."""
    port = _free_port()
    with _home() as home:
        command = [*prefix, _find("mariadbd"), "--no-defaults", f"--datadir={home}",
                   f"--bind-address={LOOPBACK}", f"--port={port}", f"--socket={home}/socket",
                   f"--user={pwd.getpwuid(os.geteuid()).pw_name}", "--skip-grant-tables",
                   "--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=0", *options]
        with _running(command, home, "ready for connections", signal.SIGKILL) as pid:
            yield Server(pid, port)


@contextlib.contextmanager
def memcached(prefix: Sequence[str] = (), options: Sequence[str] = ()) -> Iterator[Server]:
    port = _free_port()
    command = [*prefix, _find("memcached"), "-l", LOOPBACK, "-p", str(port), "-u", "nobody",
               *options]
    with _home() as home:
        # It writes this file once it listens, and logs nothing unless it logs every request.
        home.chmod(0o777)
        ready = {**os.environ, "MEMCACHED_PORT_FILENAME": str(home / "log")}
        with _running(command, home, "TCP INET", signal.SIGKILL, env=ready) as pid:
            yield Server(pid, port)


@contextlib.contextmanager
def dnsmasq() -> Iterator[Server]:
    """It has an address for every name under .test, and asks no other server."""
    port = _free_port()
    command = [_find("dnsmasq"), "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=",
               "--log-facility=-", "--no-resolv", "--no-hosts", "--bind-interfaces",
               f"--listen-address={LOOPBACK}", f"--port={port}", "--local=/test/",
               f"--address=/test/{LOOPBACK}"]
    with _home() as home, _running(command, home, "started", signal.SIGTERM) as pid:
        yield Server(pid, port)


@contextlib.contextmanager
def kafka_mock() -> Iterator[Server]:
    """Debian has no Kafka, but a client of librdkafka can run that library's mock broker."""
    command = [_find("kcat"), "-b", "unused", "-X", "test.mock.num.brokers=1", "-C", "-t", "idle",
               "-X", "fetch.wait.max.ms=50000"]
    ready = rf"replaced with {LOOPBACK}:(\d+)\n"
    with _home() as home, _running(command, home, ready, signal.SIGKILL) as pid:
        yield Server(pid, int(_figure(ready, (home / "log").read_text())))
