"""What can go wrong with any agent's SQLite store: damage, a stuck WAL, a full disk."""

import shutil
from pathlib import Path

import apsw
from msgspec import Struct

from midwatch.homes import sqlite
from midwatch.witness.results import Finding, Result

_WHOLE_BYTES = 64 * 1024 * 1024  # up to this size, one short transaction can read every page
_BYTES_PER_IDLE_S = 1024 * 1024  # which keeps those reads under 1% of a core
_SLICE_ROWS = 5_000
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


def note_damage(path: Path, scan: Scan, now_ms: int, error: Exception, result: Result) -> None:
    """For damage that any read ran into."""
    scan.damaged_ms = scan.damaged_ms or now_ms
    if not any(f.code == "store-corrupt" and f.subject == str(path) for f in result.findings):
        result.findings.append(corrupt(path, str(error), scan.damaged_ms))


def corrupt(path: Path, evidence: str, since_ms: int | None = None) -> Finding:
    return Finding(
        code="store-corrupt",
        subject=str(path),
        detail="the store is damaged, so history may be gone and new messages may not be saved",
        evidence=evidence,
        action="Stop the agent, copy the file together with its -wal file, and restore a backup.",
        since_ms=since_ms,
        basis="evidence",
        cause=True,
    )


def _search(path: Path, scan: Scan, now_ms: int, result: Result) -> None:
    size = sqlite.read(path, lambda db: int(db.pragma("page_count") * db.pragma("page_size")))
    if size > _WHOLE_BYTES:
        result.coverage[path.name] = "too large to check at once: its rows are walked bit by bit"
        scan.table, scan.rowid = sqlite.read(path, lambda db: _walk(db, scan))
        scan.damage, scan.damaged_ms = "", None
    elif not 0 <= now_ms - scan.at_ms < 1000 * size / _BYTES_PER_IDLE_S:
        try:
            faults = sqlite.read(path, _quick_check)
        except sqlite.TooSlow as error:
            result.doubt(str(error), "store-corrupt")
            return
        scan.at_ms, scan.damage = now_ms, "; ".join(faults)
        scan.damaged_ms = (scan.damaged_ms or now_ms) if faults else None


def _quick_check(db: apsw.Connection) -> list[str]:
    lines = (" ".join(str(line).split()) for (line,) in db.execute("PRAGMA quick_check(3)"))
    return [line.removeprefix("*** in database main *** ")[:200] for line in lines if line != "ok"]


def _walk(db: apsw.Connection, scan: Scan) -> tuple[str, int | None]:
    """Step over the next rows' pages, reading no column. On damage it stays where it is."""
    tables = [
        str(name)
        for (name,) in db.execute(
            "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table'"
            " AND NOT wr AND name >= ? ORDER BY name",
            (scan.table,),
        )
    ]
    for table in tables:
        after = scan.rowid if table == scan.table and scan.rowid is not None else -(2**63)
        quoted = table.replace('"', '""')
        found = db.execute(
            f'SELECT _rowid_ FROM "{quoted}" NOT INDEXED WHERE _rowid_ > ? LIMIT 1 OFFSET ?',
            (after, _SLICE_ROWS),
        ).fetchall()
        if found:
            return table, int(str(found[0][0]))
    return "", None


def examine_disk(folder: Path, disk: Disk, now_ms: int, result: Result) -> None:
    """Nearly full; or falling for a quarter of an hour, fast enough to be full within one."""
    free = shutil.disk_usage(folder).free
    if not disk.samples or abs(now_ms - disk.samples[-1][0]) >= _DISK_SAMPLE_S * 1000:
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
