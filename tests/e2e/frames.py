"""The peer protocol, written from docs/peer-protocol.md."""

import socket
import struct

HELLO = b"\x89whylate report\n"
JOIN, WELCOME, REFUSAL, ASK, EVENTS, REPORT_END = range(1, 7)
SENT, LEFT, READ = range(3)


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def string(text):
    return varint(len(text)) + text


def frame(kind, body=b""):
    return struct.pack("<BI", kind, len(body)) + body


def join(token=1, flows=1, size=16, versions=(1, 1)):
    return frame(JOIN, b"".join(map(varint, (*versions, token, flows, size))))


def greeting(token):
    return bytes(index << 4 | token >> 4 * index & 15 for index in range(16))


def receive(connection, size):
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ConnectionResetError("closed")
        data += more
    return data


def read_frame(connection):
    kind, size = struct.unpack("<BI", receive(connection, 5))
    return kind, receive(connection, size)


def is_closed(connection):
    """Reads to the end; False if the far end keeps it open."""
    try:
        while connection.recv(1 << 16):
            pass
    except ConnectionResetError:
        pass
    except socket.timeout:
        return False
    return True


def read_events(body):
    """Yields (kind, flow, number or amount, [before, start, end]); unknown times are None."""
    data = iter(body)

    def unsigned():
        byte = next(data)
        return byte if byte < 128 else byte & 127 | unsigned() << 7

    def signed():
        value = unsigned()
        return value >> 1 ^ -(value & 1)

    number = clock = 0
    for kind in data:
        next(data), next(data), next(data), signed()  # flags, cause, thread, CPU
        flow, amount, times = unsigned(), unsigned(), []
        if kind <= READ:
            amount = number = (number + amount) % 2**64
        for _ in range(3):
            step = signed()
            clock += step - (step > 0)
            times.append(clock if step else None)
        yield kind, flow, amount, times
