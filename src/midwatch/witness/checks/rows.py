"""The rows of someone's query, from SQLite or PostgreSQL, with no way for it to write."""

import re
from itertools import islice
from pathlib import Path
from typing import Annotated, NamedTuple, Protocol

import apsw

from midwatch.core import config
from midwatch.core.threads import in_thread
from midwatch.homes import sqlite
from midwatch.witness.checks.base import Footprint
from midwatch.witness.checks.probe import Fault

_LONGEST_READ_S = 5  # a reader holds back checkpoints
_LARGEST_VALUE_BYTES = 16 * 1024 * 1024


class Rows(NamedTuple):
    columns: list[str]
    values: list[tuple[object, ...]]
    more: bool  # there were more than the limit
    written_ms: int | None = None  # when the database last changed, where that is known

    def records(self) -> list[dict[str, object]]:
        return [dict(zip(self.columns, row, strict=False)) for row in self.values]


class Server(Protocol):
    """A database whose driver is imported only where a config names one."""

    @property
    def footprint(self) -> Footprint: ...

    async def select(
        self, query: str, most: int, within_s: float
    ) -> tuple[list[str], list[tuple[object, ...]]]: ...


def _database(value: object) -> Path | Server:
    found = config.text(value)
    if re.match("postgres(ql)?://", found):
        try:
            from midwatch.witness.checks.postgres import Postgres
        except ImportError:
            raise ValueError(
                "needs a driver. Run: pip install '.[postgres]' in Midwatch's folder"
            ) from None
        return Postgres.at(found)
    if "://" in found or "password=" in found or not found.isprintable():
        raise ValueError('must be the path of a SQLite file, or "postgresql://USER@HOST/NAME"')
    return Path(found).expanduser()


Database = Annotated[Path | Server, _database]


def footprint(database: Database) -> Footprint:
    if isinstance(database, Path):
        return Footprint(target=str(database), paths=(database,))
    return database.footprint


async def select(database: Database, query: str, most: int, within_s: float) -> Rows:
    """Raises Fault, NoPath, or an error that means "could not tell"."""
    if isinstance(database, Path):
        return await in_thread(_from_file, database, query, most, min(within_s, _LONGEST_READ_S))
    columns, values = await database.select(query, most + 1, within_s)
    return Rows(columns, values[:most], len(values) > most)


def _from_file(path: Path, query: str, most: int, within_s: float) -> Rows:
    try:
        found = sqlite.read(path, lambda db: _fetch(db, query, most), within_s)
    except sqlite.Missing as error:
        raise Fault("missing", "the database does not exist", str(error)) from None
    except sqlite.Damaged as error:
        raise Fault("store-corrupt", "the database is emptied or damaged", str(error)) from None
    except (apsw.Error, UnicodeDecodeError, ValueError) as error:
        raise Fault("query-failed", f"the query fails: {error}", query) from None
    return found._replace(written_ms=_written_ms(path.resolve()))


def _fetch(db: apsw.Connection, query: str, most: int) -> Rows:
    db.limit(apsw.SQLITE_LIMIT_LENGTH, _LARGEST_VALUE_BYTES)
    cursor = db.execute(query)
    first = next(cursor, None)
    if first is None:
        return Rows([], [], False)
    columns = [name for name, _ in cursor.get_description()]
    values = [first, *islice(cursor, most)]
    cursor.close(force=True)
    return Rows(columns, values[:most], len(values) > most)


def _written_ms(path: Path) -> int:
    changed_ns = path.stat().st_mtime_ns
    try:
        return max(changed_ns, Path(f"{path}-wal").stat().st_mtime_ns) // 1_000_000
    except FileNotFoundError:  # its last checkpoint may have come between the two looks
        return path.stat().st_mtime_ns // 1_000_000
