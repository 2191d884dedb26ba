"""import of large captures, beside tshark."""

import os
import random
import shutil
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import WHYLATE, Bench, Json, Row, Skip, at_least, at_most, helper, run, summary

EPOCH = 1_700_000_000_123_456_789
PUBLIC = Path(os.environ.get("WHYLATE_PUBLIC_DATA",
                             Path(__file__).resolve().parents[2] / "shared/data"))
HOSTS = bytes([10, 0, 0, 1]), bytes([10, 0, 0, 2])

Packets = Iterator[tuple[int, int, int, bytes]]  # time, sending host, protocol, IP payload


def feed_packets(count: int) -> Packets:
    """An MDP 3 feed whose sender's clock drifts, with one packet in 1,000 lost."""
    chance, sent, number = random.Random(1), EPOCH, 0
    for _ in range(count):
        sent += chance.randrange(20_000)
        number += 1 + (chance.random() < 0.001)
        arrived = sent + 50_000 + chance.randrange(500) + (sent - EPOCH) // 50_000
        yield arrived, 0, 17, (struct.pack("!4H", 4000, 5000, 8 + 76, 0) +
                               struct.pack("<IQ5H54x", number, sent, 64, 54, 46, 1, 9))


def tcp_packets(count: int) -> Packets:
    """Connections of 50 turns each, with one request in 1,000 sent twice."""
    chance, now = random.Random(1), EPOCH
    for connection in range(count // 106):
        ports, numbers = (1024 + connection % 60_000, 7000), [connection << 13, 0]
        steps = [(0, 0x02, 0), (1, 0x12, 0), (0, 0x10, 0), *[(0, 0x18, 64), (1, 0x18, 64)] * 50,
                 (0, 0x11, 0), (1, 0x11, 0), (0, 0x10, 0)]
        for host, flags, size in steps:
            now += (50_000 if host else 5_000) + chance.randrange(2_000)
            segment = struct.pack("!HHIIBBHI", ports[host], ports[1 - host], numbers[host],
                                  numbers[1 - host], 5 << 4, flags, 65535, 0) + bytes(size)
            yield now, host, 6, segment
            if size and not host and chance.random() < 0.001:
                now += 200_000_000
                yield now, host, 6, segment
            numbers[host] += size + bool(flags & 3)


def write(bench: Bench, packets: Packets) -> Path:
    path = bench.scratch / "import.pcap"
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xa1b23c4d, 2, 4, 0, 0, 65535, 1))
        for time_ns, host, protocol, body in packets:
            size = 34 + len(body)
            file.write(struct.pack("<4I", *divmod(time_ns, 10**9), size, size) +
                       struct.pack("!12xHBxH4xBB2x4s4s", 0x0800, 0x45, size - 14, 64, protocol,
                                   HOSTS[host], HOSTS[1 - host]) + body)
    return path


def tshark(path: Path, *fields: str) -> list[list[str]]:
    if not shutil.which("tshark"):
        raise Skip("tshark is not installed")
    options = [word for field in fields for word in ("-e", field)]
    return [line.split("\t") for line in
            run("tshark", "-n", "-r", path, "-T", "fields", *options).splitlines()]


def feed_counts(result: Json, rows: list[list[str]]) -> tuple[object, object]:
    numbers = [int.from_bytes(bytes.fromhex(row[1][:8]), "little") for row in rows]
    return ((result["messages"], result["lost"]),
            (len(numbers), max(numbers) - min(numbers) + 1 - len(numbers)))


def tcp_counts(result: Json, rows: list[list[str]]) -> tuple[object, object]:
    facts = result["facts"]
    return ((int(facts["import.tcp_packets"]), result["messages"],
             int(facts["import.tcp_retransmits"])),
            (len(rows), sum(row[1:3] == ["7000", "64"] for row in rows),
             sum(bool(row[3]) for row in rows)))


KINDS: list[tuple[str, Callable[[int], Packets], list[str], list[str], str,
                  Callable[[Json, list[list[str]]], tuple[object, object]]]] = [
    ("feed", feed_packets, ["--feed", "mdp3"], ["udp.payload"], "packets, lost", feed_counts),
    ("TCP", tcp_packets, [], ["tcp.srcport", "tcp.len", "tcp.analysis.retransmission"],
     "packets, turns, retransmits", tcp_counts),
]


def agreement(what: str, ours: object, theirs: object) -> Row:
    return Row(what, str(ours), f"tshark's {theirs}", ours == theirs)


def import_speed(bench: Bench) -> Iterator[Row]:
    """import's speed and counts, beside tshark -T fields"""
    count = bench.scale(300_000, 100_000)
    for name, packets, options, fields, counted, counts in KINDS:
        path = write(bench, packets(count))
        start = time.monotonic()
        rows = tshark(path, "frame.time_epoch", *fields)
        middle = time.monotonic()
        result = summary("import", path, *options)
        seconds = time.monotonic() - middle
        yield at_least(f"{name}: against tshark", (middle - start) / seconds, 10, "{:.0f}×",
                       f" ({len(rows) / seconds / 1e6:.1f}M packets a second)")
        yield agreement(f"{name}: {counted}", *counts(result, rows))


def import_memory(bench: Bench) -> Iterator[Row]:
    """peak memory of import, at ten times the packets"""
    count = bench.scale(200_000, 100_000)
    for name, packets, options, *_ in KINDS:
        short_kib, long_kib = (
            int(run(helper("peak_memory"), WHYLATE, "import", write(bench, packets(n)), *options))
            for n in (count, 10 * count))
        yield at_most(f"{name}: {count / 100_000:g}M packets against {count / 1e6:g}M",
                      long_kib / short_kib, 1.1, "{:.2f}×", f" ({long_kib / 1024:.1f} MiB)")


def import_public(_: Bench) -> Iterator[Row]:
    """import's counts on public captures, beside tshark's"""
    if not PUBLIC.is_dir():
        raise Skip("set WHYLATE_PUBLIC_DATA to the directory of the public captures")
    for name, layout in [("TOPS16.pcapng.gz", "iex"), ("Multiple.Packets.pcap", "moldudp64"),
                         ("MdIncrementalRefreshBook.pcap", "mdp3"), ("g711a.pcap", "rtp")]:
        rows = tshark(PUBLIC / name, "udp.length")
        yield agreement(f"{name}: packets",
                        summary("import", PUBLIC / name, "--feed", layout)["messages"],
                        sum(bool(row[0]) for row in rows))


BENCHMARKS = [import_speed, import_memory, import_public]
