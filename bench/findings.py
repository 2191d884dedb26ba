"""Periods, modes and diff, on recordings whose truth is known."""

import random
from collections.abc import Iterator
from pathlib import Path

from harness import Bench, Json, Row, at_least, at_most, helper, run, summary

USUAL_NS = 20_000
STAGES = ["tx_copy..tx_driver", "network", "app", "rx_ip..rx_copy"]


def series(path: Path, **settings: int) -> Path:
    run(helper("series"), path, *(f"{name}={value}" for name, value in settings.items()))
    return path


def report(bench: Bench, **settings: int) -> Json:
    return summary("report", series(bench.scratch / "series.wlat", **settings))


def stall_errors(result: Json) -> tuple[float, float]:
    """Of the size and the share of the second largest mode."""
    found = sorted(result["modes"], key=lambda mode: -int(mode["messages"]))
    stalled = found[1] if len(found) > 1 else {"offset_ns": 0, "share": 0}
    return abs(stalled["offset_ns"] / 500 - 1), abs(stalled["share"] / 0.01 - 1)


def modes(bench: Bench) -> Iterator[Row]:
    """a 500 ns stall in 1% of the runs of a 200 ns phase; the worst of several runs"""
    seeded, timed = [], []
    for seed in range(bench.scale(10, 3)):
        seeded.append(stall_errors(report(bench, seed=seed, count=200_000, usual_ns=200,
                                          spikes_ppm=10_000, spike_ns=500)))
        path = bench.scratch / f"spans-{seed}.wlat"
        run("env", f"WHYLATE_OUTPUT={path}", helper("stalled_phase"), 200_000, 1000)
        timed.append(stall_errors(summary("report", path)))
    for how, errors in (("seeded", seeded), ("through libwhylate", timed)):
        sizes, shares = zip(*errors)
        yield at_most(f"{how}: error in the stall's size", max(sizes), 0.1, "{:.1%}")
        yield at_most(f"{how}: error in its share", max(shares), 0.1, "{:.1%}")


def periods(bench: Bench) -> Iterator[Row]:
    """a period or count planted among as many random spikes"""
    runs = bench.scale(100, 20)
    errors, counted = [], 0
    for seed in range(runs):
        choose = random.Random(seed)
        period_ns = int(10 ** choose.uniform(6, 7.3))
        drift_ns = choose.choice([0, period_ns // 100])
        found = report(bench, seed=seed, count=30_000, period_ns=period_ns, drift_ns=drift_ns,
                       spikes_ppm=10**6 * USUAL_NS // period_ns, varied=seed % 2)["periods"]
        claimed = (found[0]["period_ns"] or 0) if len(found) == 1 else 0
        errors.append(abs(claimed / (period_ns + drift_ns / 2) - 1))

        every = choose.randrange(30, 1000)
        found = report(bench, seed=seed, count=30_000, every=every, spikes_ppm=10**6 // every,
                       traffic=seed % 4)["periods"]
        counted += [period["every_messages"] for period in found] == [every]
    yield at_most(f"worst error of a period of 1 to 20 ms, in {runs} runs", max(errors), 0.01,
                  "{:.3%}")
    yield at_least("every Nth message, found exactly", counted / runs, 0.99, "{:.0%}")


def false_periods(bench: Bench) -> Iterator[Row]:
    """random spikes, lone or in clumps, on steady, paced, Poisson and bursty traffic"""
    runs = bench.scale(1000, 200)
    claimed = 0
    for seed in range(runs):
        choose = random.Random(seed)
        claimed += bool(report(
            bench, seed=seed, count=choose.choice([2_000, 10_000, 30_000]), traffic=seed % 4,
            spikes_ppm=int(10 ** choose.uniform(3, 4.9)), varied=choose.randrange(2),
            spike_ns=choose.choice([40_000, 60_000, 300_000]),
            clump_percent=choose.choice([0, 0, 50, 80]))["periods"])
    yield at_most(f"runs with a period claimed, of {runs:,}", claimed / runs, 0.01, "{:.1%}")


def diff(bench: Bench) -> Iterator[Row]:
    """diff of seeded runs whose noise is correlated over 1 to 300 messages"""
    runs = bench.scale(200, 40)
    alarms = named = 0
    for seed in range(runs):
        shared = {"count": 20_000, "memory": [1, 30, 100, 300][seed % 4], "spikes_ppm": 3_000,
                  "varied": 1, "clump_percent": 70 * (seed % 3 == 0)}
        stage = seed // 4 % len(STAGES)
        a = series(bench.scratch / "a.wlat", seed=3 * seed, **shared)
        b = series(bench.scratch / "b.wlat", seed=3 * seed + 1, **shared)
        alarms += summary("diff", a, b)["changed"]
        b = series(b, seed=3 * seed + 2, stage=stage, shift_percent=10, **shared)
        changes = summary("diff", a, b)["changes"]
        named += {change["stage"] for change in changes} - {None} == {STAGES[stage]}
    yield at_most(f"false alarms, in {runs} pairs", alarms / runs, 0.05, "{:.1%}")
    yield at_least("a 10% shift in one stage: it is named, and no other", named / runs, 0.95,
                   "{:.1%}")


BENCHMARKS = [modes, periods, false_periods, diff]
