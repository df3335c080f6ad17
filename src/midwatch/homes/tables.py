"""Selecting from another program's tables, whose columns vary and whose text may be invalid."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import apsw

from midwatch.core.errors import MidwatchError
from midwatch.homes import sqlite
from midwatch.homes.values import text


class UnknownLayout(MidwatchError):
    exit_code = 3


class View(NamedTuple):
    sql: str  # to select from. SQLite flattens it, so the table's indexes still serve
    exists: bool
    lacking: list[str]


def probe(db: apsw.Connection, table: str, wanted: Mapping[str, str | None]) -> View:
    """A subquery with only the `wanted` columns, which keeps the table's secrets out of reach.

    Each has the SQL that stands in where it is absent, or None where nothing can.
    """
    if not (present := sqlite.columns(db, table)):
        return View(
            f"(SELECT {', '.join(f'NULL AS {name}' for name in wanted)} LIMIT 0)", False, []
        )
    sources = {name: name if name in present else other for name, other in wanted.items()}
    chosen = ", ".join(f"{source} AS {name}" for name, source in sources.items())
    lacking = [name for name, source in sources.items() if source is None]
    return View(f"(SELECT {chosen} FROM {table})", True, lacking)


def select(db: apsw.Connection, sql: str, *values: Any) -> Iterator[Any]:
    """One bad byte in a text fails a whole query, which is then asked again for its bytes."""
    cursor, given = db.execute(sql, values), 0
    try:
        for row in cursor:
            yield row
            given += 1
    except UnicodeDecodeError:
        width = len(db.execute(sql, values).get_description())
        yield from islice(_by_bytes(db, sql, values, width), given, None)


def _by_bytes(db: apsw.Connection, sql: str, values: tuple[Any, ...], width: int) -> Iterator[Any]:
    names = [f"c{number}" for number in range(width)]
    chosen = ", ".join(
        f"iif(typeof({name}) = 'text', CAST({name} AS BLOB), {name})" for name in names
    )
    again = f"WITH asked({', '.join(names)}) AS MATERIALIZED ({sql}) SELECT {chosen} FROM asked"
    for row in db.execute(again, values):
        yield tuple(text(value) if isinstance(value, bytes) else value for value in row)
