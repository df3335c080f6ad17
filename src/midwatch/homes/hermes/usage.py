"""Hermes's running totals: by session, model and task, and in older versions by session alone."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import apsw

from midwatch.core.usage import Usage
from midwatch.homes import tables, usage
from midwatch.homes.tables import UnknownLayout
from midwatch.homes.usage import Spent
from midwatch.homes.values import instant_ms, text

CANNOT_SHOW = (
    "exact days: Hermes keeps running totals, and each counts whole on the last day of its use.",
    "the size of each call, which some prices depend on: each is taken to be of the average size.",
    "Hermes's failed calls, its background reviews, or sessions that were deleted.",
)

_ROWS = 2_000
_SUMS: dict[str, str | None] = {
    "api_call_count": "0",
    "input_tokens": None,
    "cache_read_tokens": "0",
    "cache_write_tokens": "0",
    "output_tokens": None,
    "actual_cost_usd": "0",
    "estimated_cost_usd": "0",
}
_COLUMNS = {  # one with a ? may be absent
    "session_model_usage": "session_id model billing_base_url? task? first_seen? last_seen?",
    "sessions": "id model? billing_base_url? started_at ended_at? parent_session_id?",
}


def read(home: Path) -> Iterator[Spent]:
    for query in (_by_model, _by_session):
        yield from usage.pages(home / "state.db", partial(_page, query))


def _by_model(db: apsw.Connection) -> str:
    started = f"SELECT started_at FROM {_view(db, 'sessions')} WHERE id = session_id"
    return (
        f"SELECT n, session_id, model, billing_base_url,"
        f" coalesce(last_seen, first_seen, ({started})), 0, {', '.join(_SUMS)}"
        f" FROM {_view(db, 'session_model_usage')}"
    )


def _by_session(db: apsw.Connection) -> str:
    """What a session's totals hold beyond its rows by model. They leave side tasks out."""
    by_model = _view(db, "session_model_usage")
    own = f"{by_model} u WHERE session_id = s.id AND coalesce(task, '') = ''"
    rest = (
        f"iif(typeof(s.{name}) IN ('integer', 'real') AND s.{name} > 0,"
        f" max(0, s.{name} - (SELECT total(u.{name}) FROM {own})), s.{name})"
        for name in _SUMS
    )
    wanted = dict.fromkeys(("session_id", "role", "timestamp"), "NULL")
    said = f"{tables.probe(db, 'messages', wanted).sql} WHERE session_id = s.id"
    # A session with a parent begins with copies of replies, which were no calls of its own.
    uncounted = (
        f"iif(s.input_tokens OR s.output_tokens OR parent_session_id IS NOT NULL"
        f" OR EXISTS (SELECT 1 FROM {own}), 0,"
        f" (SELECT count(*) FROM {said} AND role = 'assistant'))"
    )
    return (
        f"SELECT n, id, model, billing_base_url,"
        f" coalesce((SELECT max(timestamp) FROM {said}), ended_at, started_at), {uncounted},"
        f" {', '.join(rest)} FROM {_view(db, 'sessions')} s"
    )


def _view(db: apsw.Connection, table: str) -> str:
    names = _COLUMNS[table].split()
    wanted = {name.rstrip("?"): "NULL" if name.endswith("?") else None for name in names}
    view = tables.probe(db, table, {"n": "rowid"} | wanted | _SUMS)
    if view.lacking:
        raise UnknownLayout(f"table {table} has no column {', '.join(view.lacking)}")
    if table == "sessions" and not view.exists:
        raise UnknownLayout("it has no table sessions")
    return view.sql


def _page(
    query: Callable[[apsw.Connection], str], db: apsw.Connection, rowid: int
) -> tuple[int | None, list[Spent]]:
    rows = list(tables.select(db, f"{query(db)} WHERE n > ? ORDER BY n LIMIT ?", rowid, _ROWS))
    return rows[-1][0] if rows else None, list(filter(None, map(_spent, rows)))


def _spent(row: tuple[Any, ...]) -> Spent | None:
    _, session, model, url, at, uncounted, *sums = row
    if not all(isinstance(n or 0, int | float) and 0 <= (n or 0) < usage.MOST for n in sums):
        raise UnknownLayout(f"a total of session {text(session)[:80]} is not a count")
    calls, fresh, read, written, output = (int(n or 0) for n in sums[:5])
    billed, estimated = (float(n or 0) for n in sums[5:])
    counted = fresh or read or written or output
    if not (counted or calls or uncounted):
        return None
    if (at_ms := instant_ms(at)) is None:
        raise UnknownLayout(f"session {text(session)[:80]} has no time")
    tokens = Usage(input=fresh, cache_read=read, cache_write=written, output=output)
    return Spent(
        at_ms,
        text(model),
        text(session),
        tokens if counted else None,
        calls if counted else calls or uncounted,
        url=text(url),
        billed_usd=billed,
        estimated_usd=estimated,
    )
