"""Examining one database file, whoever has it open. Nothing here writes."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

import apsw

from midwatch.core.paths import exists
from midwatch.homes import sqlite
from midwatch.upkeep.disk import shown
from midwatch.upkeep.doctor.findings import Finding
from midwatch.upkeep.doctor.salvage.pages import Pages, Unsalvageable
from midwatch.upkeep.sidecars import fingerprint, refuse_broken_wal
from midwatch.upkeep.snapshots import databases

R = TypeVar("R")

_WITHIN_S = 3_600


def examine(file: Path) -> Finding | None:
    has_wal = size_of(Path(f"{file}-wal")) > 0
    try:
        if size_of(file):
            refuse_broken_wal(file)
        read(file, partial(databases.checked_rows, indexes_too=True))
    except sqlite.Missing:
        return Finding("store-missing", file, "it is gone", repairable=has_wal)
    except sqlite.Emptied:
        return Finding("store-emptied", file, "it has been emptied (0 bytes)", repairable=has_wal)
    except (sqlite.Damaged, apsw.SQLError, UnicodeDecodeError) as error:
        why = databases.why_damaged(error)
        return Finding("store-corrupt", file, f"it is damaged ({shown(why)})", repairable=True)
    except sqlite.Unreadable as error:
        if exists(Path(f"{file}-journal")) and databases.is_cut_off(file):
            action = "Start its program, which undoes that by itself. Keep the -journal file."
            return Finding("unknown", file, "a transaction was cut off", action)
        return Finding("unknown", file, shown(str(error)))
    return None


def read(file: Path, reader: Callable[[apsw.Connection], R]) -> R:
    """A file with no WAL is locked only briefly; so a large one must simply hold still."""
    try:
        return sqlite.read(file, reader, _WITHIN_S)
    except sqlite.TooSlow:
        if exists(Path(f"{file}-wal")) or size_of(Path(f"{file}-journal")):
            raise
    before = fingerprint(file)
    try:
        return databases.read_at_rest(file, reader)
    finally:
        if fingerprint(file) != before:
            raise sqlite.Unreadable("it changed while it was read. Stop its program, and try again")


def was_a_database(file: Path) -> bool:
    """By its pages, where its header no longer says."""
    try:
        with ExitStack() as stack:
            Pages(file, stack)
    except Unsalvageable:
        return False
    return True


def size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0
