"""The default spike rule, on seeded recordings whose truth is known."""

import json
from collections.abc import Iterator

from harness import WHYLATE, Bench, Row, at_least, at_most, generate, run, summary

MESSAGES = 100_000


def rule(bench: Bench) -> Iterator[Row]:
    """the default spike rule on seeded data; the worst of several seeds"""
    flagged, caught, shifts = [], [], set()
    for seed in range(bench.scale(10, 2)):
        path, _ = generate(bench, "modes", MESSAGES, seed)
        flagged.append(summary("report", path)["spikes"] / MESSAGES)

        path, delayed = generate(bench, "steady", MESSAGES, seed)
        spikes = run(WHYLATE, "export", path, "--format", "jsonl", "--spikes").splitlines()
        caught.append(len(delayed & {json.loads(s)["start_ns"] for s in spikes}) / len(delayed))

        path, _ = generate(bench, "rise", MESSAGES, seed)
        shifts.add(len(summary("report", path)["shifts"]))
    yield at_most("flagged, of two harmless modes", max(flagged), 0.03, "{:.1%}")
    yield at_least("caught, of 20 µs on a steady 500 µs", min(caught), 0.95, "{:.1%}")
    yield Row("shifts, for a lasting 3× rise", " or ".join(map(str, sorted(shifts))), "1",
              shifts == {1})


BENCHMARKS = [rule]
