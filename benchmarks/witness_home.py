"""What it costs to watch a Hermes home: the first look, and each poll after it.

python benchmarks/witness_home.py [MESSAGES] [--unindexed]
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import apsw

from midwatch.core.clock import Clock
from midwatch.witness.checks.base import Look
from midwatch.witness.looking import look_at
from midwatch.witness.sources.hermes.check import HermesCheck

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.witness.sources.hermes_home import INDEXES, LEDGER, TABLES

PER_SESSION = 50
POLLS = 30
NUMBERS = "WITH n(i) AS (SELECT ?1 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?2)"


def add(db, start, end):
    """Questions and answers of 300 bytes, in sessions that are spread over 1,000 chats."""
    sessions = f"""{NUMBERS} INSERT OR IGNORE INTO sessions (id, source, session_key, chat_id)
        SELECT 's' || i, 'telegram', 'agent:main:telegram:dm:' || (i % 1000), i % 1000 FROM n"""
    messages = f"""{NUMBERS} INSERT INTO messages (session_id, role, content, timestamp)
        SELECT 's' || (i / {PER_SESSION}), iif(i % 2, 'assistant', 'user'), printf('%.300c', 'x'),
            1.7e9 + i FROM n"""
    with db:
        db.execute(sessions, (start // PER_SESSION, end // PER_SESSION + 1))
        db.execute(messages, (start, end))


def build(home, messages, indexes):
    db = apsw.Connection(str(home / "state.db"))
    db.execute("PRAGMA synchronous = off;" + TABLES + LEDGER)
    add(db, 0, messages)
    ledger = "INSERT INTO delivery_obligations (platform, state) SELECT 'telegram', 'delivered'"
    db.execute(f"{NUMBERS} {ledger} FROM n", (0, 500))
    db.execute("DELETE FROM messages WHERE id = ?", (PER_SESSION,))  # the oldest chat's answer
    db.execute(indexes + "PRAGMA journal_mode = wal").fetchall()
    db.close()


async def timed(check, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    seen = await look_at(check, Look(clock=Clock(), **options))
    return seen, time.perf_counter() - wall, time.process_time() - cpu


async def measure(home, messages):
    check = HermesCheck(name="benchmark", home=home)
    seen, wall_s, cpu_s = await timed(check, once=True)
    print(f"{messages:,} messages, {(home / 'state.db').stat().st_size / 1e6:,.0f} MB")
    print(f"  first look: {wall_s:.2f} s ({cpu_s:.2f} s of CPU)")
    print(f"    found {[f.code for f in seen.result.findings]}, doubts {seen.result.doubts}")
    seen = (await timed(check))[0]
    while any("unanswered" in doubt.codes for doubt in seen.result.doubts):
        seen = (await timed(check, stored=seen.memory))[0]
    assert [finding.subject for finding in seen.result.findings] == ["telegram:0"]
    db = apsw.Connection(str(home / "state.db"))
    db.execute("PRAGMA synchronous = off")
    for new in (0, 10, 1_000):
        costs = []
        for _ in range(POLLS):
            if new:
                add(db, messages, messages := messages + new)
            seen, _, cpu_s = await timed(check, stored=seen.memory)
            costs.append(cpu_s)
        print(f"  poll with {new:>5,} new: {statistics.median(costs) * 1000:.1f} ms of CPU")
    print(f"  memory: {len(seen.memory):,} bytes")
    db.close()


def main():
    largest = next((int(word) for word in sys.argv[1:] if word.isdecimal()), 1_000_000)
    for messages in (1_000, largest):
        with tempfile.TemporaryDirectory() as folder:
            build(Path(folder), messages, "" if "--unindexed" in sys.argv else INDEXES)
            asyncio.run(measure(Path(folder), messages))


if __name__ == "__main__":
    main()
