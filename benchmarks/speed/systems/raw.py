"""The limit: Midwatch's schema and rows, written straight to SQLite, 100 at a time."""

import secrets
import time
from hashlib import sha256
from itertools import islice
from pathlib import Path

import apsw

from benchmarks.speed import stores
from benchmarks.speed.trial import REPLY, SENDERS, Message, Trial
from midwatch.store.migrations import steps
from midwatch.store.sqlite import CHECKPOINT_PAGES


def run(trial: Trial) -> None:
    folder = Path(trial.folder)
    (folder / stores.STATE).mkdir()
    db = apsw.Connection(str(folder / stores.STATE / "midwatch.db"))
    db.execute("PRAGMA journal_mode = wal; PRAGMA synchronous = full").fetchall()
    db.pragma("foreign_keys", 1)
    db.pragma("temp_store", "memory")
    db.pragma("wal_autocheckpoint", CHECKPOINT_PAGES)
    for step in steps():
        db.execute(step.read_text()).fetchall()
    trial.on_sqlite(apsw.sqlite_lib_version(), *map(db.pragma, ("journal_mode", "synchronous")))
    entry_seq, link = 0, ""

    def journal(ids: list[str], event: str, detail: str, now: int) -> None:
        nonlocal entry_seq, link
        rows = []
        for message_id in ids:
            entry_seq += 1
            link = sha256(f"{link}{entry_seq}{now}{event}{message_id}{detail}".encode()).hexdigest()
            rows.append((entry_seq, now, event, message_id, detail, link))
        db.executemany("INSERT INTO journal VALUES ('main', ?, ?, ?, ?, ?, ?, NULL)", rows)

    def answer(batch: list[Message]) -> None:
        """One commit each to accept, lease and settle."""
        now, digest = int(time.time() * 1000), sha256(batch[0].text.encode()).hexdigest()
        ids = [f"{now:011x}{secrets.token_hex(5)}" for _ in batch]
        rows = [(trial.turns + n + 1, ids[n], m.conversation, now) for n, m in enumerate(batch)]
        trial.turns += len(batch)
        with db:
            db.executemany(
                "INSERT INTO messages (seq, id, conversation, received_at, channel, chat, origin,"
                " sender, lane, state, revision, fresh_at, head_at, envelope, dedupe_key, digest,"
                " text) VALUES (?1, ?2, ?3, ?4, 'http', ?3, 'person', '', 'chat', 'queued', ?1, ?4,"
                " ?4, '{}', ?5, ?6, ?7)",
                [(*row, m.key, digest[:32], m.text) for row, m in zip(rows, batch, strict=True)],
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
                [(row[2], row[0] + 1, row[0], row[1], batch[0].text) for row in rows],
            )
            journal(
                ids, "send.delivered", f'{{"send":1,"text":"{digest}","receipt":"stored"}}', now
            )
            journal(ids, "message.answered", "{}", now)

    for message in trial.warm_up():
        answer([message])
    burst = trial.burst()
    with trial.timed():
        while batch := list(islice(burst, SENDERS)):
            answer(batch)
    for message in trial.singles():
        answer([message])
    db.close()
    trial.check_stored(stores.answered(folder, REPLY))
    trial.settings["rows"] = stores.rows_each(folder)
