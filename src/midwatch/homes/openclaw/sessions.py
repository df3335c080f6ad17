"""An agent's sessions. By default every direct chat shares one, so a session's row tells only of
its latest turn, and the next turn overwrites it."""

import re
from typing import Any, NamedTuple

import apsw
import msgspec
from msgspec import Struct

from midwatch.homes.openclaw.tables import (
    TEXT_CHARS,
    as_json,
    chat_name,
    number,
    view,
)
from midwatch.homes.tables import select
from midwatch.homes.values import decode

_CHAT_KEY = re.compile(r"agent:[^:]+:([^:]+):(?:[^:]+:)?(?:direct|dm|group|channel):(.+)")
_HAS_TRACE = (
    """instr(entry_json, '"pendingFinalDelivery"') + instr(entry_json, 'DeliveryNotice"')"""
)
_GARBLED = "NOT json_valid(coalesce(nullif(entry_json, ''), '{}'))"


class Trace(Struct, frozen=True):
    """What a session says of a reply on its way out."""

    chat: str
    at_ms: int | None
    text: str
    states: dict[str, str]  # by the id of each send in the outbound queue


class Session(Struct, frozen=True):
    key: str
    id: str | None
    status: str | None
    chat: str  # where its latest turn came from
    error: str
    ended_ms: int | None
    updated_ms: int | None
    traces: list[Trace]
    fault: str = ""  # why its entry cannot be read


class Sweep(NamedTuple):
    sessions: list[Session]
    after_rowid: int  # where to go on; 0 once it has reached the end


class _Context(Struct):
    channel: str | None = None
    to: str | int | None = None


class _Send(Struct):
    id: str | int = ""
    state: str = ""


class _Pending(Struct, rename="camel"):
    context: _Context | None = None
    created_at: int | None = None
    text: str | None = None
    deliveries: list[_Send] = []
    state: str = ""


class _Entry(Struct, rename="camel"):
    delivery: _Pending | None = None
    last_run_error: Any = None
    ended_at: int | None = None
    pending_final_delivery: _Pending | bool | None = None
    pending_delivery_notice: _Pending | None = None


_ENTRY = msgspec.json.Decoder(_Entry, strict=False)


def own_chat(key: str) -> str:
    """The chat that has this session to itself, if one does."""
    return chat_name(found[1], found[2]) if (found := _CHAT_KEY.fullmatch(key)) else ""


def named(db: apsw.Connection, keys: list[str]) -> list[Session]:
    return _select(db, "session_key IN (SELECT value FROM json_each(?))", as_json(keys))


def unfinished(db: apsw.Connection, most: int) -> list[Session]:
    return _select(db, "status IN ('running', 'failed', 'killed', 'timeout') LIMIT ?", most)


def traced_since(db: apsw.Connection, updated_ms: int) -> list[Session]:
    return _select(db, f"updated_at >= ? AND ({_HAS_TRACE} OR {_GARBLED})", updated_ms)


def sweep(db: apsw.Connection, after_rowid: int, most: int, *, first: bool) -> Sweep:
    """The sessions with a trace among the next few: OpenClaw can leave one without `updated_at`.

    Only the `first` sweep parses every entry, which can be tens of kilobytes long.
    """
    ahead = f"SELECT rowid FROM {_table(db)} WHERE rowid > ? ORDER BY rowid LIMIT 1 OFFSET ?"
    last = number(db, ahead, after_rowid, most - 1)
    among = f"rowid > ? AND rowid <= ? AND ({_HAS_TRACE} OR {_GARBLED if first else 0})"
    return Sweep(_select(db, among, after_rowid, last or 2**62), last or 0)


def last_update_ms(db: apsw.Connection) -> int:
    return number(db, f"SELECT max(updated_at) FROM {_table(db)}") or 0


def _table(db: apsw.Connection) -> str:
    wants = "rowid current_session_id status updated_at entry_json"
    return view(db, "session_nodes", "session_key", wants)


def _select(db: apsw.Connection, where: str, *values: Any) -> list[Session]:
    columns = "session_key, current_session_id, status, updated_at, entry_json"
    found = select(db, f"SELECT {columns} FROM {_table(db)} WHERE {where}", *values)
    return [_session(*row) for row in found]


def _session(key: Any, id: Any, status: Any, updated_ms: Any, entry_json: Any) -> Session:
    try:
        entry, fault = decode(_ENTRY, entry_json or "{}"), ""
    except ValueError as error:
        entry, fault = _Entry(), str(error)
    chat = _chat(entry.delivery) or own_chat(key)
    traces = []
    if isinstance(final := entry.pending_final_delivery, _Pending):
        states = {str(send.id): send.state for send in final.deliveries}
        said = (final.text or "")[:TEXT_CHARS]
        traces.append(Trace(_chat(final) or chat, final.created_at, said, states))
    if (notice := entry.pending_delivery_notice) and notice.state in ("owed", "unresolved"):
        traces.append(Trace(_chat(notice) or chat, notice.created_at, "", {"": "unknown"}))
    error_text = str(entry.last_run_error or "")[:TEXT_CHARS]
    updated = updated_ms if isinstance(updated_ms, int) else None
    return Session(key, id, status, chat, error_text, entry.ended_at, updated, traces, fault)


def _chat(pending: _Pending | None) -> str:
    context = pending.context if pending else None
    return chat_name(context.channel, context.to) if context else ""
