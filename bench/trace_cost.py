"""What tracing costs the bare spinning loop, its worst case, beside bpftrace and perf record."""

import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Bench, Failure, Row, Skip, at_most, cpus, helper, run, started
from speed import Timing, compare, in_us
from trace_harness import need, own_network, same_count, tracing

# Long enough to fill the kernel's buffers, were they not being drained.
RUN_MS = 600
# On each message's way; whylate uses these and more.
TRACEPOINTS = ["net:net_dev_queue", "net:net_dev_start_xmit", "net:netif_rx", "tcp:tcp_probe",
               "skb:skb_copy_datagram_iovec", "irq:softirq_entry", "irq:softirq_exit",
               "sched:sched_switch", "sched:sched_waking"]
# The mount is seen by this command alone, and goes with it.
WITH_TRACEFS = ["unshare", "--mount", "--propagation", "private", "sh", "-c",
                "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing"
                ' && exec "$@"', "sh"]


def loop_command() -> list[str]:
    return [str(word) for word in (helper("bare_loop"), *cpus()[:2], RUN_MS, "plain")]


def time_loop(*command: object) -> Timing:
    output = run(*command)
    if found := re.search(r"^(\d+) (\d+) (\d+)$", output, re.MULTILINE):
        return Timing(*map(float, found.groups()))
    raise Failure(f"the loop printed no figures: {output}")


def segments_sent() -> int:
    """The kernel's own count of TCP segments with new data or a FIN, in this network."""
    names, values = (line.split() for line in
                     Path("/proc/thread-self/net/netstat").read_text().splitlines()[:2])
    return int(values[names.index("TCPOrigDataSent")])


def describe(timing: Timing, ratio: Timing) -> str:
    return f"{in_us(timing.p50_ns)}; p99 {ratio.p99_ns:.2f}×; {ratio.rate:.0%} of the rate"


def traced_rows(bench: Bench) -> Iterator[Row]:
    kept = sent = dropped = 0

    def measure() -> Timing:
        nonlocal kept, sent, dropped
        before = segments_sent()
        with tracing("-o", bench.scratch / "loop.wlat") as trace:
            timing = time_loop(*loop_command())
        # A round trip is two segments, and a message at each end. Both ends then send a FIN.
        sent += segments_sent() - before - 2
        kept += trace.count("served") + trace.count("called")
        dropped += trace.summary["dropped_events"]
        return timing

    timing, ratio = compare(measure, bench.scale(15, 5))
    yield at_most("median, both ends traced and recorded", ratio.p50_ns, 1.35, "{:.3f}×",
                  describe(timing, ratio))
    yield same_count("messages kept", kept, sent, dropped)


def excluded_row(bench: Bench, what: str, *selection: object) -> Row:
    def measure() -> Timing:
        with tracing(*selection) as trace:
            timing = time_loop(*loop_command())
        if trace.summary["messages"]:
            raise Failure(f"the filter on {what} did not exclude the loop")
        return timing

    timing, ratio = compare(measure, bench.scale(11, 3))
    return at_most(f"median, while {what} is traced", ratio.p50_ns, 1.15, "{:.3f}×",
                   describe(timing, ratio))


def trace_cost(bench: Bench) -> Iterator[Row]:
    """the spinning round trip, traced and filtered out, against the bare loop"""
    with own_network():
        yield from traced_rows(bench)
        with started("sleep", "1h") as bystander:
            yield excluded_row(bench, "another process", "--pid", bystander.pid)
        yield excluded_row(bench, "another port", "--port", 1)


def time_bpftrace(bench: Bench) -> Timing:
    """A histogram of the time since the previous hook: stages, but no messages and no causes."""
    hooks = ",".join(f"tracepoint:{name}" for name in TRACEPOINTS)
    script = (hooks + " /pid == cpid || curtask->real_parent->tgid == cpid/"
              " { $now = nsecs; @stage[probe] = hist($now - @last[tid]); @last[tid] = $now; }")
    return time_loop(*WITH_TRACEFS, "bpftrace", "-e", script, "-c", shlex.join(loop_command()))


def time_perf(bench: Bench) -> Timing:
    return time_loop(*WITH_TRACEFS, "perf", "record", "--no-buildid", "--no-buildid-cache",
                     "-o", bench.scratch / "perf.data", "-e", ",".join(TRACEPOINTS), "--",
                     *loop_command())


def rival_row(bench: Bench, program: str, measure: Callable[[Bench], Timing]) -> Row:
    what = f"median, {program} on {len(TRACEPOINTS)} tracepoints"
    try:
        need(program.split()[0])
        timing, ratio = compare(lambda: measure(bench), bench.scale(5, 2))
    except Skip as reason:
        return Row(what, str(reason))
    except Failure as failure:
        return Row(what, "does not run here: " + str(failure).rpartition("exited with ")[2]
                   .splitlines()[0])
    return Row(what, f"{ratio.p50_ns:.3f}×{describe(timing, ratio)}")


def trace_rivals(bench: Bench) -> Iterator[Row]:
    """bpftrace and perf record on the same loop"""
    with own_network():
        yield rival_row(bench, "bpftrace", time_bpftrace)
        yield rival_row(bench, "perf record", time_perf)


BENCHMARKS = [trace_cost, trace_rivals]
