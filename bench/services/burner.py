"""Uses up a cgroup's CPU quota, and logs like web.go when that stopped it: burner.py CGROUP."""

import os
import signal
import sys
import time
from pathlib import Path

GAP_NS = 2_000_000


def throttled_ns(group: Path) -> int:
    totals = dict(line.split() for line in (group / "cpu.stat").read_text().splitlines())
    return int(totals.get("throttled_time") or 1000 * int(totals["throttled_usec"]))


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    group = Path(sys.argv[1])
    (group / "cgroup.procs").write_text(str(os.getpid()))
    log = []
    try:
        print(0, flush=True)  # it has no port
        before_ns, total_ns = time.monotonic_ns(), 0
        while True:
            now_ns = time.monotonic_ns()
            if now_ns - before_ns > GAP_NS:
                earlier_ns, total_ns = total_ns, throttled_ns(group)
                # Other gaps are a rival's doing.
                if total_ns - earlier_ns >= 0.8 * (now_ns - before_ns):
                    log.append(f"throttling all {before_ns} {now_ns}\n")
            before_ns = now_ns
    except KeyboardInterrupt:
        print("".join(log), end="")


if __name__ == "__main__":
    main()
