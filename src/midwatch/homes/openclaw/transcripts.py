"""An agent's transcripts, read in the order in which they were written."""

from typing import Any

import apsw

from midwatch.homes import sqlite
from midwatch.homes.openclaw.events import Entry, Event, Message, describe, parse
from midwatch.homes.openclaw.tables import Row, as_json, chat_name, number, view
from midwatch.homes.tables import UnknownLayout, select

_IN = "IN (SELECT value FROM json_each(?))"


class Place(Row, frozen=True):
    """Which row a rowid meant. VACUUM renumbers rows, and SQLite reuses the last ones deleted."""

    rowid: int
    session_id: str
    seq: int
    at_ms: int

    @classmethod
    def of(cls, event: Event) -> "Place":
        return cls(event.rowid, event.session_id, event.seq, event.at_ms)


def after(db: apsw.Connection, rowid: int, most: int) -> list[Event]:
    return _events(db, "rowid > ? ORDER BY rowid LIMIT ?", rowid, most)


def before(db: apsw.Connection, rowid: int, most: int) -> list[Event]:
    return _events(db, "rowid < ? ORDER BY rowid DESC LIMIT ?", rowid, most)[::-1]


def tail(db: apsw.Connection, session_id: str, up_to_rowid: int, most: int) -> list[Event]:
    where = "session_id = ? AND +rowid <= ? ORDER BY seq DESC LIMIT ?"
    return _events(db, where, session_id, up_to_rowid, most)[::-1]


def last_rowid(db: apsw.Connection) -> int:
    return number(db, f"SELECT max(rowid) FROM {_table(db)}") or 0


def first_ms(db: apsw.Connection) -> int | None:
    return number(db, f"SELECT created_at FROM {_table(db)} ORDER BY rowid LIMIT 1")


def find(db: apsw.Connection, place: Place) -> int | None:
    """Its rowid now."""
    same = f"SELECT rowid FROM {_table(db)} WHERE session_id = ?2 AND seq IS ?3 AND created_at = ?4"
    values = place.rowid, place.session_id, place.seq, place.at_ms
    return number(db, f"{same} AND rowid = ?1", *values) or number(db, same, *values)


def resume_from(db: apsw.Connection, place: Place) -> int:
    """The rowid after which the rows have not been read, if `place` was the last that was."""
    older = f"SELECT rowid FROM {_table(db)} WHERE created_at <= ? ORDER BY rowid DESC LIMIT 1"
    return find(db, place) or number(db, older, place.at_ms) or 0


def put_away(db: apsw.Connection, place: Place) -> bool:
    """Whether OpenClaw has recorded that it archived or rewrote that row's transcript."""
    rewrites = view(db, "transcript_rewrite_watermarks", "", "session_id updated_at")
    signs = [
        (view(db, "session_transcript_archives", "", "session_id"), "1"),
        (view(db, "session_transcript_cold_archives", "", "session_id"), "1"),
        (rewrites, "updated_at > ?2 + 1000"),  # its first is written just after its first row
        (f"(SELECT current_session_id AS session_id, * FROM {_nodes(db)})", "archived_at"),
    ]
    each = (f"SELECT 1 FROM {table} WHERE session_id = ?1 AND {test}" for table, test in signs)
    return bool(number(db, " UNION ALL ".join(each) + " LIMIT 1", place.session_id, place.at_ms))


def is_current(db: apsw.Connection, session_id: str) -> bool:
    return bool(number(db, f"SELECT 1 FROM {_nodes(db)} WHERE current_session_id = ?", session_id))


def _nodes(db: apsw.Connection) -> str:
    return view(db, "session_nodes", "", "session_key current_session_id archived_at")


def _table(db: apsw.Connection) -> str:
    needs = "rowid session_id seq created_at event_json"
    table = view(db, "transcript_events", needs, "navigation_json")
    dated = "iif(typeof(created_at) IN ('integer', 'real'), CAST(created_at AS INTEGER), 0)"
    chosen = f"rowid, session_id, seq, {dated} AS created_at, event_json, navigation_json"
    return f"(SELECT {chosen} FROM {table})"


def _events(db: apsw.Connection, where: str, *values: Any) -> list[Event]:
    found: list[tuple[Event, Entry | None, bool]] = []
    for row in select(db, f"SELECT * FROM {_table(db)} WHERE {where}", *values):
        rowid, session_id, seq, at_ms, event_json, navigation_json = row
        if not isinstance(seq, int):
            raise UnknownLayout("transcript_events has a seq that is not a number")
        entry = parse(event_json, navigation_json) if at_ms else None
        if entry and isinstance(entry.message, Message) and entry.message.role == "toolResult":
            entry.message = None  # which can be megabytes
        event = Event(rowid, str(session_id), seq, at_ms, str(session_id))
        event.id = str(entry.id or "") if entry else ""
        found.append((event, entry, event_json is None))
    if found:
        _describe(db, found)
    return [event for event, _, _ in found]


def _describe(db: apsw.Connection, found: list[tuple[Event, Entry | None, bool]]) -> None:
    messages = [
        (event, entry.message, compressed)
        for event, entry, compressed in found
        if entry and entry.type == "message" and isinstance(entry.message, Message)
    ]
    keys = session_keys(db, list({event.session_id for event, _, _ in found}))
    origins = (message.origin and message.origin.transport for _, message, _ in messages)
    chats = _chats(db, list({origin.conversation_ref for origin in origins if origin}))
    texts = _texts(db, [event for event, _, compressed in messages if compressed])
    for event, entry, _ in found:
        event.session_key = keys.get(event.session_id, event.session_id)
        if entry is None:
            event.kind = "unreadable"
    for event, message, compressed in messages:
        text = texts.get((event.session_id, event.id), "") if compressed else None
        describe(event, message, chats, text)


def session_keys(db: apsw.Connection, ids: list[str]) -> dict[str, str]:
    windows = view(db, "session_windows", "", "session_id session_key")
    found = select(
        db,
        f"SELECT session_id, session_key FROM {windows} WHERE session_id {_IN} UNION ALL"
        f" SELECT current_session_id, session_key FROM {_nodes(db)} WHERE current_session_id {_IN}",
        *[as_json(ids)] * 2,
    )
    return {str(session_id): str(key) for session_id, key in found if key}


def _chats(db: apsw.Connection, references: list[str | None]) -> dict[str, str]:
    table = view(db, "conversations", "", "conversation_id channel peer_id")
    found = select(db, f"SELECT * FROM {table} WHERE conversation_id {_IN}", as_json(references))
    return {str(reference): chat_name(str(channel), peer) for reference, channel, peer in found}


def _texts(db: apsw.Connection, events: list[Event]) -> dict[tuple[str, str], str]:
    """The search index keeps in the clear what the transcript compresses. Of a long text both ends
    are read, since a token of silence may stand at either."""
    if not events:
        return {}
    content = view(db, "session_transcript_fts_content", "", "rowid c0 c1 c2")
    ends = "iif(length(c0) > 1100, substr(c0, 1, 1000) || substr(c0, -100), c0)"
    sql = f"SELECT c1, c2, {ends} FROM {content} WHERE"
    if {"id", "session_id", "message_id"} <= sqlite.columns(db, "session_transcript_fts_rows"):
        found = select(
            db,
            f"{sql} rowid IN (SELECT r.id FROM json_each(?) e CROSS JOIN"
            " session_transcript_fts_rows r"
            " ON r.session_id = e.value ->> 0 AND r.message_id = e.value ->> 1)",
            as_json([(event.session_id, event.id) for event in events]),
        )
    else:
        found = select(db, f"{sql} c2 {_IN}", as_json([event.id for event in events]))
    return {(str(session_id), str(id)): str(text or "") for session_id, id, text in found}
