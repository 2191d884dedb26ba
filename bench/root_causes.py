"""Plays incidents in real programs, and shows the verdicts that do not name the root.

'./dev bench incidents' plays them all. incidents/score.py has the rules.
"""

import argparse
import contextlib
import json
import re
import signal
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from harness import BIN, WHYLATE, Bench, Failure, Row, Skip, at_most, finish, run, started
from incidents import INCIDENTS
from incidents.score import Grade, Incident, Score, names_in, score
from incidents.stage import Stage, servers
from trace_harness import own_network, wait_for_line

REPLAY = BIN / "whylate_replay"


def play(incident: Incident, stem: Path, captures: bool = False) -> None:
    """Writes STEM.wlat, STEM.json with what was planted, and perhaps STEM.capture."""
    program = ["env", f"WHYLATE_CAPTURE={stem}.capture", REPLAY] if captures else [WHYLATE]

    @contextlib.contextmanager
    def tracer(pids: str) -> Iterator[None]:
        with started(*program, "trace", "--pid", pids, "--json", "-o", f"{stem}.wlat") as process:
            wait_for_line(process, "tracing;")
            yield
            process.send_signal(signal.SIGINT)
            finish(process)
    stage = Stage(tracer)
    try:
        with own_network(), stage:
            incident.play(stage)
    except servers.Missing as missing:
        raise Skip(str(missing)) from missing
    stem.with_suffix(".json").write_text(json.dumps(stage.truth))


def grade(incident: Incident, stem: Path, recording: Path) -> Score:
    return score(incident, json.loads(stem.with_suffix(".json").read_text()),
                 list(map(json.loads, run(WHYLATE, "export", recording).splitlines())),
                 json.loads(run(WHYLATE, "report", recording, "--json")))


def rows(incident: Incident, result: Score) -> Iterator[Row]:
    if incident.root:
        share = result.counts["right"] / max(len(result.victims), 1)
        counts = ", ".join(f"{count} {word}" for word, count in result.counts.most_common())
        yield Row(incident.title, f"{share:.1%} ({counts})", f"≥ {incident.target:.0%}",
                  share >= incident.target)
        yield Row("  the first finding is the planted one", "yes" if result.is_first else "no",
                  "yes", result.is_first)
    late = len(result.victims) + len(result.others)
    yield at_most(f"{'' if incident.root else incident.title + ':'}  a wrong root",
                  result.wrong_share, 0.01, "{:.1%}", f" of {late:,}")
    if result.unseen:
        yield at_most("  requests that the trace lacks", result.unseen, 0, "{:,}")


def incidents(bench: Bench) -> Iterator[Row]:
    """the share of late requests whose verdict names the root, in real programs"""
    for incident in INCIDENTS.values():
        stem = bench.scratch / incident.name
        try:
            play(incident, stem)
        except Skip as reason:
            yield Row(incident.title, f"skipped: {reason}")
            continue
        yield from rows(incident, grade(incident, stem, stem.with_suffix(".wlat")))


def print_verdicts(grades: list[Grade]) -> None:
    """A line for each sort of verdict, with the numbers to give to --explain."""
    sorts = defaultdict(list)
    for word, why, message in grades:
        verdict = message["verdict"] or {}
        blame = verdict.get("root") or verdict
        said = [message["kind"], verdict.get("stage"), "root" if verdict.get("root") else None,
                blame.get("cause"), blame.get("reason"),
                re.sub(r" \(pid \d+\)", "", names_in(blame))[:100],
                *(link for link in ("inherited", "behind", "holder") if verdict.get(link))]
        sorts[f"{word}{why and f' ({why})'}: {' '.join(filter(None, said))}"].append(message)
    for sort, each in sorted(sorts.items(), key=lambda item: -len(item[1]))[:12]:
        examples = (f"#{one['number']} {(one['total_ns'] or 0) / 1e6:.1f} ms" for one in each[:2])
        print(f"  {len(each):5} {sort}  [{', '.join(examples)}]")


def show(incident: Incident, result: Score, shows_all: bool) -> None:
    for row in rows(incident, result):
        print(f"{row.what}: {row.measured}")
    print(f"  first finding: {result.first_finding.get('text')}")
    print_verdicts([each for each in result.victims + result.others
                    if shows_all or each.word not in ("right", "other")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=", ".join(INCIDENTS))
    parser.add_argument("names", nargs="*", metavar="INCIDENT", help="default: all")
    parser.add_argument("--keep", type=Path, metavar="DIR",
                        help="keep each one's recording, capture and plants there")
    parser.add_argument("--replay", type=Path, metavar="DIR",
                        help="grade a replay of what was kept there; needs no privilege")
    parser.add_argument("--all", action="store_true", help="show the other verdicts too")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(INCIDENTS):
        parser.error(f"no incident is called '{min(unknown)}'; choose from {', '.join(INCIDENTS)}")
    with tempfile.TemporaryDirectory(prefix="whylate-bench-") as scratch:
        output = arguments.keep or Path(scratch)
        output.mkdir(parents=True, exist_ok=True)
        for name in arguments.names or INCIDENTS:
            stem, recording = (arguments.replay or output) / name, output / f"{name}.wlat"
            if arguments.replay:
                run(REPLAY, "replay", f"{stem}.capture", "--json", "-o", recording)
            else:
                play(INCIDENTS[name], stem, captures=bool(arguments.keep))
            show(INCIDENTS[name], grade(INCIDENTS[name], stem, recording), arguments.all)


BENCHMARKS = [incidents]

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that children are ended too
    try:
        main()
    except (Failure, Skip) as reason:
        sys.exit(f"root_causes: {reason}")
