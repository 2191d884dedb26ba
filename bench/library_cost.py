"""What a span of libwhylate costs, against two bare fenced reads of the cycle counter."""

from collections.abc import Iterator

from harness import Bench, Row, at_most, cpus, helper, run


def worst_cost(*on: int) -> tuple[float, float]:
    """The span's and the bare reads' nanoseconds, on the CPU where their ratio is highest."""
    lines = run(helper("span_cost"), ",".join(map(str, on))).splitlines()
    costs = [(float(span), float(bare)) for span, bare in map(str.split, lines)]
    return max(costs, key=lambda cost: cost[0] / cost[1])


def span_cost(bench: Bench) -> Iterator[Row]:
    """libwhylate's cost for each span, alone and with a thread on each CPU"""
    for what, on in (("one thread", cpus()[:1]), ("a thread on each CPU", cpus())):
        span, bare = worst_cost(*on)
        yield at_most(f"a span / two bare reads, {what}", span / bare, 1.3, "{:.2f}×",
                      f" ({span:.1f} ns / {bare:.1f} ns)")


BENCHMARKS = [span_cost]
