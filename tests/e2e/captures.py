"""Made-up packets, and capture files that hold them. A packet is (time in ns, IP datagram)."""

import socket
import struct

EPOCH = 1_700_000_000_123_456_000
ETHERNET, COOKED, COOKED_V2, RAW, NULL = 1, 113, 276, 101, 0
FIN, SYN, RST, ACK = 1, 2, 4, 16


def ip(source, destination, protocol, body, identity=0):
    if ":" in source:
        addresses = b"".join(socket.inet_pton(socket.AF_INET6, a) for a in (source, destination))
        options = struct.pack("!BB6x", protocol, 0)
        return struct.pack("!IHBB", 6 << 28, len(body) + 8, 60, 64) + addresses + options + body
    return struct.pack("!BxHHHBBH4s4s", 0x45, 20 + len(body), identity & 0xffff, 0, 64, protocol, 0,
                       socket.inet_aton(source), socket.inet_aton(destination)) + body


def udp(payload, source=("10.0.0.1", 4000), destination=("239.1.1.1", 5000)):
    header = struct.pack("!HHHH", source[1], destination[1], 8 + len(payload), 0)
    return ip(source[0], destination[0], 17, header + payload)


def framed(datagram, link, vlans=0):
    kind = struct.pack("!H", 0x0800 if datagram[0] >> 4 == 4 else 0x86dd)
    tags = b"\x81\x00\x00\x07" * vlans
    return {
        ETHERNET: bytes(12) + tags + kind + datagram + b"trailer",
        COOKED: bytes(14) + tags + kind + datagram,
        COOKED_V2: kind + bytes(18) + datagram,
        NULL: struct.pack("<I", 2) + datagram,
    }.get(link, datagram)


def pcap(packets, order="<", nano=True, link=ETHERNET, vlans=0, snap=65535):
    parts = [struct.pack(order + "IHHiIII", 0xa1b23c4d if nano else 0xa1b2c3d4, 2, 4, 0, 0, snap,
                         link)]
    for time_ns, datagram in packets:
        frame = framed(datagram, link, vlans)
        seconds, rest = divmod(time_ns, 10**9)
        parts += [struct.pack(order + "IIII", seconds, rest if nano else rest // 1000,
                              min(len(frame), snap), len(frame)), frame[:snap]]
    return b"".join(parts)


def pcapng(packets, order="<", nano=True, links=(ETHERNET,)):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        size = struct.pack(order + "I", len(body) + 12)
        return struct.pack(order + "I", kind) + size + body + size

    resolution = struct.pack(order + "HHB3xI", 9, 1, 9, 0) if nano else b""
    parts = [block(0x0a0d0d0a, struct.pack(order + "IHHq", 0x1a2b3c4d, 1, 0, -1))]
    parts += [block(1, struct.pack(order + "HHI", link, 0, 65535) + resolution) for link in links]
    for time_ns, datagram in packets:
        frame = framed(datagram, links[0])
        high, low = divmod(time_ns if nano else time_ns // 1000, 1 << 32)
        parts.append(block(6, struct.pack(order + "5I", 0, high, low, len(frame), len(frame))
                           + frame))
    return b"".join(parts)


class Conversation:
    """One TCP connection. Each step comes `after` that many microseconds."""

    CLIENT, SERVER = 0, 1

    def __init__(self, client_port=1024, server_port=50000):
        self.ends = ("10.0.0.1", client_port), ("10.0.0.2", server_port)
        self.next = [0xffffff00, 5000]  # the client's numbers soon wrap
        self.now, self.packets = EPOCH, []

    def send(self, side, after, size=0, flags=ACK, back=0, seen=True, unacked=0, dsack=False):
        """`size` may be the bytes themselves. `back` starts them that far before the next byte.
        The capture misses them unless `seen`."""
        data = bytes(size)
        size = len(data)
        self.now += after * 1000
        source, destination = self.ends[side], self.ends[1 - side]
        sequence, acked = self.next[side] - back, (self.next[1 - side] - unacked) % 2**32
        options = struct.pack("!4BII", 1, 1, 5, 10, (acked - 1) % 2**32, acked) if dsack else b""
        header = struct.pack("!HHIIBBHI", source[1], destination[1], sequence % 2**32, acked,
                             (5 + len(options) // 4) << 4, flags, 65535, 0)
        self.next[side] = max(self.next[side], sequence + size + bool(flags & (SYN | FIN)))
        if seen:
            datagram = ip(source[0], destination[0], 6, header + options + data, self.now // 1000)
            self.packets.append((self.now, datagram))
        return self

    def open(self, by_server=100, by_client=5):
        return self.send(0, 0, flags=SYN).send(1, by_server, flags=SYN | ACK).send(0, by_client)

    def turns(self, count):
        for _ in range(count):
            self.send(0, 1000, 30).send(1, 100, 50)
        return self
