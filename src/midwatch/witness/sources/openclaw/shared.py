"""One reading of the shared store. A part that cannot be read does not hide the others."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import apsw

from midwatch.core.clock import spoken
from midwatch.homes import sqlite
from midwatch.homes.backups import last_written_ms, snapshots_of
from midwatch.homes.openclaw import gateway, jobs, queues, stores
from midwatch.witness.sources import liveness
from midwatch.witness.sources.openclaw.visit import JOBS, MESSAGES, Visit

R = TypeVar("R")

_BACKUP_S = 7 * 86_400
_WHOLE_TABLES = 40  # OpenClaw makes over a hundred, all at once
# What each table covers, the findings that need it, and columns that it would have by any name.
_TABLES = {
    "channel_ingress_events": ("messages waiting for a turn", ("unanswered",), {"lane_key"}),
    "delivery_queue_entries": ("failed sends", ("undelivered",), {"queue_name", "retry_count"}),
    "plugin_state_entries": ("receipts", ("undelivered",), {"namespace", "value_json"}),
    "cron_jobs": ("jobs", JOBS, {"job_json"}),
    "gateway_boot_lifecycle": ("restarts", ("crash-loop",), {"completed_at_ms", "outcome"}),
}


@dataclass(slots=True)
class Shared:
    layout: stores.Layout | None = None  # None where the store could not be read
    agent_stores: list[Path] = field(default_factory=list)
    lease: gateway.Lease | None = None
    boots: list[gateway.Boot] = field(default_factory=list)
    inbound: list[queues.Inbound] = field(default_factory=list)
    outbound: list[queues.Outbound] = field(default_factory=list)
    job_list: list[jobs.Job | jobs.Malformed] = field(default_factory=list)
    unowned_run: jobs.Run | None = None
    backup_ms: int | None = None
    moved: list[str] = field(default_factory=list)  # tables that seem to go by another name
    bad_inbound: list[str] = field(default_factory=list)  # why each such row cannot be read
    bad_outbound: list[str] = field(default_factory=list)
    errors: list[tuple[Exception, tuple[str, ...]]] = field(default_factory=list)


def read(visit: Visit) -> Shared:
    scan = visit.memory.scan
    shared = visit.read(visit.shared, scan, lambda db: _read(db, visit.home)) or Shared()
    for error, codes in shared.errors:
        visit.failed(visit.shared, scan, error, *codes)
    for faults, code in ((shared.bad_inbound, "unanswered"), (shared.bad_outbound, "undelivered")):
        if faults:
            visit.doubt(
                f"{visit.shared} has queued rows that are not recognised: {faults[0]}", code
            )
    if shared.boots and not shared.boots[-1].started_ms:
        visit.result.coverage["restarts"] = "not covered: the times of its starts are not recorded"
    if shared.layout:
        _state_coverage(visit, shared.layout, shared.moved)
        _advise(visit, shared.backup_ms)
    return shared


def _read(db: apsw.Connection, home: Path) -> Shared:
    shared = Shared(layout := stores.layout(db))

    def part(reader: Callable[[apsw.Connection], R], *codes: str) -> R | None:
        try:
            return reader(db)
        except Exception as error:
            if isinstance(error, apsw.Error) and not isinstance(error, apsw.SQLError):
                raise  # it is the whole store's trouble
            shared.errors.append((error, codes))
            return None

    listed = part(lambda db: stores.listed_agent_stores(db, home), "store-corrupt", *MESSAGES)
    shared.agent_stores = listed or []
    shared.lease = part(gateway.lease, *liveness.CODES)
    shared.boots = part(gateway.boots, "crash-loop") or []
    shared.inbound = part(lambda db: queues.inbound(db, shared.bad_inbound), "unanswered") or []
    shared.outbound = part(lambda db: queues.outbound(db, shared.bad_outbound), "undelivered") or []
    shared.job_list = part(jobs.jobs, *JOBS) or []
    shared.unowned_run = part(jobs.unowned_run, "job-undelivered")
    shared.backup_ms = stores.last_backup_ms(db)
    shared.moved = _moved(db, layout)
    return shared


def _moved(db: apsw.Connection, layout: stores.Layout) -> list[str]:
    """A small store may simply never have had a table, unless another looks just like it."""
    absent = [table for table in _TABLES if table not in layout.tables]
    if not absent or layout.version > stores.SHARED_VERSION or len(layout.tables) > _WHOLE_TABLES:
        return absent
    others = [sqlite.columns(db, table) for table in layout.tables - _TABLES.keys()]
    return [table for table in absent if any(_TABLES[table][2] <= other for other in others)]


def _state_coverage(visit: Visit, layout: stores.Layout, moved: list[str]) -> None:
    newer = layout.version > stores.SHARED_VERSION
    if not layout.tables & {*_TABLES, "state_leases", "agent_databases", "schema_meta"}:
        visit.doubt(f"{visit.shared} has a layout that is not recognised: no table is known")
        return
    if newer:
        visit.result.coverage["layout"] = (
            f"version {layout.version} is newer than the tested {stores.SHARED_VERSION}"
        )
    for table, (part, codes, _) in _TABLES.items():
        if table in layout.tables:
            continue
        visit.result.coverage[part] = f"not covered: there is no table {table}"
        if table in moved:
            visit.doubt(f"{visit.shared} has a layout that is not recognised: no {table}", *codes)


def _advise(visit: Visit, recorded_ms: int | None) -> None:
    ours_ms = last_written_ms(snapshots_of(visit.home))
    backup_ms = max(filter(None, (recorded_ms, ours_ms)), default=None)
    age_s = None if backup_ms is None else (visit.now_ms - backup_ms) / 1000
    if age_s is None or age_s > _BACKUP_S:
        last = "has recorded no backup" if age_s is None else f"was backed up {spoken(age_s)} ago"
        visit.result.advice.append(
            f"OpenClaw {last}, and cannot repair a damaged store. Run "
            "`midwatch backup` on it, or `openclaw backup create --verify`."
        )
