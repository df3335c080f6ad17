"""One reading of the shared store. A part that cannot be read does not hide the others."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import apsw

from midwatch.core.clock import spoken
from midwatch.homes.openclaw import gateway, jobs, queues, stores
from midwatch.homes.openclaw.tables import UnknownLayout
from midwatch.witness.sources import liveness
from midwatch.witness.sources.openclaw.visit import JOBS, MESSAGES, Visit

R = TypeVar("R")

_BACKUP_S = 7 * 86_400
_WHOLE_TABLES = 40  # OpenClaw makes over a hundred, all at once
_TABLES = {
    "channel_ingress_events": ("messages waiting for a turn", ("unanswered",)),
    "delivery_queue_entries": ("failed sends", ("undelivered",)),
    "plugin_state_entries": ("receipts", ("undelivered",)),
    "cron_jobs": ("jobs", JOBS),
    "gateway_boot_lifecycle": ("restarts", ("crash-loop",)),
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
    backup_ms: int | None = None
    errors: list[tuple[Exception, tuple[str, ...]]] = field(default_factory=list)


def read(visit: Visit) -> Shared:
    scan = visit.memory.scan
    shared = visit.read(visit.shared, scan, lambda db: _read(db, visit.home)) or Shared()
    for error, codes in shared.errors:
        visit.failed(visit.shared, scan, error, *codes)
    if shared.layout:
        _state_coverage(visit, shared.layout)
        _advise(visit, shared.backup_ms)
    return shared


def _read(db: apsw.Connection, home: Path) -> Shared:
    shared = Shared(stores.layout(db))

    def part(reader: Callable[[apsw.Connection], R], *codes: str) -> R | None:
        try:
            return reader(db)
        except (UnknownLayout, apsw.SQLError) as error:
            shared.errors.append((error, codes))
            return None

    listed = part(lambda db: stores.listed_agent_stores(db, home), "store-corrupt", *MESSAGES)
    shared.agent_stores = listed or []
    shared.lease = part(gateway.lease, *liveness.CODES)
    shared.boots = part(gateway.boots, "crash-loop") or []
    shared.inbound = part(queues.inbound, "unanswered") or []
    shared.outbound = part(queues.outbound, "undelivered") or []
    shared.job_list = part(jobs.jobs, *JOBS) or []
    shared.backup_ms = stores.last_backup_ms(db)
    return shared


def _state_coverage(visit: Visit, layout: stores.Layout) -> None:
    newer = layout.version > stores.SHARED_VERSION
    if not layout.tables & {*_TABLES, "state_leases", "agent_databases", "schema_meta"}:
        visit.doubt(f"{visit.shared} has a layout that is not recognised: no table is known")
        return
    if newer:
        visit.result.coverage["layout"] = (
            f"version {layout.version} is newer than the tested {stores.SHARED_VERSION}"
        )
    for table, (part, codes) in _TABLES.items():
        if table in layout.tables:
            continue
        visit.result.coverage[part] = f"not covered: there is no table {table}"
        if newer or len(layout.tables) > _WHOLE_TABLES:  # so it has moved, to where we cannot tell
            visit.doubt(f"{visit.shared} has a layout that is not recognised: no {table}", *codes)


def _advise(visit: Visit, backup_ms: int | None) -> None:
    age_s = None if backup_ms is None else (visit.now_ms - backup_ms) / 1000
    if age_s is None or age_s > _BACKUP_S:
        last = "has recorded no backup" if age_s is None else f"was backed up {spoken(age_s)} ago"
        visit.result.advice.append(
            f"OpenClaw {last}, and cannot repair a damaged store. Run "
            "`openclaw backup create --verify`, and schedule it with `openclaw backup enable`."
        )
