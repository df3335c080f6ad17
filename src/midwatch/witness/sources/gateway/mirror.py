"""The witness's own copy of a journal, with the accounts that are still open."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import apsw
import msgspec

from midwatch.core.paths import exists
from midwatch.core.work import OURS
from midwatch.store.journal import Entry
from midwatch.witness.sources.gateway.accounts import Account, Progress

KEEP_DAYS = 90
KEEP_ENTRIES = 2_000_000
_KEEP_MIRRORS = 10
_PRUNE_ROWS = 50_000

# A note may quote a message, and is left out: the gateway's retention is meant to erase those.
_SCHEMA = """
CREATE TABLE journal (seq INTEGER PRIMARY KEY, at, event, message, detail, hash);
CREATE TABLE progress (one INTEGER PRIMARY KEY, value);
CREATE TABLE accounts (id PRIMARY KEY, conversation, code, state, since, moved, value)
WITHOUT ROWID;
CREATE INDEX accounts_chat ON accounts (conversation, code, since, state, moved);
CREATE INDEX accounts_past ON accounts (since) WHERE state IN ('answered', 'gone', 'claimed');
PRAGMA user_version = 1;
"""
_LATE = """(state IN ('failed', 'held') OR since <= :cutoff AND (
    state IN ('queued', 'running', 'awaiting') AND moved <= :now
    OR state = 'delivering' AND moved <= :sending_cutoff))"""

_decode = msgspec.json.Decoder(Account).decode


class Chat(NamedTuple):
    """The late messages of one conversation that have one code."""

    conversation: str
    code: str
    messages: int
    oldest: str
    latest: str


class Mirror:
    def __init__(self, db: apsw.Connection, *, lasting: bool) -> None:
        self.lasting = lasting
        self._db = db

    @classmethod
    @contextmanager
    def open(cls, path: Path | None) -> Iterator["Mirror"]:
        """With no path it keeps accounts in memory, and no entries."""
        if path and not exists(path):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            for old in sorted(path.parent.glob("journal-*.db"), key=_age)[: 1 - _KEEP_MIRRORS]:
                old.unlink()
            path.touch(mode=0o600)
        with closing(apsw.Connection(str(path or ":memory:"))) as db:
            db.set_busy_timeout(1_000)
            if not db.pragma("user_version"):
                with db:
                    db.execute(_SCHEMA)
            yield cls(db, lasting=path is not None)

    def transaction(self) -> apsw.Connection:
        return self._db

    def _rows(self, sql: str, values: Any = ()) -> list[Any]:
        return self._db.execute(sql, values).fetchall()

    def progress(self) -> Progress | None:
        found = self._rows("SELECT value FROM progress")
        return msgspec.json.decode(found[0][0], type=Progress) if found else None

    def advance(self, entries: Sequence[Entry], progress: Progress) -> None:
        if self.lasting:
            self._db.executemany(
                "INSERT OR IGNORE INTO journal VALUES (?, ?, ?, ?, ?, ?)", map(_columns, entries)
            )
        self._rows("REPLACE INTO progress VALUES (1, ?)", (msgspec.json.encode(progress),))

    def contradicts(self, entry: Entry, after: int) -> bool:
        """Whether it holds anything but `entry` between `after` and that entry."""
        sql = "SELECT * FROM journal WHERE seq > ? AND seq <= ? LIMIT 2"
        return self._rows(sql, (after, entry.seq)) not in ([], [_columns(entry)])

    def hash_at(self, seq: int) -> str | None:
        found = self._rows("SELECT hash FROM journal WHERE seq = ?", (seq,))
        return str(found[0][0]) if found else None

    def span(self) -> tuple[int, int]:
        """Its first and last entry."""
        first, last = self._rows("SELECT min(seq), max(seq) FROM journal")[0]
        return first or 0, last or 0

    def opened_since(self, seq: int, limit: int) -> list[tuple[str, str]]:
        """The open accounts, with their conversations, whose first entry came after `seq`."""
        sql = """SELECT id, conversation FROM accounts WHERE id IN (
            SELECT message FROM journal WHERE seq > ? AND instr(detail, '"new":true')
        ) ORDER BY id LIMIT ?"""
        return self._rows(sql, (seq, limit))

    def prune(self, head_seq: int, now_ms: int) -> None:
        limits = (now_ms - KEEP_DAYS * 86_400_000, head_seq - KEEP_ENTRIES)
        for seq, at in self._rows("SELECT seq, at FROM journal ORDER BY seq LIMIT 1"):
            if at < limits[0] or seq <= limits[1]:
                sql = "DELETE FROM journal WHERE seq < ? AND (at < ? OR seq <= ?)"
                self._rows(sql, (seq + _PRUNE_ROWS, *limits))

    def accounts(self, ids: Collection[str]) -> dict[str, Account]:
        sql = "SELECT id, accounts.value FROM accounts WHERE id IN (SELECT value FROM json_each(?))"
        found = self._rows(sql, (msgspec.json.encode(list(ids)).decode(),))
        return {key: _decode(value) for key, value in found}

    def patient(self) -> dict[str, Account]:
        sql = """SELECT id, value FROM accounts
            WHERE state IN ('queued', 'running') AND moved > since"""
        return {key: each for key, value in self._rows(sql) if (each := _decode(value)).patient}

    def save(self, accounts: Mapping[str, Account]) -> None:
        self._db.executemany(
            "REPLACE INTO accounts VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                (key, a.conversation, a.code, a.state, a.since, a.moved, msgspec.json.encode(a))
                for key, a in accounts.items()
            ),
        )

    def close_accounts(self, ids: Collection[str]) -> None:
        self._db.executemany("DELETE FROM accounts WHERE id = ?", ((key,) for key in ids))

    def close_all_accounts(self) -> None:
        self._rows("DELETE FROM accounts")

    def count(self) -> int:
        return int(self._rows("SELECT count(*) FROM accounts")[0][0])

    def past(self, limit: int) -> dict[str, Account]:
        """Those that went wrong for good, so that nothing more will be recorded of them."""
        sql = """SELECT id, value FROM accounts WHERE state IN ('answered', 'gone', 'claimed')
            ORDER BY since, id LIMIT ?"""
        return {key: _decode(value) for key, value in self._rows(sql, (limit,))}

    def late(
        self, now: int, cutoff: int, sending_cutoff: int, limit: int, *, background: bool
    ) -> tuple[list[Chat], int]:
        """The chats that have waited longest, and how many there are in all."""
        sql = f"""SELECT conversation, code, count(*), min(id), max(id), count(*) OVER ()
            FROM accounts WHERE {_LATE} AND (instr(conversation, :ours) = 1) = :background
            GROUP BY conversation, code ORDER BY min(id) LIMIT :limit"""
        values = {"now": now, "cutoff": cutoff, "sending_cutoff": sending_cutoff, "limit": limit}
        found = self._rows(sql, {**values, "ours": OURS, "background": background})
        return [Chat(*row[:-1]) for row in found], found[0][-1] if found else 0


def _columns(entry: Entry) -> tuple[int, int, str, str | None, str, str]:
    return entry.seq, entry.at, entry.event, entry.message, entry.detail, entry.hash


def _age(path: Path) -> int:
    return path.stat().st_mtime_ns
