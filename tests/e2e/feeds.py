"""Packets of the feeds that whylate knows, and a socket to send them from."""

import socket
import struct
import time


def moldudp64(sequence, count=1, session=b"SESSION001"):
    return struct.pack(">10sQH", session, sequence, count) + b"\0\5hello" * (count % 0xffff)


def iex(sequence, count=1, sent_ns=None):
    return struct.pack("<BBHIIHHQQq", 1, 0, 0x8003, 1, 7, 7 * count, count, 7 * sequence, sequence,
                       sent_ns or time.time_ns()) + b"\5\0hello" * count


def mdp3(sequence, sent_ns=None):
    return struct.pack("<IQHHHHH", sequence, sent_ns or time.time_ns(), 10, 0, 12, 1, 9)


def rtp(sequence, source=77):
    return struct.pack(">BBHII", 0x80, 8, sequence % 2**16, sequence * 160, source) + bytes(160)


def counts(summary, *names):
    return tuple(summary[name] for name in names or
                 ("messages", "lost", "gaps", "duplicates", "reordered", "wraps", "resets"))


def udp_socket(case, host):
    """Bound to a free port on that address, until the test ends."""
    try:
        end = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
        case.addCleanup(end.close)
        end.bind((host, 0))
    except OSError as error:
        case.skipTest(f"cannot bind to {host}: {error}")
    return end
