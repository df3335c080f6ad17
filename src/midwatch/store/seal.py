"""Evidence that nothing has touched a large SQLite store since it was closed in good order."""

import os
import time
from pathlib import Path

from midwatch.store.database import Database
from midwatch.store.sqlite import Sqlite

_TICK_S = 0.02  # a kernel stamps files by a clock that moves 100 times a second, or more often


Seal = tuple[int, ...]  # inode, size, mtime_ns, ctime_ns


def make(database: Database) -> Seal | None:
    """Call it after the close, and write the seal down only once this has returned."""
    if seal := _read(database):
        time.sleep(_TICK_S)
    return seal


def is_intact(seal: Seal | None, database: Database, written_in: Path) -> bool:
    """A write in the same tick as the last one leaves the times as they were. So a seal counts
    only if it was written down in a later tick, which a coarse file system may not show."""
    if not seal or seal != _read(database):
        return False
    return written_in.stat().st_mtime_ns > seal[-1]


def _read(database: Database) -> Seal | None:
    """Only POSIX has a time that every change moves, and that no program can set."""
    if os.name != "posix" or not isinstance(database, Sqlite):
        return None
    try:
        if database.is_small() or database.wal_bytes():
            return None
        found = database.path.stat()
    except OSError:  # the check that then comes first names the cause
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
