"""The model calls that an agent has recorded for itself."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import apsw

from midwatch.core.usage import Usage
from midwatch.homes import sqlite
from midwatch.homes.tables import UnknownLayout

T = TypeVar("T")

MOST = 10**15  # of tokens or dollars in one record
_PAGE_WITHIN_S = 10


class Spent(NamedTuple):
    """One call, or the sum of several."""

    at_ms: int
    model: str
    conversation: str
    usage: Usage | None  # None where it was not counted
    calls: int = 1  # 0 where they were not counted
    failed: bool = False
    url: str = ""  # the provider's
    billed_usd: float = 0  # by the provider's word. In both of these, 0 is not known
    estimated_usd: float = 0  # by the agent's own prices


def read(path: Path, reader: Callable[[apsw.Connection], T]) -> T:
    """Whatever keeps a store from being read leaves its cost unknown."""
    try:
        return sqlite.read(path, reader, _PAGE_WITHIN_S)
    except (sqlite.Missing, sqlite.Damaged) as error:
        raise sqlite.Unreadable(str(error)) from None
    except (UnknownLayout, apsw.SQLError) as error:
        raise sqlite.Unreadable(f"{path} is not laid out as expected: {error}") from None


def pages(
    path: Path, after: Callable[[apsw.Connection, int], tuple[int | None, list[T]]]
) -> Iterator[T]:
    """Each page is a transaction of its own, so that the agent's checkpoints never wait long.

    `after` is given a rowid, and returns the last that it read, or None at the end.
    """
    rowid = -(2**63)

    def page(db: apsw.Connection) -> tuple[int | None, list[T]]:
        return after(db, rowid)

    while True:
        last, found = read(path, page)
        yield from found
        if last is None:
            return
        rowid = last
