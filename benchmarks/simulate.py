"""Runs the gateway through seeded fault schedules on simulated time, and judges each.

Run from the repository's root: python -m benchmarks.simulate
"""

import argparse
import sys
import time
from collections import Counter

from tests.proofs.schedules import EVERYTHING, explain, simulate


def replay(seed: int) -> int:
    record, _, breaches = simulate(seed)
    print(*record.lines, explain(seed, breaches) if breaches else "No breach", sep="\n")
    return bool(breaches)


def many(seeds: range) -> int:
    counts: Counter[str] = Counter()
    failed = 0
    for seed in seeds:
        record, messages, breaches = simulate(seed)
        if breaches:
            failed += 1
            print(explain(seed, breaches), flush=True)
        counts += record.struck + Counter(f"messages {m['state']}" for m in messages)
        counts["messages accepted"] += sum(bool(ask.accepted) for ask in record.asks.values())
    print(*(f"{count:9,}  {name}" for name, count in sorted(counts.items())), sep="\n")
    each_ms = time.process_time() / len(seeds) * 1000
    print(f"{len(seeds):,} schedules, {failed:,} with a breach, {each_ms:.0f} ms of CPU each")
    if never := EVERYTHING - counts.keys():
        print(f"Never struck: {'; '.join(sorted(never))}")
    return bool(failed or never)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print one schedule's history")
    args = parser.parse_args()
    if args.replay is not None:
        return replay(args.replay)
    if args.schedules < 1:
        parser.error("--schedules must be 1 or more")
    return many(range(args.first, args.first + args.schedules))


if __name__ == "__main__":
    sys.exit(main())
