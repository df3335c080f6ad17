"""Copying a live SQLite database as it is at one moment, and examining a copy."""

import os
import re
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import apsw

from midwatch.core.paths import exists, is_file
from midwatch.homes import sqlite
from midwatch.store.database import quoted
from midwatch.upkeep.snapshots import tree

R = TypeVar("R")

MAGIC = b"SQLite format 3\0"
NAMES = (".db", ".sqlite", ".sqlite3")
SIDECARS = ("-wal", "-shm", "-journal")
UNCHANGING = "mode=ro&immutable=1"
_BUSY_TRIES = 20
_WITHIN_S = 86_400


def is_sidecar(file: Path) -> bool:
    """Whether it is part of the database before its last dash. A travel-journal is not."""
    if not file.name.endswith(SIDECARS) or file.name in SIDECARS:
        return False
    owner = Path(str(file).rpartition("-")[0])
    if not file.name.endswith("-journal") or owner.name.endswith(NAMES):
        return True
    return is_file(owner) and not owner.is_symlink() and tree.begins(owner, MAGIC)


def why_damaged(error: Exception) -> str:
    """Without the file's name, which may be that of a copy."""
    found = re.fullmatch(r".* is damaged \((.*)\)", str(error), re.DOTALL)
    return (found[1] if found else str(error)).removeprefix("*** in database main *** ")


def table_kinds(db: apsw.Connection) -> dict[str, object]:
    listed = db.execute("SELECT name, type FROM pragma_table_list WHERE schema = 'main'")
    return {str(name): kind for name, kind in listed}


def connect(file: Path, options: str = "") -> apsw.Connection:
    """By URI, the one way to give a path that is not UTF-8."""
    flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE | apsw.SQLITE_OPEN_URI
    return apsw.Connection(f"{file.absolute().as_uri()}?{options}", flags=flags)


def copy(file: Path, source: BinaryIO, target: Path) -> None:
    """Raises sqlite.Damaged, or sqlite.Unreadable.

    `source` is the file, already open. It stays so meanwhile: closing it would drop our read lock.
    """

    def under_lock(db: apsw.Connection) -> None:
        db.pragma("schema_version")  # a transaction takes its lock at its first read
        target.unlink(missing_ok=True)
        with tree.creating(target) as fresh:
            if not exists(Path(f"{file}-wal")):  # the file is then all of it, byte for byte
                tree.pour(source, os.fstat(source.fileno()).st_size, fresh)
                return
        with closing(connect(target)) as into:
            into.pragma("journal_mode", "off")
            into.pragma("synchronous", "off")  # the whole snapshot is synced later
            with into.backup("main", db, "main") as backup:
                backup.step()

    for tries_left in reversed(range(_BUSY_TRIES)):
        try:
            return sqlite.read(file, under_lock, _WITHIN_S)
        except sqlite.Unreadable:
            if not tries_left or is_cut_off(file):
                raise
            time.sleep(0.05)
    return None


def is_cut_off(file: Path) -> bool:
    """Whether a writer died in mid-transaction. Only a writer can put that right, from the
    journal; so the two are kept together, as they are."""
    if not exists(Path(f"{file}-journal")):
        return False
    with closing(connect(file, "mode=ro")) as db:
        try:
            db.pragma("schema_version")
        except apsw.Error as error:
            return getattr(error, "extendedresult", 0) == apsw.SQLITE_READONLY_ROLLBACK
    return False


def count_rows(file: Path) -> dict[str, int]:
    """Of a database that nobody writes. Raises sqlite.Damaged if it is not sound."""
    return read_at_rest(file, checked_rows)


def read_at_rest(file: Path, reader: Callable[[apsw.Connection], R]) -> R:
    """With no lock, and no regard to a WAL or a journal."""
    try:
        with closing(connect(file, UNCHANGING)) as db:
            return reader(db)
    except (apsw.CorruptError, apsw.NotADBError, apsw.SQLError) as error:
        raise sqlite.Damaged(str(error)) from None


def damage(file: Path) -> str | None:
    """Of a database that may be in use. Raises sqlite.Unreadable."""
    try:
        sqlite.read(file, checked_rows, _WITHIN_S)
    except sqlite.Damaged as error:
        return why_damaged(error)
    return None


def checked_rows(db: apsw.Connection, *, indexes_too: bool = False) -> dict[str, int]:
    """An index cannot be compared with its table where only its owner knows its order."""
    foreign = []

    def stand_in(db: apsw.Connection, name: str) -> None:
        foreign.append(name)
        db.create_collation(name, _by_code_point)

    db.collation_needed(stand_in)
    kinds = table_kinds(db)
    stored = [name for name, kind in kinds.items() if kind in ("table", "shadow")]
    faults = _faults(db, "integrity_check" if indexes_too else "quick_check", stored)
    if faults and indexes_too and foreign:
        faults = _faults(db, "quick_check", stored)
    if faults:
        raise sqlite.Damaged(faults[0][:200])
    tables = sorted(name for name, kind in kinds.items() if kind == "table")
    return {name: _count(db, name) for name in tables if not name.startswith("sqlite_")}


def _faults(db: apsw.Connection, check: str, tables: list[str]) -> list[str]:
    """A table may need its owner's extension, such as a tokenizer. Its pages are checked still."""
    try:
        said = db.execute(f"PRAGMA {check}(1)").fetchall()
    except apsw.SQLError:
        said = [row for table in tables for row in _check_one(db, check, table)]
    return [" ".join(str(line).split()) for (line,) in said if line != "ok"]


def _check_one(db: apsw.Connection, check: str, table: str) -> list[Any]:
    try:
        return db.execute(f"PRAGMA {check}({quoted(table)})").fetchall()
    except apsw.SQLError:  # its own function, in a constraint. Counting reads all its pages too
        return []


def _count(db: apsw.Connection, table: str) -> int:
    return int(db.execute(f"SELECT count(*) FROM {quoted(table)} NOT INDEXED").get)


def _by_code_point(one: str, other: str) -> int:
    return (one > other) - (one < other)
