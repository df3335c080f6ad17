"""Reading tables whose columns differ from one version of OpenClaw to the next."""

from collections.abc import Sequence
from typing import Any, TypeVar

import apsw
import msgspec
from msgspec import Struct

from midwatch.core.errors import MidwatchError
from midwatch.homes import sqlite

R = TypeVar("R", bound="Row")

TEXT_CHARS = 1_000  # of anyone's text, only this much is read


class UnknownLayout(MidwatchError):
    exit_code = 3


class Row(Struct, frozen=True, array_like=True):
    """Its fields are a query's columns, in order."""


def view(db: apsw.Connection, table: str, needs: str, wants: str = "") -> str:
    """A subquery with only the named columns, which keeps the tables' secrets out of reach.

    A wanted column that is absent reads as NULL, and an absent table has no rows. SQLite flattens
    the subquery, so the table's indexes still serve.
    """
    names = [*needs.split(), *wants.split()]
    if not (present := sqlite.columns(db, table)):
        return f"(SELECT {', '.join(f'NULL AS {name}' for name in names)} LIMIT 0)"
    present.add("rowid")
    if lacking := [name for name in needs.split() if name not in present]:
        raise UnknownLayout(f"table {table} has no column {', '.join(lacking)}")
    chosen = (f"{name if name in present else 'NULL'} AS {name}" for name in names)
    return f"(SELECT {', '.join(chosen)} FROM {table})"


def rows(db: apsw.Connection, shape: type[R], sql: str, *values: Any) -> list[R]:
    try:
        return [msgspec.convert(row, shape, strict=False) for row in db.execute(sql, values)]
    except msgspec.ValidationError as error:
        raise UnknownLayout(f"a row cannot be read as {shape.__name__}: {error}") from None


def number(db: apsw.Connection, sql: str, *values: Any) -> int | None:
    found = db.execute(sql, values).fetchall()
    return int(found[0][0]) if found and isinstance(found[0][0], int | float) else None


def field(column: str, path: str) -> str:
    """SQL for one value in a JSON column. Malformed JSON would otherwise fail the whole query."""
    return f"iif(json_valid({column}), json_extract({column}, '$.{path}'), NULL)"


def text(sql: str) -> str:
    return f"coalesce(substr({sql}, 1, {TEXT_CHARS}), '')"


def as_json(values: Sequence[object]) -> str:
    """A list as one parameter, for `IN (SELECT value FROM json_each(?))`."""
    return msgspec.json.encode(values).decode()


def chat_name(channel: str | None, to: object) -> str:
    """`telegram:12345`, from any of the ways in which OpenClaw writes a chat. Empty if unknown."""
    if to in (None, ""):
        return ""
    name = str(to)
    if channel and not name.startswith(f"{channel}:"):
        name = f"{channel}:{name}"
    if name.startswith("telegram:"):  # lanes and targets go on: `:control`, `:topic:7`
        return ":".join(name.replace(":group:", ":").split(":")[:2])
    return name
