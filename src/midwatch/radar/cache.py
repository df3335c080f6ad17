"""What is kept of one source between runs: its rows, how far the fetch got, and its snapshots."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import apsw
import msgspec
import platformdirs
from filelock import FileLock, Timeout

from midwatch.core.errors import Unavailable, describe
from midwatch.core.limits import storable
from midwatch.radar.issues import Caveat, Issue

T = TypeVar("T")

_FORMAT = 1  # in each file's name, so that another version keeps a cache of its own
_UNUSED_S = 400 * 86_400  # so that a yearly report still finds its snapshot
_BUSY_MS = 30_000
_DOUBTED = -1e18  # as a row's `at`: earlier than any event
_SCHEMA = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS issues (number INTEGER PRIMARY KEY, at REAL NOT NULL, row BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value BLOB NOT NULL);
"""
_KEEP_LATEST = """
INSERT INTO issues VALUES (?, ?, ?)
ON CONFLICT DO UPDATE SET at = excluded.at, row = excluded.row WHERE excluded.at >= issues.at
"""


def default_folder() -> Path | None:
    try:
        return platformdirs.user_cache_path("midwatch", appauthor=False) / "radar"
    except RuntimeError:  # there is no home folder
        return None


class Cache:
    """Each method raises Unavailable if the file fails."""

    def __init__(self, db: apsw.Connection, caveats: Iterable[Caveat] = ()) -> None:
        self._db = db
        self.caveats = list(caveats)
        self._lock = (
            FileLock(f"{db.filename}.lock", fallback_to_soft=False, preserve_lock_file=True)
            if db.filename
            else None
        )

    def claim(self) -> bool:
        """For one fetch, unless another run has it. Two would overwrite each other's cursors, and
        one that starts afresh would drop rows that the other counts as read."""
        try:
            if self._lock:
                self._lock.acquire(timeout=0)
        except Timeout:
            return False
        except OSError as error:
            raise Unavailable(f"The cache cannot be locked ({describe(error)})") from None
        return True

    def release(self) -> None:
        if self._lock:
            self._lock.release()

    def note(self, name: str, shape: type[T]) -> T | None:
        with self._transaction() as db:
            found = db.execute("SELECT value FROM notes WHERE name = ?", (name,)).get
            return None if found is None else msgspec.msgpack.decode(found, type=shape)

    def rows(self) -> list[Issue]:
        decoder = msgspec.msgpack.Decoder(Issue)
        with self._transaction() as db:
            return [decoder.decode(row) for (row,) in db.execute("SELECT row FROM issues")]

    def count(self) -> int:
        with self._transaction() as db:
            return int(db.execute("SELECT count(*) FROM issues WHERE at > ?", (_DOUBTED,)).get)

    def write(self, rows: Iterable[Issue] = (), notes: Mapping[str, object] = {}) -> None:
        """Together, so that a cursor is never ahead of its rows."""
        encode = msgspec.msgpack.encode
        packed = [(row.number, row.last_event_at.timestamp(), encode(row)) for row in rows]
        with self._transaction() as db:
            db.executemany(_KEEP_LATEST, packed)
            for name, value in notes.items():
                db.execute("REPLACE INTO notes VALUES (?, ?)", (name, encode(value)))

    def doubt_rows(self, notes: Mapping[str, object]) -> None:
        """They are still given out. Writing one again ends the doubt."""
        with self._transaction() as db:
            db.execute("UPDATE issues SET at = ?", (_DOUBTED,))
            self.write(notes=notes)

    def drop_doubted(self) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM issues WHERE at = ?", (_DOUBTED,))

    @contextmanager
    def _transaction(self) -> Iterator[apsw.Connection]:
        try:
            with self._db:
                yield self._db
        except (apsw.Error, msgspec.DecodeError) as error:
            raise Unavailable(
                f"The cache {self._db.filename} failed ({describe(error)}). "
                "If the disk has room, delete that file"
            ) from None


@contextmanager
def opened(folder: Path | None, source: str) -> Iterator[Cache]:
    """Without a folder to write in, the report is still made, and says so."""
    name = hashlib.sha256(source.encode(errors="backslashreplace")).hexdigest()[:24]
    db, trouble = None, "There is no home folder for a cache"
    if folder:
        path = folder / f"{name}.v{_FORMAT}.db"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(0o600)
            _drop_unused(folder)
            db = _connect(str(path))
        except (OSError, apsw.Error) as error:
            trouble = f"{path} cannot be used ({describe(error)})"
    said = storable(f"{trouble}, so nothing is kept for the next run.")
    with closing(db or _connect(":memory:")) as connection:
        yield Cache(connection, [] if db else [Caveat("no-cache", said)])


def _drop_unused(folder: Path) -> None:
    for path in folder.glob(f"{'[0-9a-f]' * 24}.v*.db"):
        with suppress(FileNotFoundError):  # another run was quicker
            if time.time() - path.stat().st_mtime > _UNUSED_S:
                path.unlink()


def _connect(name: str) -> apsw.Connection:
    db = apsw.Connection(name)
    try:
        db.set_busy_timeout(_BUSY_MS)
        db.execute(_SCHEMA + "BEGIN IMMEDIATE; COMMIT;")  # which fails if it can only be read
    except apsw.Error:
        db.close()
        raise
    return db
