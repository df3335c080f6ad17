"""What OpenClaw's databases record about themselves and each other."""

from pathlib import Path
from typing import NamedTuple

import apsw

from midwatch.core.paths import exists
from midwatch.homes.openclaw.tables import Row, number, rows, view

SHARED_VERSION = 18  # the layouts of OpenClaw 2026.9.6
AGENT_VERSION = 23


class Layout(NamedTuple):
    version: int
    tables: frozenset[str]
    created_ms: int | None


class _Listed(Row, frozen=True):
    path: str


def layout(db: apsw.Connection) -> Layout:
    names = db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
    tables = frozenset(str(name) for (name,) in names)
    meta = view(db, "schema_meta", "", "created_at")
    created_ms = number(db, f"SELECT min(created_at) FROM {meta}")
    return Layout(int(db.pragma("user_version")), tables, created_ms)


def listed_agent_stores(db: apsw.Connection, home: Path) -> list[Path]:
    """An absolute path is as OpenClaw saw it, perhaps in a container or before the home moved."""
    found = []
    for row in rows(db, _Listed, f"SELECT path FROM {view(db, 'agent_databases', 'path')}"):
        path = Path(row.path)
        usual = path.parts[-4:-3] == ("agents",) and path.parts[-2] == "agent"
        here = home.joinpath(*path.parts[-4:])
        found.append(here if usual and (exists(here.parent) or not exists(path)) else home / path)
    return found


def first_run_ms(db: apsw.Connection, agent: str) -> int | None:
    """When the shared store first saw this agent work, among its oldest audit rows."""
    audit = view(db, "audit_events", "", "session_key occurred_at")
    return number(
        db,
        f"SELECT min(occurred_at) FROM (SELECT * FROM {audit} LIMIT 2000)"
        " WHERE instr(session_key, ?) = 1",
        f"agent:{agent}:",
    )


def last_backup_ms(db: apsw.Connection) -> int | None:
    runs = view(db, "backup_runs", "", "created_at status")
    return number(
        db, f"SELECT max(created_at) FROM {runs} WHERE coalesce(status, '') NOT LIKE 'fail%'"
    )
