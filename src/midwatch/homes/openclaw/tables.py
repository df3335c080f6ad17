"""Reading tables whose columns differ from one version of OpenClaw to the next."""

from collections.abc import Sequence
from typing import Any, TypeVar

import apsw
import msgspec
from msgspec import Struct

from midwatch.homes.tables import UnknownLayout, probe, select

R = TypeVar("R", bound="Row")

TEXT_CHARS = 1_000  # of anyone's text, only this much is read


class Row(Struct, frozen=True, array_like=True):
    """Its fields are a query's columns, in order."""


def view(db: apsw.Connection, table: str, needs: str, wants: str = "") -> str:
    """A wanted column that is absent reads as NULL, and an absent table has no rows."""
    wanted = dict.fromkeys(needs.split()) | dict.fromkeys(wants.split(), "NULL")
    found = probe(db, table, wanted | ({"rowid": "rowid"} if "rowid" in wanted else {}))
    if found.lacking:
        raise UnknownLayout(f"table {table} has no column {', '.join(found.lacking)}")
    return found.sql


def rows(
    db: apsw.Connection, shape: type[R], sql: str, *values: Any, faults: list[str] | None = None
) -> list[R]:
    """Given `faults`, a row that cannot be read is noted there, and does not hide the others."""
    found = []
    for row in select(db, sql, *values):
        try:
            found.append(msgspec.convert(row, shape, strict=False))
        except msgspec.ValidationError as error:
            fault = f"a row cannot be read as {shape.__name__}: {error}"
            if faults is None:
                raise UnknownLayout(fault) from None
            faults.append(fault)
    return found


def number(db: apsw.Connection, sql: str, *values: Any) -> int | None:
    found = list(select(db, sql, *values))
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
