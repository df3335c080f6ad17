"""Reading someone else's live SQLite database: no byte changed, and no file left behind."""

import os
import re
import stat
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import apsw

from midwatch.core import files
from midwatch.core.errors import MidwatchError
from midwatch.core.paths import exists
from midwatch.store import mounts

R = TypeVar("R")

_TRIES = 4
_WITHOUT_WAL_S = 1.0
_BUSY_TIMEOUT_MS = 500
_STEPS_PER_LOOK_AT_THE_TIME = 20_000
_MAGIC = b"SQLite format 3\0"
_MOUNTS_GOOD_FOR_S = 60
_NO_LOCKS = "win32-none" if os.name == "nt" else "unix-none"

_guards: dict[str, threading.Lock] = {}
_mounts: tuple[float, list[tuple[str, str]]] | None = None


class Unreadable(MidwatchError):
    """It cannot be read safely now, which says nothing about its health."""

    exit_code = 3


class TooSlow(Unreadable):
    """The read was given up, so as not to hold back its owner's checkpoints."""


class Missing(MidwatchError):
    pass


class Damaged(MidwatchError):
    pass


class Emptied(Damaged):
    """The file has no bytes. SQLite itself takes that for a new database."""


def read(path: Path, reader: Callable[[apsw.Connection], R], within_s: float = 1.0) -> R:
    """Call `reader` inside one read transaction, which lasts at most `within_s`.

    It may be called again, if the database changed in a way that locks could not cover; so it
    must return what it found, and change nothing. Errors in its own SQL pass through.
    """
    path = path.resolve()
    with undisturbed(path):
        for tries_left in reversed(range(_TRIES)):
            options, before = _how_to_open(path), _fingerprint(path)
            locked = "readonly_shm" in options
            if locked and not exists(_sidecar(path, "wal")):  # then we keep its writers waiting
                within_s = min(within_s, _WITHOUT_WAL_S)
            try:
                found = _read(path, options, reader, within_s)
                if locked or _fingerprint(path) == before:
                    return found
            except (apsw.CorruptError, apsw.NotADBError) as error:
                if locked or _fingerprint(path) == before:
                    raise Damaged(f"{path} is damaged ({error})") from None
            except apsw.InterruptError:
                raise TooSlow(f"reading {path} took longer than {within_s:g} s") from None
            except (apsw.BusyError, apsw.IOError, apsw.PermissionsError) as error:
                raise Unreadable(f"{path} cannot be read now ({error})") from None
            except (apsw.CantOpenError, apsw.ProtocolError, apsw.ReadOnlyError) as error:
                # Its owner is opening or closing it; or we tried to write.
                if getattr(error, "extendedresult", 0) == apsw.SQLITE_READONLY or not tries_left:
                    raise Unreadable(f"{path} cannot be read now ({error})") from None
            time.sleep(0.02)
    raise Unreadable(f"{path} kept changing while it was read")


def columns(db: apsw.Connection, table: str) -> set[str]:
    """Empty where there is no such table."""
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def wal_backlog_bytes(path: Path) -> int:
    """How much of the WAL no checkpoint has copied yet. The file's size cannot tell: it stays
    large after the reader that blocked it has gone."""
    path = path.resolve()
    with undisturbed(path):
        try:
            with _sidecar(path, "shm").open("rb") as file:
                header = file.read(100)
        except FileNotFoundError:
            header = b""
    if len(header) < 100:
        return _size(_sidecar(path, "wal"))
    page_bytes, logged = struct.unpack_from("=HI", header, 14)
    (copied,) = struct.unpack_from("=I", header, 96)
    backlog: int = max(logged - copied, 0) * (65_536 if page_bytes == 1 else page_bytes)
    return min(backlog, _size(_sidecar(path, "wal")))


@contextmanager
def undisturbed(path: Path) -> Iterator[None]:
    """Hold this around any plain `open` of a file that might be part of a database.

    Closing a descriptor drops every POSIX lock that this process has on the file, whichever
    thread took it.
    """
    real = path.resolve()
    if exists(real) and any(exists(own) and real.samefile(own) for own in tuple(files.in_use)):
        raise Unreadable(f"{path} is this process's own store; reading it here could corrupt it")
    guard = _guards.setdefault(re.sub(r"-(wal|shm|journal)$", "", str(real)), threading.Lock())
    if not guard.acquire(timeout=10):
        raise Unreadable(f"another check has been reading {path} for too long")
    try:
        yield
    finally:
        guard.release()


def _how_to_open(path: Path) -> str:
    """A plain read-only open would create -wal and -shm files, and write to the latter."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Unreadable(f"{path} is not a file")
        with path.open("rb") as file:
            header = file.read(20)
    except (FileNotFoundError, NotADirectoryError):
        raise Missing(f"{path} does not exist") from None
    except OSError as error:
        raise Unreadable(f"{path} cannot be read: {error.strerror}") from None
    if not header:  # opening it would delete the WAL beside it
        raise Emptied(f"{path} is empty (0 bytes)")
    if not header.startswith(_MAGIC):
        raise Damaged(f"{path} is damaged (it does not begin as a SQLite database does)")
    has_wal = exists(_sidecar(path, "wal"))
    if not has_wal and header[18:] != b"\2\2":
        return "readonly_shm=1"  # a rollback journal, for which ordinary locks do
    if not has_wal:
        return "immutable=1"
    if kind := shared_folder(path):
        raise Unreadable(
            f"{path} is on {kind}, where opening its WAL from this side could corrupt it. "
            "Run the witness on the machine, or in the virtual machine, that writes it."
        )
    return "readonly_shm=1" if exists(_sidecar(path, "shm")) else "vfs=" + _NO_LOCKS


def _read(path: Path, options: str, reader: Callable[[apsw.Connection], R], within_s: float) -> R:
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    with closing(apsw.Connection(f"{path.as_uri()}?{options}", flags=flags)) as db:
        db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        db.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)  # VACUUM INTO attaches too
        db.set_busy_timeout(_BUSY_TIMEOUT_MS)
        if _NO_LOCKS in options:  # which keeps the WAL's index in our own memory
            db.execute("PRAGMA locking_mode = exclusive").fetchall()
        deadline = time.monotonic() + within_s
        db.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_PER_LOOK_AT_THE_TIME)
        db.execute("BEGIN")
        return reader(db)


def shared_folder(path: Path) -> str | None:
    """The type of its file system, where that is another machine's or a virtual machine's."""
    global _mounts
    if _mounts is None or time.monotonic() - _mounts[0] > _MOUNTS_GOOD_FOR_S:
        _mounts = time.monotonic(), mounts.mount_table()
    return mounts.unsafe_file_system(path, _mounts[1])


def _fingerprint(path: Path) -> list[tuple[int, int, int] | None]:
    found: list[tuple[int, int, int] | None] = []
    for file in (path, _sidecar(path, "wal")):
        try:
            info = file.stat()
            found.append((info.st_ino, info.st_size, info.st_mtime_ns))
        except FileNotFoundError:
            found.append(None)
    return found


def _sidecar(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
