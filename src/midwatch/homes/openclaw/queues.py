"""OpenClaw's inbound and outbound queues, and its record of what Telegram accepted."""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

import apsw

from midwatch.homes import sqlite
from midwatch.homes.openclaw.tables import Row, chat_name, field, number, rows, text, view

MOST_ROWS = 5_000

_CRON_SEND = re.compile(r"cron-direct-delivery:v1:cron:([^:]+):\d+:([^:]+):[^:]*:([^:]+)")
_DIRECT = "telegram.message-cache"  # the latest 3,000 messages of direct chats, both ways
_CACHES = (_DIRECT, f"@retained.{_DIRECT}")  # the second is for groups


class Inbound(Row, frozen=True):
    """A message whose turn has not begun. Once it has, the row says `completed`."""

    channel: str | None
    lane: str | None
    status: Literal["pending", "claimed", "failed"]
    received_ms: int
    attempts: int
    error: str
    text: str

    @property
    def chat(self) -> str:
        return chat_name(self.channel, self.lane) or self.channel or "inbound queue"


class Outbound(Row, frozen=True):
    """A send that has not succeeded. Once it has failed for good, only its id and time are left."""

    id: str
    status: Literal["pending", "failed"]
    channel: str | None
    target: str | None
    at_ms: int
    tries: int
    error: str
    text: str

    @property
    def job(self) -> str | None:
        return found[1] if (found := _CRON_SEND.match(self.id)) else None

    @property
    def chat(self) -> str:
        if found := _CRON_SEND.match(self.id):
            return chat_name(found[2], unquote(found[3]))
        return chat_name(self.channel, self.target)


class Cached(Row, frozen=True):
    """A Telegram message. One from the bot is there only because Telegram accepted it."""

    chat: str
    at_ms: int
    from_bot: bool
    text: str
    reply_id: str | None  # the transcript's. Queued and recovered replies have none
    last_part: bool


class Cache(NamedTuple):
    messages: list[Cached]
    whole_since_ms: int | None  # from then on, a reply to a direct chat would be in it
    last_rowid: int


def inbound(db: apsw.Connection, faults: list[str]) -> list[Inbound]:
    wants = "queue_name channel_id lane_key attempts last_error failed_reason payload_json"
    table = view(db, "channel_ingress_events", "status received_at", wants)
    error = text("coalesce(last_error, failed_reason)")
    sql = _unfinished(
        "SELECT channel_id, CAST(lane_key AS TEXT), status,"
        " iif(typeof(received_at) = 'real', round(received_at), received_at),"
        f" coalesce(attempts, 0), {error}, {text(field('payload_json', 'update.message.text'))}"
        f" FROM {table} WHERE {_every_queue(db, 'channel_ingress_events')}"
    )
    return rows(db, Inbound, f"{sql} LIMIT {MOST_ROWS}", faults=faults)


def outbound(db: apsw.Connection, faults: list[str]) -> list[Outbound]:
    wants = "queue_name channel target enqueued_at failed_at retry_count last_error entry_json"
    table = view(db, "delivery_queue_entries", "id status", wants)
    said = text(field("entry_json", "preparedBatch.entries[0].payload.text"))
    sql = _unfinished(
        "SELECT CAST(id AS TEXT), status, channel, CAST(target AS TEXT),"
        " coalesce(failed_at, enqueued_at, 0) AS at,"
        f" coalesce(retry_count, 0), {text('last_error')}, {said} FROM {table}"
        f" WHERE {_every_queue(db, 'delivery_queue_entries')}"
        " AND coalesce(queue_name, '') NOT LIKE 'session%'"
        " AND coalesce(status, '') NOT IN ('delivered', 'sent')"
    )
    return rows(db, Outbound, f"{sql} ORDER BY at DESC LIMIT {MOST_ROWS}", faults=faults)


def _unfinished(sql: str) -> str:
    """Any status but `completed`, also one that we do not know, in a form that an index serves."""
    return f"{sql} AND status < 'completed' UNION ALL {sql} AND status > 'completed'"


def _every_queue(db: apsw.Connection, table: str) -> str:
    """Naming each queue lets the index on (queue_name, status) skip all the finished rows."""
    if "queue_name" not in sqlite.columns(db, table):
        return "1"
    if not db.execute("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'c'", (table,)).fetchall():
        return "1"
    return (
        f"queue_name IN (WITH RECURSIVE q(name) AS (SELECT min(queue_name) FROM {table} UNION ALL"
        f" SELECT (SELECT min(queue_name) FROM {table} WHERE queue_name > name) FROM q"
        " WHERE name IS NOT NULL) SELECT name FROM q)"
    )


def between(db: apsw.Connection, since_ms: int, until_ms: int = 2**62) -> list[Cached]:
    table, ours = _cache(db)
    at = _time(db)
    sql = f"{_select(table)} WHERE {ours} AND {at} BETWEEN ? AND ? ORDER BY {at} DESC LIMIT ?"
    found = (rows(db, Cached, sql, space, since_ms, until_ms, MOST_ROWS) for space in _CACHES)
    return [message for messages in found for message in messages]


def cache(db: apsw.Connection, since_ms: int, after_rowid: int | None) -> Cache:
    """What was cached from `since_ms` on, or added after `after_rowid`."""
    table, ours = _cache(db)
    found = between(db, since_ms)
    direct = [message.at_ms for message in found if not message.chat.startswith("telegram:-")]
    read_since_ms = min(direct) if len(direct) >= MOST_ROWS else 0
    if after_rowid is not None:
        added = f"{_select(table)} WHERE rowid > ? AND +namespace IN (?, ?) LIMIT {MOST_ROWS}"
        found += rows(db, Cached, added, after_rowid, *_CACHES)
    oldest = number(db, f"SELECT min({_time(db)}) FROM {table} WHERE {ours}", _DIRECT)
    sends = number(db, f"SELECT 1 FROM {table} WHERE {ours} AND {_from_bot()} LIMIT 1", _DIRECT)
    last_rowid = number(db, f"SELECT max(rowid) FROM {table}") or 0
    return Cache(
        found, max(oldest, read_since_ms) if sends and oldest is not None else None, last_rowid
    )


def first_receipt_ms(db: apsw.Connection) -> int | None:
    """The oldest delivery that names a row of some transcript."""
    table, ours = _cache(db)
    return number(
        db,
        f"SELECT {_time(db)} FROM {table} WHERE {ours}"
        f" AND {_projection('transcriptMessageId')} IS NOT NULL ORDER BY 1 LIMIT 1",
        _DIRECT,
    )


def _cache(db: apsw.Connection) -> tuple[str, str]:
    """The table, and a condition that takes one namespace. Other namespaces hold credentials."""
    table = view(db, "plugin_state_entries", "namespace value_json", "rowid plugin_id created_at")
    indexed = "plugin_id" in sqlite.columns(db, "plugin_state_entries")
    return table, "plugin_id = 'telegram' AND namespace = ?" if indexed else "namespace = ?"


def _select(table: str) -> str:
    said = f"coalesce({_source('text')}, {_source('caption')})"
    return (
        f"SELECT 'telegram:' || coalesce({_source('chat.id')}, ''), "
        f" CAST(coalesce({_at()}, 0) AS INTEGER), {_from_bot()}, {text(said)},"
        f" CAST({_projection('transcriptMessageId')} AS TEXT),"
        f" {_projection('finalPart')} IS NOT 0 FROM {table}"
    )


def _time(db: apsw.Connection) -> str:
    return "created_at" if "created_at" in sqlite.columns(db, "plugin_state_entries") else _at()


def _at() -> str:
    return f"coalesce(created_at, {_source('date')} * 1000)"


def _from_bot() -> str:
    bot, sender = field("value_json", "botUserId"), _source("from.id")
    return f"(coalesce({_source('from.is_bot')}, 0) AND coalesce({bot} = {sender}, 1))"


def _source(path: str) -> str:
    return field("value_json", f"sourceMessage.{path}")


def _projection(name: str) -> str:
    return field("value_json", f"promptContextProjection.{name}")
