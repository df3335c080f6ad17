"""OpenClaw's stores. It will not start on a row whose parent is gone, however sound the pages."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from midwatch.homes import openclaw, sqlite
from midwatch.store.database import quoted
from midwatch.upkeep.disk import shown
from midwatch.upkeep.doctor import files
from midwatch.upkeep.doctor.findings import Finding
from midwatch.upkeep.doctor.salvage.pages import Unsalvageable
from midwatch.upkeep.snapshots.databases import connect

_MOST_GENERATIONS = 20  # of rows that belong to rows; the new file is examined again
# A whole transcript hangs on each of these rows, and either tells enough to stand in for the other.
_STAND_INS = {
    "session_windows": """
        INSERT INTO session_windows (session_id, session_key, created_at, updated_at)
        SELECT current_session_id, session_key, updated_at, max(updated_at) FROM session_nodes
        WHERE current_session_id NOT IN (SELECT session_id FROM session_windows)
            AND current_session_id IN (SELECT session_id FROM transcript_events)
        GROUP BY current_session_id""",
    "session_nodes": """
        INSERT INTO session_nodes (session_key, current_session_id, entry_json, updated_at)
        SELECT session_key, session_id,
            json_object('sessionId', session_id, 'updatedAt', updated_at), max(updated_at)
        FROM session_windows WHERE session_key NOT IN (SELECT session_key FROM session_nodes)
        GROUP BY session_key""",
}


class Mended(NamedTuple):
    stand_ins: int
    left_out: Counter[str]  # rows, by table
    unlinked: Counter[str]  # rows that stay, but no longer name their parent


def is_store(file: Path) -> bool:
    return file.match(openclaw.SHARED_STORE) or file.match(openclaw.AGENT_STORES)


def examine(file: Path) -> Finding | None:
    if found := files.examine(file):
        return found
    try:
        broken = files.read(file, _broken)
    except (sqlite.Unreadable, apsw.SQLError) as error:
        return Finding("unknown", file, shown(str(error)))
    if not broken:
        return None
    tables = ", ".join(dict.fromkeys(table for table, _ in broken))
    detail = f"OpenClaw will refuse it: rows of {shown(tables)} belong to others that are gone"
    return Finding("store-inconsistent", file, detail, repairable=True)


def mend(draft: Path) -> Mended:
    """Raises Unsalvageable."""
    stand_ins, left_out, unlinked = 0, Counter[str](), Counter[str]()
    try:
        with closing(connect(draft)) as db, db:
            if _broken(db) and all(sqlite.columns(db, table) for table in _STAND_INS):
                for sql in _STAND_INS.values():
                    db.execute(sql)
                    stand_ins += db.changes()
            for _ in range(_MOST_GENERATIONS):
                if not (broken := _broken(db)):
                    break
                for table, key in broken:
                    are_removed = _cut_loose(db, table, key)
                    (left_out if are_removed else unlinked)[table] += db.changes()
    except apsw.Error as error:
        raise Unsalvageable(f"OpenClaw could not run on what was saved ({error})") from None
    return Mended(stand_ins, +left_out, +unlinked)


def _broken(db: apsw.Connection) -> list[Any]:
    """Each table that has an orphan, with the number of its foreign key."""
    return db.execute('SELECT DISTINCT "table", fkid FROM pragma_foreign_key_check').fetchall()


def _cut_loose(db: apsw.Connection, table: str, key: int) -> bool:
    """Do as the schema asks where a parent is deleted. True if that is to remove the rows."""
    listed = 'SELECT "table", "from", "to", on_delete FROM pragma_foreign_key_list(?) WHERE id = ?'
    parts: list[Any] = db.execute(listed, (table, key)).fetchall()
    parent, _, named, on_delete = parts[0]
    primary = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
    theirs = (
        [part[2] for part in parts] if named else [n for (n,) in db.execute(primary, (parent,))]
    )
    ours = [quoted(part[1]) for part in parts]
    same = (f"parent.{quoted(a)} = child.{b}" for a, b in zip(theirs, ours, strict=True))
    orphans = " AND ".join(f"{each} IS NOT NULL" for each in ours)
    orphans += (
        f" AND NOT EXISTS (SELECT 1 FROM {quoted(parent)} AS parent WHERE {' AND '.join(same)})"
    )
    if on_delete == "SET NULL":
        nulls = ", ".join(f"{each} = NULL" for each in ours)
        db.execute(f"UPDATE {quoted(table)} AS child SET {nulls} WHERE {orphans}")
        return False
    db.execute(f"DELETE FROM {quoted(table)} AS child WHERE {orphans}")
    return True
