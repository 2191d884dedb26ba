"""Kafka and DNS, whose replies are matched by id."""

import contextlib
import socket
import struct
from collections.abc import Iterator
from functools import partial
from typing import Any

from harness import Failure
from protocols.rig import CANARY, Caller, Dissector, Scenario, library
from trace_services import servers

LOOPBACK = servers.LOOPBACK


def read_frame(stream: Any, length_size: int) -> bytes:
    size = int.from_bytes(stream.read(length_size), "big")
    if not size:
        raise Failure("the server closed the connection")
    return bytes(stream.read(size))


@contextlib.contextmanager
def kafka(polls: bool, port: int) -> Iterator[Caller]:
    """With kafka-python's encoding, but not its threads, which would hide each request's time."""
    protocol = library("kafka.protocol.parser").KafkaProtocol(CANARY, (2, 0))
    produce = library("kafka.protocol.produce").ProduceRequest[3]
    fetch = library("kafka.protocol.fetch").FetchRequest[4]
    metadata = library("kafka.protocol.metadata").MetadataRequest[1]
    records = library("kafka.record.memory_records").MemoryRecordsBuilder(2, 0, 1 << 16)
    records.append(0, CANARY.encode(), CANARY.encode() * 100)
    records.close()
    with socket.create_connection((LOOPBACK, port), servers.PATIENCE) as connection:
        def ask(*requests: Any) -> list[str]:
            for request in requests:
                protocol.send_request(request)
            connection.sendall(protocol.send_bytes())
            while protocol.in_flight_requests:
                if not (more := connection.recv(1 << 16)):
                    raise Failure("the broker closed the connection")
                protocol.receive_bytes(more)
            return [type(request).__name__.split("Request")[0] for request in requests]

        def step(number: int) -> list[str]:
            if polls and number % 20 == 5:
                return ask(fetch(-1, 50, 1, 1 << 20, 0, [(CANARY, [(1, 0, 1 << 20)])]))
            return ask(*[produce(None, 1, 1000, [(CANARY, [(0, records.buffer())])])] * 4,
                       metadata([CANARY]))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ask(metadata([CANARY]))
        yield Caller(connection.getsockname()[1], step)


@contextlib.contextmanager
def dns(kind: int, port: int) -> Iterator[Caller]:
    """Several questions at once, as glibc asks them."""
    make_query = library("dns.message").make_query
    types = ["A", "AAAA", "TXT"]
    with socket.socket(type=kind) as connection:
        connection.settimeout(servers.PATIENCE)
        connection.connect((LOOPBACK, port))
        stream = connection.makefile("rb")

        def step(number: int) -> list[str]:
            queries = [make_query(f"{CANARY}{number}.test", each, use_edns=number % 2 - 1).to_wire()
                       for each in types]
            if kind == socket.SOCK_STREAM:
                queries = [b"".join(struct.pack(">H", len(query)) + query for query in queries)]
            for query in queries:
                connection.send(query)
            for _ in types:
                read_frame(stream, 2) if kind == socket.SOCK_STREAM else connection.recv(1 << 16)
            return types
        with stream:
            step(0)  # a first call's time may include the connect
            yield Caller(connection.getsockname()[1], step)


SCENARIOS = [
    Scenario("kafka_pipeline", servers.kafka_mock, partial(kafka, False),
             Dissector("kafka", "kafka.correlation_id=.+", "kafka.correlation_id=.+")),
    Scenario("kafka_polling", servers.kafka_mock, partial(kafka, True)),
    Scenario("dns_udp", servers.dnsmasq, partial(dns, socket.SOCK_DGRAM),
             Dissector("dns", "dns.id=.+", "dns.id=.+", "udp")),
    Scenario("dns_tcp", servers.dnsmasq, partial(dns, socket.SOCK_STREAM),
             Dissector("dns", "dns.id=.+", "dns.id=.+"),
             steps_max=30),  # dnsmasq closes a connection after 100 queries
]
