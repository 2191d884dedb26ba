"""Ping against serve through a router whose netem delays or drops some packets."""

from harness import MS, wait_until
from network import SERVER, RoutedCase, inside
from test_causes import CauseCase

# Far above the noise of emulation, and no more than TCP's shortest retransmission timeout.
DELAY_MS = 200
PACKETS = 600


class Netem(RoutedCase, CauseCase):
    def late_messages(self, impairment, *arguments, device="to_server"):
        """The impairment starts once ping has its connections and a baseline."""
        server = self.serve(bind=SERVER, prefix=inside("server"))
        ping = self.start_ping(server.target, "--timeout", "30s", *arguments,
                               prefix=inside("client"))
        self.netem(impairment, device=device)
        wait_until(lambda: self.qdisc(device=device)["packets"] >= PACKETS, "traffic")
        ping.stop()
        return [message for message in self.export(ping.recording, "--spikes")
                if message["total_ns"] >= DELAY_MS * MS]

    def delay(self, *arguments):
        # Netem sends at once what it "reorders", so one packet in twenty waits.
        late = self.late_messages(f"delay {DELAY_MS}ms reorder 95%", *arguments)
        self.assert_blamed(late, "network", "path_delay")

    def test_delayed_segments(self):
        self.delay()

    def test_delayed_datagrams(self):
        self.delay("--udp")

    def lose(self, device):
        late = self.late_messages("loss 5%", device=device)
        self.assertGreater(self.qdisc(device=device)["drops"], 0)
        self.assert_blamed(late, "network", "retransmit")

    def test_lost_requests(self):
        self.lose("to_server")

    def test_lost_replies(self):
        self.lose("to_client")
