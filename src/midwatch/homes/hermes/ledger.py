"""Hermes's delivery ledger: one row for each whole reply, changed in place as it is sent."""

import json
from typing import NamedTuple

import apsw

from midwatch.homes.hermes.layout import Layout
from midwatch.homes.tables import select
from midwatch.homes.values import instant_ms, text

_KEPT_ROWS = 500  # Hermes keeps no more, so reading this many again misses no change


class Reply(NamedTuple):
    rowid: int
    platform: str
    chat: str
    key: str
    state: str
    text: str
    error: str
    made_ms: int | None
    changed_ms: int | None


class Ledger(NamedTuple):
    last: int
    owed: list[Reply]  # every reply that is not delivered, oldest first
    platforms: list[str]  # that have had a receipt since `after`


def read(db: apsw.Connection, layout: Layout, after: int, owed: list[int]) -> Ledger:
    """`after` and `owed` are the rowids that the last reading gave."""
    (last,) = next(select(db, f"SELECT coalesce(max(n), 0) FROM {layout.ledger}"))
    after = after if after <= last else 0
    sql = f"""
        SELECT n, created_at, updated_at, platform, chat_id, session_key, state,
            substr(CAST(content AS BLOB), 1, 4000), substr(CAST(last_error AS BLOB), 1, 1000)
        FROM {layout.ledger} WHERE state IS NOT 'delivered' AND {{}} ORDER BY n"""
    floor = min(after, last - _KEPT_ROWS)
    found = list(select(db, sql.format("n > ?"), floor))
    if older := [n for n in owed if n <= floor]:
        listed = sql.format("n IN (SELECT value FROM json_each(?))")
        found[:0] = select(db, listed, json.dumps(older))
    replies = []
    for n, made, changed, *texts in found:
        platform, chat, key, state, said, error = map(text, texts)
        times = instant_ms(made or changed), instant_ms(changed or made)
        replies.append(Reply(n, platform, chat, key, state, said, error, *times))
    platforms = select(db, f"SELECT DISTINCT platform FROM {layout.ledger} WHERE n > ?", after)
    return Ledger(last, replies, [text(platform) for (platform,) in platforms])
