"""Real clients and servers of each protocol, and what the clients know of their own requests."""

from protocols import databases, messaging

SCENARIOS = {scenario.name: scenario for module in (databases, messaging)
             for scenario in module.SCENARIOS}
