"""What is kept of one source between runs: its rows, how far the fetch got, and its snapshots."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import apsw
import msgspec
import platformdirs

from midwatch.core.errors import Unavailable, describe
from midwatch.core.limits import storable
from midwatch.radar.issues import Caveat, Issue

T = TypeVar("T")

_FORMAT = 1  # in each file's name, so that another version keeps a cache of its own
_BUSY_MS = 30_000
_SCHEMA = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS issues (number INTEGER PRIMARY KEY, at REAL NOT NULL, row BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value BLOB NOT NULL);
"""
_KEEP_LATEST = """
INSERT INTO issues VALUES (?, ?, ?)
ON CONFLICT DO UPDATE SET at = excluded.at, row = excluded.row WHERE excluded.at >= issues.at
"""


def default_folder() -> Path:
    return platformdirs.user_cache_path("midwatch", appauthor=False) / "radar"


class Cache:
    """Each method raises Unavailable if the file fails."""

    def __init__(self, db: apsw.Connection, caveats: Iterable[Caveat] = ()) -> None:
        self._db = db
        self.caveats = list(caveats)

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
            return int(db.execute("SELECT count(*) FROM issues").get)

    def write(self, rows: Iterable[Issue] = (), notes: Mapping[str, object] = {}) -> None:
        """Together, so that a cursor is never ahead of its rows."""
        encode = msgspec.msgpack.encode
        packed = [(row.number, row.last_event_at.timestamp(), encode(row)) for row in rows]
        with self._transaction() as db:
            db.executemany(_KEEP_LATEST, packed)
            for name, value in notes.items():
                db.execute("REPLACE INTO notes VALUES (?, ?)", (name, encode(value)))

    def forget_rows(self, note: str) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM issues; DELETE FROM notes WHERE name = ?", (note,))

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
def opened(folder: Path, source: str) -> Iterator[Cache]:
    """Without a folder to write in, the report is still made, and says so."""
    name = hashlib.sha256(source.encode(errors="backslashreplace")).hexdigest()[:24]
    path, caveats = folder / f"{name}.v{_FORMAT}.db", []
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        db = _connect(str(path))
    except (OSError, apsw.Error) as error:
        said = f"{path} cannot be used ({describe(error)}), so nothing is kept for the next run."
        db, caveats = _connect(":memory:"), [Caveat("no-cache", storable(said))]
    with closing(db):
        yield Cache(db, caveats)


def _connect(name: str) -> apsw.Connection:
    db = apsw.Connection(name)
    try:
        db.set_busy_timeout(_BUSY_MS)
        db.execute(_SCHEMA + "BEGIN IMMEDIATE; COMMIT;")  # which fails if it can only be read
    except apsw.Error:
        db.close()
        raise
    return db
