"""`midwatch radar` on a made-up dump in the REST API's shape, as a whole command.

python benchmarks/radar.py [ISSUES] [ROUNDS]
"""

import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2026, 1, 1, tzinfo=UTC)
SUBJECTS = ("Gateway", "Cron job", "Telegram reply", "Session store", "Doctor", "网关", "The CLI")
FAULTS = ("hangs", "is not delivered", "is corrupted", "doubles the cost", "卡死", "looks wrong")
WHENS = ("after upgrading", "on Windows", "with a long prompt", "in groups", "at times")
LABELS = {"bug": 0.6, "P0": 0.01, "P1": 0.1, "needs-decision": 0.05, "stale": 0.1, "feature": 0.2}


def row(number, count, chance):
    opened = START + timedelta(days=300 * (number / count) ** 0.7)
    later = opened + timedelta(days=chance.expovariate(1 / 15))
    is_closed = later < START + timedelta(days=300) and chance.random() < 0.75
    stamps = (f"{at:%Y-%m-%dT%H:%M:%SZ}" for at in (opened, later if is_closed else opened))
    created_at, updated_at = stamps
    closer = {"login": chance.choice(("one", "other", "stale[bot]"))}
    return {
        "html_url": f"https://github.example/acme/agent/issues/{number}",
        "number": number,
        "title": " ".join((*map(chance.choice, (SUBJECTS, FAULTS, WHENS)), f"(build {number})")),
        "user": {f"field_{n}": "https://api.github.example/users/one" for n in range(18)},
        "labels": [{"name": name} for name, share in LABELS.items() if chance.random() < share],
        "state": "closed" if is_closed else "open",
        "state_reason": chance.choice(("completed", "not_planned")) if is_closed else None,
        "closed_by": closer if is_closed else None,
        "comments": int(chance.expovariate(1 / 4)),
        "created_at": created_at,
        "updated_at": updated_at,
        "closed_at": updated_at if is_closed else None,
        "body": "Steps to reproduce it, and a log.\n" * 70,
    }


def write(path, count):
    """Pages of 100, one after another, as `gh api --paginate` writes them."""
    chance = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for first in range(1, count + 1, 100):
            page = [row(n, count, chance) for n in range(first, min(first + 100, count + 1))]
            file.write(json.dumps(page, ensure_ascii=False))


def main(count=100_000, rounds=3):
    with tempfile.TemporaryDirectory() as folder:
        write(dump := Path(folder, "issues.json"), count)
        walls = []
        for _ in range(rounds):
            start = time.perf_counter()
            out = subprocess.check_output(
                [sys.executable, "-m", "midwatch", "radar", dump, "--json"],
                env=os.environ | {"XDG_CACHE_HOME": folder},
            )
            walls.append(time.perf_counter() - start)
            assert json.loads(out)["opened"] == count
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(
            f"{count:,} issues, {dump.stat().st_size / 1e6:.0f} MB: "
            f"{statistics.median(walls):.1f} s, {(used.ru_utime + used.ru_stime) / rounds:.1f} s "
            f"of CPU, {used.ru_maxrss / 1e3:.0f} MB of memory"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
