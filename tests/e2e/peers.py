"""Far ends that are not whylate: echo servers, relays and servers that misbehave."""

import contextlib
import socket
import threading

from harness import LOOPBACK


def bind_both():
    """A TCP and a UDP socket on one free port, so that no stranger can be at either."""
    while True:
        tcp, udp = socket.socket(), socket.socket(type=socket.SOCK_DGRAM)
        tcp.bind((LOOPBACK, 0))
        try:
            udp.bind(tcp.getsockname())
            return tcp, udp
        except OSError:
            tcp.close()
            udp.close()


def pump(source, destination, change=lambda data: data):
    """Copies until either end closes."""
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            destination.sendall(change(data))
        destination.shutdown(socket.SHUT_WR)


def echo(connection, _index):
    pump(connection, connection)


def relay_to(port, change=lambda data: data):
    """A `stream` handler that forwards to a port; `change` sees the first connection's replies."""
    def relay(connection, index):
        with socket.create_connection((LOOPBACK, port)) as onward:
            onward.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = threading.Thread(target=pump, args=(connection, onward), daemon=True)
            requests.start()
            pump(onward, connection, *([change] if index == 0 else []))
            requests.join()
    return relay


class Peer:
    """Serves a loopback port until the test ends. A transport with no handler refuses.

    stream(connection, index) runs on a thread for each of the first `accepts` connections.
    datagram(data) returns the datagrams to send back.
    """

    def __init__(self, case, stream=None, datagram=None, accepts=1 << 30):
        self.tcp, self.udp = bind_both()
        self.port = self.tcp.getsockname()[1]
        self.target = f"{LOOPBACK}:{self.port}"
        self._sockets, self._threads, self._closing = [self.tcp, self.udp], [], False
        case.addCleanup(self.close)
        if stream:
            self.listen(stream, accepts)
        if datagram:
            self._spawn(self._answer, datagram)
        else:
            self.udp.connect(self.udp.getsockname())  # the kernel now refuses all others

    def listen(self, stream, accepts=1 << 30):
        self.tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.tcp.listen()
        self._spawn(self._accept, stream, accepts)

    def _spawn(self, function, *arguments):
        def run():
            with contextlib.suppress(OSError):
                function(*arguments)
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _accept(self, stream, accepts):
        for index in range(accepts):
            connection = self.tcp.accept()[0]
            self._sockets.append(connection)
            self._spawn(stream, connection, index)

    def _answer(self, datagram):
        while True:
            data, sender = self.udp.recvfrom(1 << 16)
            if self._closing:
                return
            for reply in datagram(data):
                self.udp.sendto(reply, sender)

    def close(self):
        self._closing = True
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join(5)
        for each in self._sockets:
            each.close()
