"""Messages a second through the embedded gateway, beside the same rows written as raw SQLite.

Each of 100 conversations submits its messages one after another, to an agent that does nothing.
The time runs until all are answered. Both sides sync every commit, and their runs are interleaved.
"""

import argparse
import asyncio
import secrets
import statistics
import sys
import tempfile
import time
from hashlib import sha256
from pathlib import Path

import apsw

import midwatch
from midwatch.store.migrations import steps

CONVERSATIONS = 100
TARGET_RATIO = 0.3
WAYS: dict[str, dict[str, int]] = {
    "Midwatch, 100 turns at once": {},  # the target is for this one
    "  and reading each reply back": {"read_each": True},
    "Midwatch, 16 turns at once": {"concurrency": 16},
}
TABLES = ("messages", "sends", "history", "journal")


async def no_op(turn: midwatch.Turn) -> str:
    return "ok"


async def through_gateway(
    folder: Path, rounds: int, concurrency: int = CONVERSATIONS, read_each: bool = False
) -> tuple[float, float]:
    async def converse(name: str) -> None:
        for number in range(rounds):
            message_id = await gateway.submit(name, f"message {number}", key=f"{name}/{number}")
            if read_each or number == rounds - 1:  # a conversation's last is answered last
                assert (await gateway.wait(message_id)).replies[0].text == "ok"

    async with midwatch.Gateway(no_op, state=folder, concurrency=concurrency) as gateway:
        began = clocks()
        await asyncio.gather(*(converse(f"c{n}") for n in range(CONVERSATIONS)))
        return since(began)


def raw_sqlite(folder: Path, rounds: int) -> tuple[float, float]:
    """The same schema and rows, 100 at a time: one commit each to accept, lease and settle."""
    db = apsw.Connection(str(folder / "midwatch.db"))
    db.execute("PRAGMA journal_mode = wal; PRAGMA synchronous = full").fetchall()
    db.pragma("foreign_keys", 1)
    for step in steps():
        db.execute(step.read_text())
    entry_seq, link = 0, ""

    def journal(ids: list[str], event: str, detail: str, now: int) -> None:
        nonlocal entry_seq, link
        rows = []
        for message_id in ids:
            entry_seq += 1
            link = sha256(f"{link}{entry_seq}{now}{event}{message_id}{detail}".encode()).hexdigest()
            rows.append((entry_seq, now, event, message_id, detail, link))
        db.executemany("INSERT INTO journal VALUES ('main', ?, ?, ?, ?, ?, ?, NULL)", rows)

    began = clocks()
    for number in range(rounds):
        now, text = int(time.time() * 1000), f"message {number}"
        digest = sha256(text.encode()).hexdigest()
        ids = [f"{now:011x}{secrets.token_hex(5)}" for _ in range(CONVERSATIONS)]
        rows = [(number * CONVERSATIONS + n, id, f"c{n}", now) for n, id in enumerate(ids)]
        with db:
            db.executemany(
                "INSERT INTO messages (seq, id, conversation, received_at, channel, chat, origin,"
                " sender, lane, state, revision, fresh_at, head_at, envelope, dedupe_key, digest,"
                " text) VALUES (?1, ?2, ?3, ?4, 'http', ?3, 'person', '', 'chat', 'queued', ?1, ?4,"
                " ?4, '{}', ?5, ?6, ?7)",
                [(*row, f"{row[2]}/{number}", digest[:32], text) for row in rows],
            )
            detail = f'{{"conversation":"c0","text":"{digest}","new":true}}'
            journal(ids, "message.queued", detail, now)
        with db:
            db.executemany(
                "UPDATE messages SET state = 'running', attempts = 1, fence = ?1 WHERE seq = ?1",
                [row[:1] for row in rows],
            )
            journal(ids, "message.running", '{"attempt":1}', now)
        with db:
            db.executemany(
                "INSERT INTO sends (seq, message, conversation, notice, channel, chat, state,"
                " in_line, receipt, reply_to, text) VALUES (?1, ?2, ?3, 0, 'http', ?3, 'delivered',"
                " 0, 'stored', '', 'ok')",
                [row[:3] for row in rows],
            )
            db.executemany(
                "UPDATE messages SET state = 'answered', fence = NULL, head_at = NULL,"
                " closed_at = ? WHERE seq = ?",
                [(now, row[0]) for row in rows],
            )
            db.executemany(
                "INSERT INTO history VALUES (?, ?, ?, ?, '', '', ?, 'ok')",
                [(row[2], number + 1, number, row[1], text) for row in rows],
            )
            journal(
                ids, "send.delivered", f'{{"send":1,"text":"{digest}","receipt":"stored"}}', now
            )
            journal(ids, "message.answered", "{}", now)
    spent = since(began)
    db.close()
    return spent


def clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def since(began: tuple[float, float]) -> tuple[float, float]:
    return time.perf_counter() - began[0], time.process_time() - began[1]


def row_counts(folder: Path) -> list[int]:
    db = apsw.Connection(str(folder / "midwatch.db"))
    where = {"journal": "WHERE message IS NOT NULL"}
    counts = [db.execute(f"SELECT count(*) FROM {t} {where.get(t, '')}").get for t in TABLES]
    db.close()
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--folder", help="on the disk to measure; the default is the current one")
    arguments = parser.parse_args()
    rounds = 100
    raw: list[tuple[float, float]] = []
    ours: dict[str, list[tuple[float, float]]] = {label: [] for label in WAYS}
    for _ in range(arguments.runs):
        with tempfile.TemporaryDirectory(dir=arguments.folder or ".") as name:
            raw.append(raw_sqlite(Path(name), rounds))
            for number, (label, options) in enumerate(WAYS.items()):
                state = Path(name, str(number))
                ours[label].append(asyncio.run(through_gateway(state, rounds, **options)))
                assert row_counts(state) == row_counts(Path(name)), "not the same rows"
    messages = rounds * CONVERSATIONS
    print(f"{messages:,} messages in {CONVERSATIONS} conversations; medians of {len(raw)} runs")
    print(f"{'':36}{'msg/s':>8}{'CPU ms/msg':>12}  ratio to raw (lowest-highest)")
    ratios = {}
    for label, runs in {"raw batched SQLite": raw, **ours}.items():
        wall_s, cpu_s = map(statistics.median, zip(*runs, strict=True))
        each = sorted(limit[0] / run[0] for limit, run in zip(raw, runs, strict=True))
        ratios[label] = statistics.median(each)
        print(
            f"{label:36}{messages / wall_s:8,.0f}{1000 * cpu_s / messages:12.3f}"
            f"  {ratios[label]:.2f} ({each[0]:.2f}-{each[-1]:.2f})"
        )
    return 0 if ratios[next(iter(WAYS))] >= TARGET_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
