"""Virtual tables. Their rows lie in ordinary "shadow" tables, which must agree with each other."""

import re
from collections.abc import Mapping
from math import inf

import apsw
from msgspec.structs import replace

from midwatch.store.database import quoted
from midwatch.upkeep.doctor.salvage import schema
from midwatch.upkeep.doctor.salvage.losses import Count
from midwatch.upkeep.doctor.salvage.schema import Definition
from midwatch.upkeep.doctor.salvage.survey import Survey

_SHADOWS = {
    "fts5": ("content", "config", "data", "idx", "docsize"),
    "fts4": ("content", "segments", "segdir", "docsize", "stat"),
    "fts3": ("content", "segments", "segdir", "docsize", "stat"),
    "rtree": ("rowid", "node", "parent"),
}
_NAME = r"""["'`\[]?(\w+)["'`\]]?"""
# A trigger that does nothing but copy each new row into an index, under the same rowid.
_FEEDER = re.compile(
    rf"CREATE TRIGGER \S+\s+(AFTER\s+INSERT\s+ON\s[^;]*?\bBEGIN\s+INSERT\s+INTO\s+{_NAME}\s*"
    rf"\(\s*(?:rowid|docid)\s*,[^;]*?\bVALUES\s*\(\s*new\.{_NAME}\s*,[^;]*;\s*END)\s*$",
    re.I,
)


def shadows(each: Definition) -> list[str]:
    """The first has a row for each of the table's own."""
    return [f"{each.name}_{suffix}" for suffix in _SHADOWS.get(_module(each), ())]


def _module(each: Definition) -> str:
    found = re.search(rf"\bUSING\s+{_NAME}", each.sql, re.I)
    return found[1].lower() if found else ""


def put_back(
    db: apsw.Connection, survey: Survey, each: Definition, counts: dict[str, Count]
) -> None:
    """Once its shadow tables are loaded. Its own count takes the place of theirs."""
    parts = {name: counts.pop(name) for name in shadows(each) if name in counts}
    _list(db, each)
    if not shadows(each):
        return
    rows = parts.get(shadows(each)[0])
    is_search = _module(each).startswith("fts")
    option = re.search(r"\bcontent\s*=\s*(''|\"\")?", each.sql, re.I) if is_search else None
    is_external, has_text = bool(option and not option[1]), is_search and not option
    relied_on = [*parts.values(), *(counts.values() if is_external else ())]
    renewed = any(count.lost != 0 for count in relied_on) or not _is_sound(db, each)
    if renewed and (why := _renew(db, each, rebuild=is_external or has_text)):
        survey.notes.append(f"Have its own program rebuild {each.name}: {why}")
        counts.update(parts)
        return
    if rows and (has_text or not renewed):
        counts[each.name] = replace(rows, table=each.name)
    elif renewed and not is_external:
        counts[each.name] = Count.between(each.name, 0, 0, inf)
    if each.name in counts and is_search:
        for trigger in survey.definitions:
            _feed(db, survey, each, trigger, counts)


def _list(db: apsw.Connection, each: Definition, *, listed: bool = True) -> None:
    """CREATE and DROP would need its module, and would make or remove the shadow tables."""
    db.pragma("writable_schema", True)
    db.execute("DELETE FROM sqlite_schema WHERE name = ?", (each.name,))
    if listed:
        db.execute(
            "INSERT INTO sqlite_schema VALUES ('table', ?1, ?1, 0, ?2)", (each.name, each.sql)
        )
    db.execute("PRAGMA writable_schema = reset")


def _is_sound(db: apsw.Connection, each: Definition) -> bool:
    try:
        db.execute(f"SELECT 1 FROM {quoted(each.name)} LIMIT 0").fetchall()
        return bool(db.execute(f"PRAGMA integrity_check({quoted(each.name)})").get == "ok")
    except (apsw.SQLError, apsw.CorruptError) as error:
        return "tokenizer" in str(error)  # its own program's, so that we cannot tell


def _renew(db: apsw.Connection, each: Definition, *, rebuild: bool) -> str | None:
    """Make it afresh, around the text that was saved. Returns why that failed, if so."""
    there = [name for name in shadows(each) if db.table_exists("main", name)]
    kept = [name for name in there if name.endswith(("_content", "_config"))]
    _list(db, each, listed=False)
    try:
        with db:
            for name in there:
                if name in kept:
                    copy = quoted(f"was {name}")
                    db.execute(f"CREATE TEMP TABLE {copy} AS SELECT * FROM {quoted(name)}")
                db.execute(f"DROP TABLE {quoted(name)}")
            if why := schema.define(db, each):
                raise apsw.SQLError(why)
            for name in kept:
                db.execute(f"REPLACE INTO {quoted(name)} SELECT * FROM {quoted('was ' + name)}")
                db.execute(f"DROP TABLE {quoted('was ' + name)}")
            if rebuild:
                db.execute("INSERT INTO {0} ({0}) VALUES ('rebuild')".format(quoted(each.name)))
    except apsw.SQLError as error:
        _list(db, each)
        return str(error)
    return None


def _feed(
    db: apsw.Connection,
    survey: Survey,
    each: Definition,
    trigger: Definition,
    counts: Mapping[str, Count],
) -> None:
    """Bring a search index into line with the table that this trigger fills it from, if it does."""
    found, source = _FEEDER.match(trigger.sql), survey.shapes.get(trigger.table)
    if not found or found[2] != each.name or not source or source.name not in counts:
        return
    if found[3].lower() not in [
        column.name.lower() for column in source.columns if column.is_rowid
    ]:
        return
    index, table = quoted(each.name), quoted(source.name)
    if counts[each.name].lost != 0:
        db.execute(f"CREATE TEMP TABLE {table} AS SELECT * FROM main.{table} LIMIT 0")
        db.execute(f"CREATE TEMP TRIGGER feeder {found[1]}")
        lacking = f"FROM main.{table} WHERE rowid NOT IN (SELECT rowid FROM {index})"
        db.execute(f"INSERT INTO temp.{table} SELECT * {lacking}")
        survey.notes.append(
            f"{db.changes():,} rows of {source.name} were put into {each.name} again"
        )
        db.execute(f"DROP TABLE temp.{table}")
    if counts[source.name].lost != 0 and f"{each.name}_content" in survey.shapes:
        # A new row may get one of these rowids, and its trigger would then fail.
        last = f"SELECT coalesce(max(rowid), 0) FROM {table}"
        db.execute(f"DELETE FROM {index} WHERE rowid > ({last})")
        if removed := db.changes():
            survey.notes.append(
                f"{removed:,} rows of {each.name} went with their rows in {source.name}"
            )
