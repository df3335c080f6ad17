"""Measures Midwatch against each of its speed targets, and prints Markdown.

Stores are made in $TMPDIR, which must be on the disk to measure. `make bench` installs the rivals.
Exits 0 if every target is met, 1 if one is missed, and 3 if one could not be measured.
"""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.speed import compare, growth, http, idle, report
from benchmarks.speed.bench import ROOT, Bench

PARTS = {"compare": compare, "http": http, "idle": idle, "growth": growth}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; the default is all")
    add("--quick", action="store_true", help="tiny sizes, only to see that it works")
    add("--runs", type=int, help="how many to take medians of (3; with --quick, 1)")
    add("--only", action="append", choices=compare.SYSTEMS, help="compare only these systems")
    add("--tune", action="append", type=compare.tuning, default=[], help="such as poll_ms=50")
    add("--cache", type=Path, default=ROOT / ".peers/stores", help="keeps the store of a million")
    add("--rivals", type=Path, default=ROOT / ".peers/bench", help="the rivals' venv")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be 1 or more")
    targets: list[report.Target] = []
    with Bench(options) as bench:
        print(report.machine(), f"Medians of {bench.runs}.")
        if bench.quick:
            print("\n**--quick: sizes are far below the targets', so the verdicts mean nothing.**")
        for name in options.parts or PARTS:
            began = time.monotonic()
            print(f"\n## {name}\n\n{PARTS[name].__doc__.strip()}", flush=True)
            targets += PARTS[name].measure(bench)
            print(f"\nThis part took {time.monotonic() - began:.0f} s.", flush=True)
    print("\n## Targets")
    report.table([target.row() for target in targets])
    verdicts = {target.verdict for target in targets}
    return 1 if "missed" in verdicts else 3 if "not measured" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
