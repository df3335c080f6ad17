"""SQLite through apsw: WAL, a full sync on every commit, and a WAL that stays bounded."""

import re
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cache
from operator import itemgetter
from pathlib import Path
from threading import Event
from typing import Any

import apsw
import msgspec

from midwatch.core import files
from midwatch.core.errors import CommitUnknown, ConfigError, StoreRefused, StoreUnusable
from midwatch.core.paths import exists
from midwatch.store import halts, mounts
from midwatch.store.database import Condition, Connection, Row, queries, scanning

WAL_KEEP_BYTES = 16 * 1024 * 1024
# Just under that. A page is copied once however often it changed, and in a large store each
# conversation has index pages of its own, which change again and again.
CHECKPOINT_PAGES = 3_500
_BUSY_TIMEOUT_MS = 5_000
_MOST_WRITE_BYTES = 64 * 1024  # SQLite's largest page; its file layer cuts longer writes short
# Comparing every index with its table takes several times as long as reading every page.
_FULL_CHECK_BYTES = 64 * 1024 * 1024
_COLUMNS = """
    SELECT t.name, c.name FROM sqlite_schema t, pragma_table_xinfo(t.name) c
    WHERE t.type = 'table' AND t.name NOT GLOB 'sqlite_*' AND c.hidden <> 1 ORDER BY t.name, c.cid
"""

_DAMAGE = (apsw.CorruptError, apsw.NotADBError, apsw.SQLError)
_PASSING = (
    apsw.BusyError,
    apsw.CantOpenError,
    apsw.FullError,
    apsw.IOError,
    apsw.NoMemError,
    apsw.PermissionsError,
    apsw.ProtocolError,
    apsw.ReadOnlyError,
    OSError,
)


class Sqlite:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)

    def exists(self) -> bool:
        """Looks without opening: SQLite would delete the WAL beside an empty file."""
        if kind := mounts.unsafe_file_system(self.path, mounts.mount_table()):
            raise ConfigError(
                f"{self.path.parent} is on {kind}, where SQLite can corrupt data without any "
                "error. Set `state` to a folder on a local disk (in a container, a named volume), "
                "or set `database` to a PostgreSQL address."
            )
        if not exists(self.path):
            if exists(_sidecar(self.path, "wal")):
                raise StoreUnusable(f"{self.path} is missing, though its -wal file is still there")
            return False
        if self.path.stat().st_size == 0:
            raise StoreUnusable(f"{self.path} has been emptied (0 bytes)")
        return True

    def create(self, initialise: Callable[[Connection], None]) -> None:
        draft = self.path.with_name(self.path.name + ".new")
        with _translated(draft):
            for leftover in (_sidecar(draft, "wal"), _sidecar(draft, "shm"), draft):
                leftover.unlink(missing_ok=True)
            draft.touch(mode=0o600)
            with closing(SqliteConnection(draft, write=True)) as db:
                with db.transaction():
                    initialise(db)
                db.housekeep()  # the rename leaves the WAL behind, so it must be empty
            files.replace_durably(draft, self.path)

    def connect(self, *, write: bool) -> Connection:
        return SqliteConnection(self.path, write=write)

    def set_halt(self, conversation: str, halt: halts.Halt | None) -> halts.Halts:
        halts.set_marker(self.path.parent, conversation, halt)
        return halts.read_markers(self.path.parent)

    def listen(self, wake: Callable[[], None], stop: Event) -> None:
        """There is no other writer."""


class SqliteConnection:
    server_ms: int | None = None

    def __init__(self, path: Path, *, write: bool) -> None:
        self._path = path
        self._write = write
        self._stuck_at: int | None = None
        self._inodes: dict[Path, int] = {}
        flags = apsw.SQLITE_OPEN_READWRITE if write else apsw.SQLITE_OPEN_READONLY
        with _translated(path):
            self._db = apsw.Connection(str(path), flags=flags)
            self._db.set_busy_timeout(_BUSY_TIMEOUT_MS)
            # Or a query is planned again whenever its values change.
            self._db.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
            self._db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            if write:
                self._configure_writer()

    def _configure_writer(self) -> None:
        if self._db.pragma("journal_mode", "wal") != "wal":
            raise StoreUnusable(f"{self._path} is on a file system that cannot use WAL")
        self._db.pragma("synchronous", "full")
        self._db.pragma("fullfsync", 1)  # on macOS, plain fsync does not flush the drive
        self._db.pragma("checkpoint_fullfsync", 1)
        self._db.pragma("foreign_keys", 1)
        self._db.pragma("temp_store", "memory")
        self._db.pragma("journal_size_limit", WAL_KEEP_BYTES)
        self._db.pragma("wal_autocheckpoint", CHECKPOINT_PAGES)
        with self.transaction():  # which also makes the WAL file appear
            _make_durable(_sidecar(self._path, "wal"))
        self._db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)  # only now is that safe
        self._inodes = {p: p.stat().st_ino for p in (self._path, _sidecar(self._path, "wal"))}
        files.in_use.update((*self._inodes, _sidecar(self._path, "shm")))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with _translated(self._path):
            self._check_still_there()
            try:
                self._db.execute("BEGIN IMMEDIATE" if self._write else "BEGIN")
                yield
                self._commit()
            finally:
                if self._db.in_transaction:
                    self._db.execute("ROLLBACK")

    def _commit(self) -> None:
        try:
            self._db.execute("COMMIT")
        except apsw.IOError as error:
            raise CommitUnknown(
                f"{self._path} could not confirm a write ({error}); it may or may not be stored"
            ) from error

    def _check_still_there(self) -> None:
        """SQLite goes on committing to a deleted file, and reports success."""
        for path, inode in self._inodes.items():
            if _inode(path) != inode:
                self._inodes = {}
                raise StoreUnusable(
                    f"{path} was deleted or replaced while in use. {self._rescue()}"
                )

    def _rescue(self) -> str:
        """Our open descriptor may be the last way to reach the data."""
        taken = len(list(self._path.parent.glob(self._path.name + ".rescued-*")))
        copy = self._path.with_name(f"{self._path.name}.rescued-{taken + 1}")
        # Closing must not checkpoint into, or delete the WAL of, whatever has our name now.
        self._db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        try:
            copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            copy.touch(mode=0o600, exist_ok=False)
            with (
                closing(apsw.Connection(str(copy))) as target,
                target.backup("main", self._db, "main") as backup,
            ):
                backup.step()
        except (apsw.Error, OSError) as error:
            return f"Copying its contents out failed too: {error}."
        return (
            f"Its contents were copied to {copy}. To go on with them, move {self._path.name} and "
            f"its -wal and -shm files away, and give the copy that name."
        )

    def run(self, query: str, /, **params: object) -> list[Row]:
        return run_query(self._db, query, params)

    def run_many(self, query: str, params: Iterable[Mapping[str, object]], /) -> None:
        sql, names, _ = _compiled(query)
        values: Any = map(itemgetter(*names), params)
        self._db.executemany(sql, values)

    def together(self) -> AbstractContextManager[object]:
        return nullcontext()

    def announce(self) -> None:
        """Nobody listens."""

    def run_schema(self, sql: str, /) -> None:
        self._db.execute(sql).fetchall()

    def tables(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for table, column in self._db.execute(_COLUMNS):
            found.setdefault(table, []).append(column)
        return found

    def scan(self, table: str) -> Generator[Row, None, None]:
        key = self._db.execute(
            "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [table]
        )
        yield from self._db.execute(scanning(table, (name for (name,) in key)))

    def halts(self) -> halts.Halts:
        return halts.read_markers(self._path.parent)

    def check_pages(self) -> list[str]:
        small = self._path.stat().st_size <= _FULL_CHECK_BYTES
        found = self._db.execute(f"PRAGMA {'integrity_check' if small else 'quick_check'}(5)")
        return [" ".join(line.split())[:200] for (line,) in found if line != "ok"]

    def housekeep(self) -> Condition:
        with _translated(self._path):
            self._check_still_there()
            # A blocked passive checkpoint reports success; only these two numbers tell.
            logged, copied = self._db.wal_checkpoint("main", apsw.SQLITE_CHECKPOINT_PASSIVE)
            blocked = copied < logged and copied == self._stuck_at
            self._stuck_at = copied if copied < logged else None
            wal = _sidecar(self._path, "wal")
            if copied == logged and wal.stat().st_size > WAL_KEEP_BYTES:
                self._truncate_wal()
            return Condition(wal.stat().st_size, blocked, shutil.disk_usage(wal.parent).free)

    def _truncate_wal(self) -> None:
        """Gives way to a reader quickly, since intake waits meanwhile. The next round retries."""
        self._db.set_busy_timeout(50)
        try:
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            self._db.set_busy_timeout(_BUSY_TIMEOUT_MS)

    def close(self) -> None:
        with _translated(self._path):
            self._db.close()
        if self._write:
            files.in_use.difference_update(
                (self._path, _sidecar(self._path, "wal"), _sidecar(self._path, "shm"))
            )


def run_query(db: apsw.Connection, query: str, params: dict[str, object]) -> list[Row]:
    sql, names, lists = _compiled(query)
    for name in lists:
        params[name] = msgspec.json.encode(params[name]).decode()
    values: Any = [params[name] for name in names]
    return db.execute(sql, values).fetchall()


def _make_durable(wal: Path) -> None:
    """A dead gateway's last commit may be only in the kernel's cache, and SQLite now builds on it.

    A sync alone is not enough: after a failed one, Linux takes the unwritten pages for clean.
    """
    file = apsw.VFSFile("", str(wal), [apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_WAL, 0])
    try:
        if size := file.xFileSize():
            for offset in range(0, size, _MOST_WRITE_BYTES):
                file.xWrite(file.xRead(min(_MOST_WRITE_BYTES, size - offset), offset), offset)
            file.xSync(apsw.SQLITE_SYNC_FULL)
    finally:
        file.xClose()


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


def _sidecar(path: Path, suffix: str) -> Path:
    real = path.resolve()  # SQLite follows a symbolic link before naming these
    return real.with_name(f"{real.name}-{suffix}")


@contextmanager
def _translated(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise StoreUnusable(f"{path} is damaged ({error})") from error
    except _PASSING as error:
        raise StoreRefused(f"{path} cannot be used now: {error}") from error


@cache
def _compiled(query: str) -> tuple[str, list[str], list[str]]:
    """The SQL with numbered parameters, which bind fastest; their names; and those of lists."""
    sql, lists = queries()[query], re.compile(r"IN \(:(\w+)\)")
    names = list(dict.fromkeys(re.findall(r":(\w+)", sql)))
    expanded = lists.sub(r"IN (SELECT value FROM json_each(:\1))", sql)
    numbered = re.sub(r":(\w+)", lambda name: f"?{names.index(name[1]) + 1}", expanded)
    return numbered, names, list(set(lists.findall(sql)))
