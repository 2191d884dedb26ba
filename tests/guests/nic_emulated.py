"""Real drivers on QEMU's NICs: igb stamps only what it sends, and e1000e's clock is broken."""

from nics import NicCase, load_emulated, stage_names


class Emulated(NicCase):
    def trips(self, pair, *arguments):
        before = [pair.setting(end) for end in (0, 1)]
        server = self.serve_on(pair, "--hw-stamps")
        result = self.record(server.target, "-n", 300, "--rate", 100, "--hw-stamps", "--retry",
                             "20s", *arguments, **pair.on_client)
        server.stop()
        self.assertEqual([pair.setting(end) for end in (0, 1)], before)
        return result

    def test_igb_gives_transmit_stamps(self):
        pair = load_emulated("igb")
        self.assertEqual(self.nic_clock(pair)["health"], "running")
        for transport in (), ("--udp",):
            _, messages = self.trips(pair, *transport)
            for side in "local", "peer":
                stamped = sum("tx_nic" in stage_names(message, side) for message in messages)
                self.assert_share(f"{side} tx_nic", stamped, len(messages), 0.9)
            self.assertNotIn("rx_nic", str(messages))

    def test_e1000e_is_reported(self):
        pair = load_emulated("e1000e")
        summary, messages = self.trips(pair)
        self.assertIn(self.nic_clock(pair)["health"], ("frozen", "wrong_rate"))
        self.assert_warned(summary, "e1000e_0: its clock (is frozen|runs at the wrong rate)")
        self.assertNotIn("_nic", str(messages))
