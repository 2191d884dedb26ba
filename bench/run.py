"""Measures whylate against its targets. Exits with 1 if one is missed."""

import argparse
import importlib
import os
import platform
import re
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Bench, Failure, Row, Skip

Benchmark = Callable[[Bench], Iterator[Row]]

# Each module here may list BENCHMARKS. A function's name and docstring are its name and help.
BENCHMARKS: dict[str, Benchmark] = {
    benchmark.__name__: benchmark
    for path in sorted(Path(__file__).parent.glob("*.py")) if "\nBENCHMARKS = " in path.read_text()
    for benchmark in importlib.import_module(path.stem).BENCHMARKS
}


def parse_arguments() -> argparse.Namespace:
    listing = "".join(f"\n  {name:17} {function.__doc__}" for name, function in BENCHMARKS.items())
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__,
                                     epilog="benchmarks:" + listing,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help="default: all")
    parser.add_argument("--quick", action="store_true", help="shorter runs, with noisier figures")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in BENCHMARKS:
            parser.error(f"no benchmark is called '{name}'; choose from {', '.join(BENCHMARKS)}")
    return arguments


def describe_machine() -> str:
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    virtual = " (virtual)" if " hypervisor" in info else ""
    return (f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} CPUs"
            f"{virtual}, {platform.system()} {platform.release()}")


def measure(benchmark: Benchmark, quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="whylate-bench-") as scratch:
        try:
            yield from benchmark(Bench(quick, Path(scratch)))
        except Skip as reason:
            yield Row("skipped", str(reason))
        except Failure as failure:
            print(f"bench: {failure}", file=sys.stderr)
            yield Row("failed", "see the error above", met=False)


def print_table(results: list[tuple[str, Row]]) -> None:
    marks = {True: "yes", False: "NO", None: ""}
    lines = [("benchmark", "what", "target", "met", "measured")]
    lines += [(name, row.what, row.target, marks[row.met], row.measured) for name, row in results]
    widths = [max(map(len, column)) for column in zip(*lines)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip())


def main() -> int:
    arguments = parse_arguments()
    results: list[tuple[str, Row]] = []
    for name in arguments.names or BENCHMARKS:
        print(f"bench: {name}", file=sys.stderr)
        results += [(name, row) for row in measure(BENCHMARKS[name], arguments.quick)]
    print(describe_machine() + "\n")
    print_table(results)
    return int(any(row.met is False for _, row in results))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that children are ended too
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
