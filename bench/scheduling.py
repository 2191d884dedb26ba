"""The audit's accuracy, and the policies' tails. A policy is loaded only in a guest."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import WHYLATE, Bench, Json, Row, Skip, at_least, at_most, cpus, helper, run
from trace_harness import own_network

GUESTS = Path(__file__).resolve().parent.parent / "scripts" / "guests.sh"
SPIN_US = 300


def audit(*command: object) -> list[Json]:
    threads: list[Json] = json.loads(
        run(WHYLATE, "sched", "audit", "--json", "--", *command))["threads"]
    return threads


def planted_error(what: str, thread: Json, count: int) -> Row:
    planted_ns = count * SPIN_US * 1000
    detail = f" ({thread['softirq_ns'] / 1e6:.1f} ms of {planted_ns / 1e6:.0f} ms planted)"
    return at_most(what, abs(thread["softirq_ns"] / planted_ns - 1), 0.10, "{:.1%}", detail)


def sched_audit(bench: Bench) -> Iterator[Row]:
    """the audit against a known softirq load, and against none"""
    count = bench.scale(3000, 1000)
    victim_cpu, sender_cpu = cpus()[:2]
    load = ["taskset", "-c", sender_cpu, helper("softirq_load"), count, SPIN_US]
    with own_network():
        yield planted_error("error, softirqs in the sender", audit(*load)[0], count)
        victim = next(each for each in audit(*load, victim_cpu) if each["comm"] == "victim")
        yield planted_error("error, softirqs on a bystander", victim, count)
    threads = audit(sys.executable, "-c", f"sum(range({bench.scale(100, 30)} * 10**6))")
    yield at_most("softirq share of a process that only computes",
                  threads[0]["softirq_ns"] / threads[0]["charged_ns"], 0.02, "{:.2%}")


def sched_audit_cost(bench: Bench) -> Iterator[Row]:
    """what an audit adds to a blocking round trip"""
    ping = ["ping", "-d", f"{bench.scale(3, 1)}s", "--stamps", "none", "--cpu", cpus()[0]]
    pinned = ["taskset", "-c", cpus()[0], WHYLATE, *ping, "--json"]
    ratios = []
    with own_network():
        for _ in range(3):
            bare = json.loads(run(*pinned))
            audited = run(WHYLATE, "sched", "audit", "--json", "--", *pinned).splitlines()[0]
            ratios.append(json.loads(audited)["total_ns"]["p50"] / bare["total_ns"]["p50"])
    yield Row("median round trip, both ends on one CPU", f"{sorted(ratios)[1]:.2f}× unaudited")


def compare_in_guest(name: str, *arguments: object) -> dict[str, Json]:
    if name not in sys.argv:
        raise Skip(f"takes minutes in a QEMU guest; run ./dev bench {name}")
    output = run(GUESTS, "--kernel", "newest", "--icount", "--",
                 WHYLATE, "sched", "compare", "--json", *arguments)
    found = next(line for line in output.splitlines() if line.startswith("{"))
    return {result["policy"]: result for result in json.loads(found)["results"]}


def published(results: dict[str, Json]) -> Iterator[Row]:
    for policy, result in results.items():
        times = " / ".join(f"{result['total_ns'][key] / 1000:,.0f}"
                           for key in ("p50", "p99", "p999"))
        yield Row(f"{policy}: p50 / p99 / p99.9, emulated",
                  f"{times} µs at {result['per_second']:,.0f} a second")


def sched_uniform(bench: Bench) -> Iterator[Row]:
    """each policy with 48 clients and servers on one emulated CPU (only when named)"""
    results = compare_in_guest("sched_uniform", "--threads", 48, "-d",
                               f"{bench.scale(1000, 500)}ms")
    yield from published(results)
    tails = {policy: result["total_ns"]["p999"] for policy, result in results.items()}
    pcsched, kernel = results["pcsched"], results["kernel"]
    yield at_most("pcsched: p99.9 to its p50", tails["pcsched"] / pcsched["total_ns"]["p50"],
                  1.15, "{:.2f}×")
    yield at_most("pcsched: p99.9 to the kernel's", tails["pcsched"] / tails["kernel"],
                  0.65, "{:.2f}×")
    yield at_least("pcsched: throughput to the kernel's",
                   pcsched["per_second"] / kernel["per_second"], 0.95, "{:.1%}")
    yield Row("acca: p99.9 to runtime's", f"{tails['acca'] / tails['runtime']:.2f}×", "< 1",
              tails["acca"] < tails["runtime"])


def sched_mixed(bench: Bench) -> Iterator[Row]:
    """the same with 16 unequal clients, beside a thread that computes (only when named)"""
    results = compare_in_guest("sched_mixed", "--workload", "mixed", "--threads", 16,
                               "-d", f"{bench.scale(2000, 500)}ms")
    yield from published(results)
    for policy, result in results.items():
        share, fair = result["neighbour"]["share"], result["neighbour"]["fair_share"]
        yield at_least(f"{policy}: the neighbour's part of its fair share", share / fair, 0.8,
                       "{:.0%}", f" ({share:.1%} of the CPU)")


BENCHMARKS = [sched_audit, sched_audit_cost, sched_uniform, sched_mixed]
