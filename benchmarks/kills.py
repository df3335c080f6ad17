"""Kills a real gateway under load, again and again, and judges it from outside.

Run from the repository's root: python -m benchmarks.kills
"""

import argparse
import asyncio
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.proofs.kills import kill_repeatedly

KILLS_A_STORE = 100  # each start checks the whole store, so one for all would slow the run down


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    kills, began = parser.parse_args().kills, time.monotonic()
    counts: Counter[str] = Counter()
    for done in range(0, kills, KILLS_A_STORE):
        folder, now = Path(tempfile.mkdtemp(prefix="kills-")), min(KILLS_A_STORE, kills - done)
        record, messages, breaches = asyncio.run(kill_repeatedly(folder, now, seed=done))
        if breaches:
            (folder / "record.txt").write_text("\n".join(record.lines))
            print(*(f"{rule}: {what}" for rule, what in breaches), sep="\n")
            print(f"The store and the record are in {folder}")
            return 1
        shutil.rmtree(folder)
        counts += record.struck + Counter(f"messages {m['state']}" for m in messages)
        counts["messages accepted"] += sum(bool(ask.accepted) for ask in record.asks.values())
        counts["parts shown"] += len(record.shown)
        counts["parts shown with the mark"] += sum(copy.marked for copy in record.shown)
        print(f"{done + now} kills, no breach, {time.monotonic() - began:.0f} s", flush=True)
    print(*(f"{count:9,}  {name}" for name, count in sorted(counts.items())), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
