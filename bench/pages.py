"""The HTML report of a long run: its size, its worst spikes and its cost."""

import heapq
import json
import re
import time
from collections.abc import Iterator

from harness import WHYLATE, Bench, Row, at_least, at_most, helper, run

WORST = 200


def peak_kib_and_seconds(*arguments: object) -> tuple[int, float]:
    start = time.monotonic()
    peak = int(run(helper("peak_memory"), WHYLATE, "report", *arguments))
    return peak, time.monotonic() - start


def html(bench: Bench) -> Iterator[Row]:
    """the HTML report of many messages, 2% of them spikes"""
    millions = bench.scale(10, 1)
    recording, page = bench.scratch / "mixture.wlat", bench.scratch / "mixture.html"
    run(helper("mixture"), millions * 1_000_000, 2, "10.0.0.1:80", recording)
    _, plain_s = peak_kib_and_seconds(recording)
    peak_kib, html_s = peak_kib_and_seconds(recording, "--html", page)
    yield at_most(f"size, {millions}M messages", page.stat().st_size / 1e6, 5, "{:.2f} MB")

    found = re.search(r'application/json">(.*?)</script>', page.read_text(), re.DOTALL)
    assert found
    drawn = {spike[0] for spike in json.loads(found[1])["spikes"]}
    rows = [line.split(",") for line in
            run(WHYLATE, "export", recording, "--spikes", "--format", "csv").splitlines()]
    column = rows[0].index("excess_ns")
    worst = heapq.nlargest(WORST, rows[1:], key=lambda row: int(row[column]))
    yield at_least(f"the worst {WORST} spikes, in the page",
                   sum(int(row[0]) in drawn for row in worst) / WORST, 1, "{:.0%}",
                   f" (it holds {len(drawn):,} of {len(rows) - 1:,})")
    yield Row("time, against the summary alone", f"{html_s / plain_s:.2f}× ({html_s:.1f} s)")
    yield Row("peak memory", f"{peak_kib / 1024:.0f} MiB")


BENCHMARKS = [html]
