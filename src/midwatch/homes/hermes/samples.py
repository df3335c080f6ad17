"""A few messages, spread over the store. Counting them all would cost as much as it is long."""

import json
from typing import NamedTuple

import apsw

from midwatch.homes.hermes.layout import Layout
from midwatch.homes.tables import select
from midwatch.homes.values import instant_ms, text

_STEPS = 11
_AMONG = "IN (SELECT value FROM json_each(?))"


class Sample(NamedTuple):
    id: int
    session: str
    at_ms: int


def take(db: apsw.Connection, layout: Layout, last_id: int) -> list[Sample]:
    """Oldest first. The last is the newest message."""
    (first,) = next(select(db, f"SELECT coalesce(min(n), 0) FROM {layout.messages}"))
    marks = [first + (last_id - first) * step // _STEPS for step in range(_STEPS + 1)]
    sql = f"""SELECT n, session_id, timestamp FROM {layout.messages} WHERE n IN
        (SELECT (SELECT min(n) FROM {layout.messages} WHERE n >= value) FROM json_each(?))
        ORDER BY n"""
    found = select(db, sql, json.dumps(marks))
    return [Sample(n, text(session), instant_ms(at) or 0) for n, session, at in found]


def gone(db: apsw.Connection, layout: Layout, samples: list[Sample]) -> list[Sample]:
    """Those whose whole session is. /retry and compaction write a session's rows anew."""
    sql = f"SELECT n FROM {layout.messages} WHERE n {_AMONG}"
    kept = {n for (n,) in select(db, sql, json.dumps([sample.id for sample in samples]))}
    if not (missing := [sample for sample in samples if sample.id not in kept]):
        return []
    sql = f"SELECT DISTINCT session_id FROM {layout.messages} WHERE session_id {_AMONG}"
    sessions = json.dumps([sample.session for sample in missing])
    remaining = {text(session) for (session,) in select(db, sql, sessions)}
    return [sample for sample in missing if sample.session not in remaining]
