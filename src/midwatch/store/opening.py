"""Deciding whether a store may be opened. One that has been lost is never taken for a new one."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from midwatch.core.errors import ConfigError, NotFound, StoreLocked, StoreUnusable
from midwatch.core.files import write_private
from midwatch.core.logs import log
from midwatch.core.paths import exists
from midwatch.store import audit, journal, migrations
from midwatch.store.database import Connection, Database
from midwatch.store.nodes import LEASE_MS, last_in
from midwatch.store.sqlite import Sqlite

MARKER = "store.json"
ADDRESS = "gateway.url"
TAIL_ENTRIES = 1_000


class Marker(msgspec.Struct, frozen=True, omit_defaults=True):
    """Kept outside the database: proof that there was one, and how far its journal had come."""

    id: str
    journal_seq: int
    elsewhere: bool = False  # on a server, so that the folder rightly holds no database


def save_marker(folder: Path, marker: Marker) -> None:
    write_private(folder / MARKER, msgspec.json.encode(marker) + b"\n")


def forget_address(folder: Path) -> None:
    """Whoever finds the folder locked trusts its address, which a killed owner leaves behind."""
    try:
        (folder / ADDRESS).unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{folder / ADDRESS} cannot be removed: {error.strerror}") from None


def open_for_writing(database: Database, folder: Path) -> tuple[Connection, Marker]:
    """Check everything through a read-only connection first: a writer would alter the evidence."""
    with _advice(folder):
        known = read_marker(folder)
        if not _exists(database, folder, known):
            database.create(migrations.initialise)
            log(logging.INFO, "store.created", store=database.name)
        with (
            _checking_pages(database),
            closing(database.connect(write=False)) as db,
            db.transaction(),
        ):
            is_current = _check_format(db, database) == len(migrations.steps())
            marker = _check_identity(db, database, known)
            if is_current:
                _audit(db, database)
        db = database.connect(write=True)
        try:
            with db.transaction():
                migrations.migrate(db, _format_to_leave(db, database, folder))
                if not is_current:
                    _audit(db, database)
        except BaseException:
            db.close()
            raise
    return db, marker


@contextmanager
def _checking_pages(database: Database) -> Iterator[None]:
    """On another core. What it finds is raised in place of any other fault, as its likely cause."""

    def check() -> None:
        with db.transaction():
            if damage := db.check_pages():
                raise StoreUnusable(f"{database.name} is damaged ({'; '.join(damage)})")

    with closing(database.connect(write=False)) as db, ThreadPoolExecutor(1) as beside:
        checked = beside.submit(check)
        try:
            yield
        finally:
            checked.result()


def _audit(db: Connection, database: Database) -> None:
    if faults := audit.invariants(db) + audit.tail(db, TAIL_ENTRIES):
        raise StoreUnusable(f"{database.name} is inconsistent: {'; '.join(faults)}")


def open_for_reading(database: Database, folder: Path) -> Connection:
    with _advice(folder):
        known = read_marker(folder)  # first, since a running gateway moves it and the journal on
        if not _exists(database, folder, known):
            raise NotFound(f"there is no store yet at {database.name}. Start the gateway first.")
        with closing(database.connect(write=False)) as db, db.transaction():
            if _check_format(db, database) < len(migrations.steps()):
                raise ConfigError(
                    f"{database.name} is in an older format. Start the gateway once to migrate it."
                )
            _check_identity(db, database, known)
        return database.connect(write=False)


def is_outdated(database: Database, folder: Path) -> bool:
    """Whether opening it for writing would migrate it."""
    with _advice(folder):
        if not _exists(database, folder, read_marker(folder)):
            return False
        with closing(database.connect(write=False)) as db, db.transaction():
            return _check_format(db, database) < len(migrations.steps())


def _exists(database: Database, folder: Path, known: Marker | None) -> bool:
    is_moved = known and known.elsewhere
    if not (is_moved or isinstance(database, Sqlite)) and exists(folder / "midwatch.db"):
        raise ConfigError(
            f"the config names {database.name}, but {folder} holds a SQLite store. Move that "
            "over with `midwatch migrate`, or go on with it by taking `database` out."
        )
    if database.exists():
        return True
    if is_moved and isinstance(database, Sqlite):
        raise ConfigError(f"the store of {folder} is on PostgreSQL. Put `database` in the config.")
    if known:
        raise StoreUnusable(f"{database.name} is missing or empty, but there was a store here")
    return False


def _check_format(db: Connection, database: Database) -> int:
    found, known = migrations.stored_format(db), len(migrations.steps())
    if found > known:
        raise ConfigError(
            f"{database.name} is in format {found}, from a newer Midwatch; this one reads up to "
            f"format {known}. Upgrade Midwatch."
        )
    return found


def _format_to_leave(db: Connection, database: Database, folder: Path) -> int:
    """Read again under the lock, since another node may have migrated it meanwhile."""
    found = _check_format(db, database)
    if found < len(migrations.steps()) and db.server_ms and "nodes" in db.tables():
        recent = db.server_ms - LEASE_MS
        if alive := {node for node, at, _ in db.run("nodes") if at > recent} - {last_in(folder)}:
            raise StoreLocked(f"{database.name} must be migrated. First stop {', '.join(alive)}")
    return found


def _check_identity(db: Connection, database: Database, known: Marker | None) -> Marker:
    elsewhere = not isinstance(database, Sqlite)
    found = Marker(migrations.fact(db, "id"), journal.chain(db).head_seq, elsewhere)
    if known and known.id != found.id:
        raise StoreUnusable(f"{database.name} is not the store that was used here before")
    if known and known.journal_seq > found.journal_seq:
        raise StoreUnusable(
            f"{database.name} has lost its latest records: its journal ends at entry "
            f"{found.journal_seq:,}, and had reached {known.journal_seq:,}"
        )
    return found


def read_marker(folder: Path) -> Marker | None:
    try:
        return msgspec.json.decode((folder / MARKER).read_bytes(), type=Marker)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, OSError) as error:
        raise ConfigError(
            f"{folder / MARKER} cannot be read ({error}). It only guards against a lost or "
            "replaced store: if the store beside it is the right one, delete it."
        ) from None


@contextmanager
def _advice(folder: Path) -> Iterator[None]:
    try:
        yield
    except StoreLocked:
        raise
    except StoreUnusable as error:
        raise StoreUnusable(
            f"{error}.\nNothing was changed, and chat platforms keep new messages for a while "
            f"(Telegram for 24 hours). Copy the whole of {folder} somewhere safe, then either\n"
            f"  - put back its latest backup, with `midwatch restore {folder}` (after any other "
            f"kind of restore, delete {MARKER} to accept its age);\n"
            f"  - save what can be read of it, with `midwatch doctor {folder} --repair`; or\n"
            f"  - start afresh, without the old messages, by moving that folder away (and, with "
            f"PostgreSQL, naming an empty database)."
        ) from error
