"""Moves a SQLite store to PostgreSQL, and proves that all of it arrived."""

import re
from collections.abc import Callable, Iterable
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from midwatch.core.errors import Conflict, InvalidInput, StoreUnusable
from midwatch.core.paths import exists
from midwatch.store import audit, migrations, opening
from midwatch.store.database import Connection, Row, database_for
from midwatch.store.lock import FolderLock
from midwatch.store.postgres import Postgres, PostgresConnection

KEPT_AS = "midwatch.db.moved"


class Moved(Struct, frozen=True):
    to: str
    kept: str
    rows: dict[str, int]


def move(
    folder: Path,
    url: str,
    progress: Callable[[str], None],
    first: Callable[[], None] = lambda: None,
) -> Moved:
    """It blocks. If it is cut off, nothing has changed, or a second run finishes it.

    `first` is called once the folder is ours, and before an older format is brought up to date.
    """
    source, target, lock = database_for(folder, None), Postgres(url, alone=True), FolderLock(folder)
    if not exists(folder / "midwatch.db"):
        known = opening.read_marker(folder)
        why = ": its store is already on PostgreSQL" if known and known.elsewhere else ""
        raise InvalidInput(f"there is no SQLite store in {folder} to move{why}")
    lock.acquire()
    try:
        first()
        old, marker = opening.open_for_writing(source, folder)
        with closing(old):
            progress("Checking the SQLite store")
            _verify(old, f"{source.name} is not whole, and was not moved")
            with old.transaction():
                if not target.exists():
                    target.create(lambda new: _copy(old, new, progress))
                with closing(target.connect(write=False)) as new:
                    rows = _compare(old, new, target.name, progress)
            old.housekeep()  # closing leaves the WAL as it is, if anyone else has the store open
        opening.save_marker(folder, opening.Marker(marker.id, marker.journal_seq, elsewhere=True))
        # Left under its name, it would be opened again by a config that had lost its `database`.
        for suffix in ("", "-wal", "-shm"):
            if exists(file := folder / f"midwatch.db{suffix}"):
                file.rename(folder / f"{KEPT_AS}{suffix}")
    finally:
        lock.release()
    return Moved(target.name, str(folder / KEPT_AS), rows)


def _tables() -> list[str]:
    """Each comes after those to which it refers."""
    texts = (step.read_text("utf-8") for step in migrations.steps())
    return [table for text in texts for table in re.findall(r"CREATE TABLE (\w+)", text)]


def _copy(old: Connection, new: Connection, progress: Callable[[str], None]) -> None:
    assert isinstance(new, PostgresConnection)
    migrations.migrate(new, 0)
    for table in _tables():
        progress(f"Copying {table}")
        new.replace_rows(table, old.tables()[table], old.scan(table))
    new.run_many("set_halt", map(asdict, old.halts().values()))


def _compare(
    old: Connection, new: Connection, name: str, progress: Callable[[str], None]
) -> dict[str, int]:
    rows = {}
    with new.transaction():
        if migrations.fact(new, "id") != migrations.fact(old, "id"):
            raise Conflict(f"{name} already holds another store. Name an empty database.")
        for table in _tables():
            progress(f"Comparing {table}")
            ours = _digest(old.scan(table))
            if table != "halts" and ours != _digest(new.scan(table)):
                raise Conflict(
                    f"{name} holds a copy of this store, but their `{table}` differ: one has been "
                    "used since. The SQLite store is unchanged. Name an empty database."
                )
            rows[table] = ours[0]
    _verify(new, f"the copy in {name} is not whole; the SQLite store is unchanged")
    return rows


def _digest(rows: Iterable[Row]) -> tuple[int, int]:
    """The same in any order."""
    count = total = 0
    for row in rows:
        count += 1
        total += int.from_bytes(sha256(msgspec.msgpack.encode(row)).digest())
    return count, total


def _verify(db: Connection, otherwise: str) -> None:
    if faults := audit.verify(db).faults:
        raise StoreUnusable(f"{otherwise}: {'; '.join(faults[:5])}")
