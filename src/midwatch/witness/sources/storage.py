"""What can go wrong with any agent's SQLite store: damage, a stuck WAL, a full disk."""

import shutil
import time
from pathlib import Path

import apsw
from msgspec import Struct

from midwatch.homes import sqlite
from midwatch.witness.results import Finding, Result

ONE_LOOK_S = 1.0  # what `midwatch check` has, once it has started

_WHOLE_BYTES = 64 * 1024 * 1024  # up to this size, one short transaction can read every page
_WHOLE_WITHIN_S = 0.5
_BYTES_PER_IDLE_S = 1024 * 1024  # which keeps those reads under 1% of a core
_FASTEST_BYTES_PER_S = 1e9
_SLICE_ROWS = 5_000
_ENDS_EVERY_S = 60
_UNSEEN_DAMAGE_S = 3_600
_WAL_BACKLOG_BYTES = 32 * 1024 * 1024  # SQLite checkpoints at 4 MB, when it can
_LOW_DISK_BYTES = 200_000_000
_FULL_WITHIN_S = 3_600
_DISK_SAMPLE_S = 300


class Scan(Struct, omit_defaults=True):
    """How far the search for damage in one database has come."""

    at_ms: int = 0
    damage: str = ""
    damaged_ms: int | None = None
    table: str = ""
    rowid: int | None = None
    slow: bool = False  # reading it whole took too long, so it is walked as a large one is
    walked: bool = False  # the latest run saw only a part of it
    met_ms: int = 0  # when a read last ran into the damage
    inode: int = 0  # of the damaged file


class Disk(Struct, omit_defaults=True):
    samples: list[tuple[int, int]] = []  # when, and the bytes that were free


def examine(path: Path, scan: Scan, now_ms: int, result: Result) -> bool:
    """Add what is wrong with the database to `result`. False if it is not worth reading.

    Raises sqlite.Missing and sqlite.Emptied: only the caller knows whether it should hold data.
    """
    try:
        _search(path, scan, now_ms, result)
        backlog = sqlite.wal_backlog_bytes(path)
    except sqlite.Emptied:
        raise
    except sqlite.Damaged as error:
        note_damage(path, scan, now_ms, error, result)
        return False
    except (sqlite.Unreadable, PermissionError) as error:
        result.doubt(str(error))
        return False
    if scan.damage:
        result.findings.append(corrupt(path, scan.damage, scan.damaged_ms))
    if backlog > _WAL_BACKLOG_BYTES:
        result.findings.append(
            Finding(
                code="wal-growing",
                subject=str(path),
                detail="its WAL keeps growing, because checkpoints cannot finish",
                evidence=f"{backlog / 1e6:,.0f} MB of the WAL are not in the database yet",
                action="Find and close the program that holds a read open. Never delete the WAL.",
                basis="evidence",
                confirm_s=30,
            )
        )
    return True


def search_rest(path: Path, scan: Scan, now_ms: int, until: float, result: Result) -> None:
    """A single look has no next run to walk on in, so it spends the time that it has left, up to
    `until` by the real monotonic clock, on a store that `examine` saw only a part of."""
    if not scan.walked or scan.damage:
        return
    result.coverage.pop(path.name, None)
    size, left_s = path.stat().st_size, until - time.monotonic()
    try:
        if size > left_s * _FASTEST_BYTES_PER_S:
            raise sqlite.TooSlow("there is no use in beginning")
        if faults := sqlite.read(path, _quick_check, left_s):
            raise sqlite.Damaged("; ".join(faults))
    except sqlite.Damaged as error:
        note_damage(path, scan, now_ms, error, result)
    except sqlite.TooSlow:
        result.coverage[f"damage in {path}"] = (
            f"not covered: there was no time to search its {size / 1e6:,.0f} MB, only the two ends"
            " of each table. `midwatch witness` walks all its rows"
        )


def note_damage(path: Path, scan: Scan, now_ms: int, error: Exception, result: Result) -> None:
    """For damage that any read ran into. `examine` goes on reporting it until it is disproved."""
    scan.damage, scan.damaged_ms = str(error), scan.damaged_ms or now_ms
    scan.at_ms, scan.met_ms, scan.inode = 0, now_ms, _inode(path)
    if isinstance(error, sqlite.Missing | sqlite.Emptied):
        scan.inode = 0  # whatever is there next is another store
    if not any(f.code == "store-corrupt" and f.subject == str(path) for f in result.findings):
        result.findings.append(corrupt(path, str(error), scan.damaged_ms))


def corrupt(path: Path, evidence: str, since_ms: int | None = None) -> Finding:
    return Finding(
        code="store-corrupt",
        subject=str(path),
        detail="the store is damaged, so history may be gone and new messages may not be saved",
        evidence=evidence,
        action="Stop the agent, and run `midwatch doctor` on its folder. It says what a repair or "
        "a backup would save, and changes nothing unasked.",
        since_ms=since_ms,
        basis="evidence",
        cause=True,
    )


def _search(path: Path, scan: Scan, now_ms: int, result: Result) -> None:
    size = sqlite.read(path, lambda db: int(db.pragma("page_count") * db.pragma("page_size")))
    scan.walked = False
    if size > _WHOLE_BYTES or scan.slow:
        _search_in_part(path, scan, now_ms, result)
    elif not 0 <= now_ms - scan.at_ms < 1000 * size / _BYTES_PER_IDLE_S:
        try:
            faults = sqlite.read(path, _quick_check, _WHOLE_WITHIN_S)
        except sqlite.TooSlow:
            scan.at_ms = 0
            _search_in_part(path, scan, now_ms, result)
            scan.slow = True
            return
        scan.at_ms, scan.damage = now_ms, "; ".join(faults)
        scan.damaged_ms = (scan.damaged_ms or now_ms) if faults else None
        if faults:
            scan.met_ms, scan.inode = now_ms, _inode(path)


def _search_in_part(path: Path, scan: Scan, now_ms: int, result: Result) -> None:
    result.coverage[path.name] = "too large to check at once: its rows are walked bit by bit"
    scan.walked = True
    if not 0 <= now_ms - scan.at_ms < _ENDS_EVERY_S * 1000:
        sqlite.read(path, _touch_ends)
        scan.at_ms = now_ms
    scan.table, scan.rowid = sqlite.read(path, lambda db: _walk(db, scan))
    # The walk sees neither indexes nor long values, so one good step disproves nothing.
    lap_ended, long_unseen = not scan.table, now_ms - scan.met_ms > _UNSEEN_DAMAGE_S * 1000
    if scan.damage and (_inode(path) != scan.inode or (lap_ended and long_unseen)):
        scan.damage, scan.damaged_ms = "", None
    if lap_ended and scan.at_ms == now_ms:
        scan.slow = False  # the machine may only have been busy


def _inode(path: Path) -> int:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return 0


def _quick_check(db: apsw.Connection) -> list[str]:
    db.execute("PRAGMA ignore_check_constraints = ON")  # they are slow, and are not about pages
    lines = (" ".join(str(line).split()) for (line,) in db.execute("PRAGMA quick_check(3)"))
    return [line.removeprefix("*** in database main *** ")[:200] for line in lines if line != "ok"]


def _tables(db: apsw.Connection, start: str = "") -> dict[str, str]:
    """Each name, and the same quoted."""
    names = db.execute(
        "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'shadow')"
        " AND NOT wr AND name >= ? ORDER BY name",
        (start,),
    )
    return {str(name): '"' + str(name).replace('"', '""') + '"' for (name,) in names}


def _touch_ends(db: apsw.Connection) -> None:
    """Every write passes through a table's root and its last page, so damage there hurts first."""
    for quoted in _tables(db).values():
        for order in ("ASC", "DESC"):
            db.execute(f"SELECT _rowid_ FROM {quoted} ORDER BY 1 {order} LIMIT 1").fetchall()


def _walk(db: apsw.Connection, scan: Scan) -> tuple[str, int | None]:
    """Step over the next rows' pages, reading no column. On damage it stays where it is."""
    for table, quoted in _tables(db, scan.table).items():
        after = scan.rowid if table == scan.table and scan.rowid is not None else -(2**63)
        found = db.execute(
            f"SELECT _rowid_ FROM {quoted} NOT INDEXED WHERE _rowid_ > ? LIMIT 1 OFFSET ?",
            (after, _SLICE_ROWS),
        ).fetchall()
        if found:
            return table, int(str(found[0][0]))
    return "", None


def examine_disk(folder: Path, disk: Disk, now_ms: int, result: Result) -> None:
    """Nearly full; or falling for a quarter of an hour, fast enough to be full within one."""
    free = shutil.disk_usage(folder).free
    if disk.samples and now_ms < disk.samples[-1][0]:  # the clock was set back
        disk.samples = []
    if not disk.samples or now_ms - disk.samples[-1][0] >= _DISK_SAMPLE_S * 1000:
        disk.samples = [*disk.samples[-3:], (now_ms, free)]
    rates = [
        (before - after) * 1000 / (end - start)
        for (start, before), (end, after) in zip(disk.samples, disk.samples[1:], strict=False)
    ]
    rate = min(rates) if len(rates) == 3 else 0
    if free < _LOW_DISK_BYTES or free < rate * _FULL_WITHIN_S:
        falling = f", and falling by {rate * 60 / 1e6:,.0f} MB a minute" if rate > 0 else ""
        result.findings.append(
            Finding(
                code="disk-filling",
                subject=str(folder),
                detail="its disk is about to be full, and then nothing more can be stored",
                evidence=f"{free / 1e6:,.0f} MB are free{falling}",
                action="Free some space, or make the disk larger.",
                basis="evidence",
            )
        )
