"""What differs between SQLite and PostgreSQL, and the named queries that do not."""

import re
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from threading import Event
from typing import Any, Protocol

from msgspec import Struct

from midwatch.core.errors import ConfigError
from midwatch.store.halts import Halt, Halts

SQL_FOLDER = Path(__file__).parent / "sql"

Row = Any  # a tuple, whose shape only its query knows


class Condition(Struct, frozen=True):
    """What housekeeping found. None is "this database does not have that"."""

    wal_bytes: int | None = None
    checkpoint_blocked: bool = False
    free_bytes: int | None = None


class Connection(Protocol):
    server_ms: int | None  # as the latest write transaction began; None where there is no server

    def transaction(self) -> AbstractContextManager[None]:
        """Commit on leaving, or raise StoreRefused, CommitUnknown or StoreUnusable."""

    def run(self, query: str, /, **params: object) -> list[Row]: ...

    def run_many(self, query: str, params: Iterable[Mapping[str, object]], /) -> None: ...

    def together(self) -> AbstractContextManager[object]:
        """The writes within may go as one, and an error of theirs be raised only on leaving."""

    def announce(self) -> None:
        """On commit, tell whoever listens."""

    def run_schema(self, sql: str, /) -> None: ...

    def tables(self) -> dict[str, list[str]]:
        """Each that the database itself lists, with its columns."""

    def scan(self, table: str) -> Generator[Row, None, None]:
        """All its rows, in the order of its key, with one at a time in memory."""

    def halts(self) -> Halts: ...

    def check_pages(self) -> list[str]:
        """Physical damage, as far as this database lets a client see it."""

    def housekeep(self) -> Condition:
        """Called now and then on the writer, between transactions."""

    def close(self) -> None: ...


class Database(Protocol):
    name: str  # for messages; never holds a password

    def exists(self) -> bool: ...

    def create(self, initialise: Callable[[Connection], None]) -> None:
        """Make the store whole or not at all."""

    def connect(self, *, write: bool) -> Connection: ...

    def set_halt(self, conversation: str, halt: Halt | None) -> Halts:
        """Needs no lock. Gives those that then stand."""

    def listen(self, wake: Callable[[], None], stop: Event) -> None:
        """Until `stop`, call `wake` when another writer announces something. It blocks."""


def database_for(folder: Path, url: str | None, *, alone: bool = False) -> Database:
    """`alone`: no other gateway may write to it meanwhile, as on SQLite none ever may."""
    if url is None:
        from midwatch.store.sqlite import Sqlite

        return Sqlite(folder / "midwatch.db")
    try:
        from midwatch.store.postgres import Postgres
    except ImportError as error:
        raise ConfigError(
            f"`database` needs the PostgreSQL driver ({error}). "
            'Install Midwatch with its extra: pip install ".[postgres]"'
        ) from None
    return Postgres(url, alone=alone)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def scanning(table: str, key: Iterable[str]) -> str:
    order = ", ".join(map(quoted, key))
    return f"SELECT * FROM {quoted(table)}" + (f" ORDER BY {order}" if order else "")


@cache
def queries(folder: str = "") -> dict[str, str]:
    """Each `-- name: x` in sql/. `{x}` includes another; `IN (:x)` takes a list."""
    found: dict[str, str] = {}
    for file in sorted((SQL_FOLDER / folder).glob("*.sql")):
        found.update(re.findall(r"^-- name: (\w+)\n(.*?);$", file.read_text("utf-8"), re.M | re.S))

    def include(sql: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda name: include(found[name[1]]), sql)

    return {name: include(sql) for name, sql in found.items()}
