"""What --tls costs: one caller's time for each request, with only the server traced."""

import re
from collections.abc import Iterator
from statistics import median

from harness import Bench, Row, run
from protocols import encrypted
from trace_services import servers
from services.rig import planting, web
from trace_harness import need, own_network, tracing
from trace_services import on_cpu


def time_request(port: int) -> float:
    """In microseconds."""
    said = run(*on_cpu(0), "h2load", "--h1", "-n", 5000,
               f"https://{servers.LOOPBACK}:{port}/healthz")
    return 1e6 / float(re.findall(r"([\d.]+) req/s", said)[0])


def cost_row(bench: Bench, what: str, pid: int, port: int) -> Row:
    def traced(*options: str) -> float:
        with tracing("--pid", pid, *options, "-o", bench.scratch / "tls.wlat"):
            return time_request(port)
    runs = [(time_request(port), traced(), traced("--tls")) for _ in range(bench.scale(11, 5))]
    bare, plain, probed = map(median, zip(*runs))
    ratio = median(each[2] / each[1] for each in runs)
    return Row(f"{what}: untraced, traced, and with --tls",
               f"{bare:.1f}, {plain:.1f} and {probed:.1f} µs; {ratio:.2f}×")


def tls_cost(bench: Bench) -> Iterator[Row]:
    """nginx and a Go server in TLS 1.3, traced with --tls and without"""
    need("h2load")
    with own_network(), encrypted.certified():
        with encrypted.nginx("", "1.3", prefix=on_cpu(1)) as nginx:
            yield cost_row(bench, "nginx", nginx.pid, nginx.port)
        with planting(*on_cpu(1), web(), "serve", "-tls") as go:
            yield cost_row(bench, "Go", go.pid, go.port)


BENCHMARKS = [tls_cost]
