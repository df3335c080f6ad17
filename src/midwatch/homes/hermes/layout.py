"""Which of Hermes's tables and columns a state.db has. Its version number is never asked."""

from typing import NamedTuple

import apsw

from midwatch.homes import tables
from midwatch.homes.tables import select

# Each column that is ever selected, and what stands in where it is absent. None: nothing can.
_WANTED: dict[str, dict[str, str | None]] = {
    "messages": {
        "id": None,
        "session_id": None,
        "role": None,
        "timestamp": None,
        "content": "'(not stored)'",
        "tool_calls": "NULL",
        "finish_reason": "NULL",
        "observed": "0",
        "active": "1",
    },
    "sessions": {
        "id": None,
        "source": None,
        "session_key": "NULL",
        "chat_id": "NULL",
        "user_id": "NULL",
        "parent_session_id": "NULL",
        "started_at": "NULL",
        "ended_at": "NULL",
        "end_reason": "NULL",
    },
    "delivery_obligations": {
        "state": None,
        "platform": "NULL",
        "chat_id": "NULL",
        "session_key": "NULL",
        "content": "NULL",
        "created_at": "NULL",
        "updated_at": "NULL",
        "last_error": "NULL",
    },
}


class Layout(NamedTuple):
    """Each table as SQL to select from, with its rowid as `n`; empty if it is not recognised."""

    tables: frozenset[str]
    messages: str
    sessions: str
    ledger: str
    indexed: bool  # a session's messages can be found without reading everyone's

    @property
    def has_transcript(self) -> bool:
        return bool(self.messages and self.sessions)


def probe(db: apsw.Connection) -> Layout:
    names = frozenset(n for (n,) in select(db, "SELECT name FROM sqlite_schema WHERE type='table'"))
    indexed = any(
        first[2] == "session_id"
        for _, name, _, _, partial in db.execute("PRAGMA index_list(messages)").fetchall()
        if not partial
        for first in list(select(db, "SELECT * FROM pragma_index_info(?) LIMIT 1", name))
    )
    messages, sessions, ledger = (_selectable(db, table) for table in _WANTED)
    return Layout(names, messages, sessions, ledger, indexed)


def _selectable(db: apsw.Connection, table: str) -> str:
    view = tables.probe(db, table, {"n": "rowid"} | _WANTED[table])
    return view.sql if view.exists and not view.lacking else ""
