"""A gateway's own store, whose pages can all be sound while it is of no use."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import apsw

from midwatch.core.errors import ConfigError, StoreUnusable
from midwatch.homes import sqlite
from midwatch.homes.gateway import DATABASE
from midwatch.store import audit, journal, migrations, opening
from midwatch.store.database import Connection
from midwatch.store.opening import MARKER, Marker
from midwatch.store.sqlite import run_query
from midwatch.upkeep.disk import shown
from midwatch.upkeep.doctor import files
from midwatch.upkeep.doctor.findings import Finding

_MOST_FAULTS = 3


def is_store(file: Path) -> bool:
    return file.name == DATABASE


def examine(file: Path) -> Finding | None:
    try:
        known = opening.read_marker(file.parent)  # first, since a running gateway moves it on
    except ConfigError as error:
        why, _, action = shown(str(error)).partition("). ")
        return Finding("settings-invalid", file.with_name(MARKER), f"{why})", action)
    if known and known.elsewhere:
        action = "Use `midwatch journal verify`, and that server's own tools."
        return Finding("unknown", file.parent, "its store is on PostgreSQL", action)
    if not known and not any(file.parent.glob(f"{DATABASE}*")):  # it has never started
        return None
    if found := files.examine(file):
        return found
    try:
        return files.read(file, partial(_judge, file, known))
    except (sqlite.Damaged, StoreUnusable, apsw.SQLError, ValueError, KeyError) as error:
        return Finding("store-corrupt", file, f"it is damaged ({error})", repairable=True)
    except sqlite.Unreadable as error:
        return Finding("unknown", file, shown(str(error)))


def _judge(file: Path, known: Marker | None, raw: apsw.Connection) -> Finding | None:
    def run(query: str, /, **params: object) -> object:
        return run_query(raw, query, params)

    # All that an audit calls. We are in one transaction already, and the pages have been checked.
    db = cast(Connection, SimpleNamespace(run=run, transaction=nullcontext, check_pages=list))
    if (found := migrations.stored_format(db)) > len(migrations.steps()):
        return Finding("unknown", file, f"it is in format {found}", "Upgrade Midwatch.")
    if known and known.id != migrations.fact(db, "id"):
        return Finding("store-replaced", file, "it is not the store that was used here before")
    if known and known.journal_seq > (head := journal.chain(db).head_seq):
        behind = f"its journal ends at entry {head:,}, and had reached {known.journal_seq:,}"
        return Finding("store-inconsistent", file, behind, repairable=True)
    if found < len(migrations.steps()):
        action = "Start the gateway, which migrates it."
        return Finding("unknown", file, "its pages are sound, but its format is older", action)
    if faults := audit.invariants(db) + audit.tail(db, opening.TAIL_ENTRIES):
        return Finding("store-inconsistent", file, _listed(faults), repairable=True)
    if faults := audit.verify(db).faults:
        detail = f"a gateway can run on it, but it disagrees with its journal: {_listed(faults)}"
        return Finding("store-altered", file, detail)
    return None


def _listed(faults: list[str]) -> str:
    return "; ".join(faults[:_MOST_FAULTS]) + "; and more" * (len(faults) > _MOST_FAULTS)
