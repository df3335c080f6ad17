"""Leaving out the saved rows that a gateway could not use, and putting back the store's facts."""

from collections import Counter
from contextlib import closing

import apsw

from midwatch.core.errors import StoreUnusable
from midwatch.store import migrations
from midwatch.store.database import quoted
from midwatch.store.opening import Marker
from midwatch.store.rows import decode_envelope
from midwatch.store.sqlite import run_query

_DEFINED = "SELECT name FROM sqlite_schema WHERE name NOT GLOB 'sqlite_*'"
_TEXTS = """
    SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c
    WHERE t.type = 'table' AND c.type = 'TEXT'
"""


def sift(db: apsw.Connection, known: Marker | None) -> Counter[str]:
    """How many rows of each table were left out. The store is then in this release's format."""
    left_out = _drop_garbled(db)
    _put_back_facts(db, known)
    db.create_scalar_function("is_envelope", lambda *text: _is_envelope(*text), 1)
    left_out["messages"] += _delete(db, "messages", "NOT is_envelope(envelope)")
    left_out["journal"] += _delete(db, "journal", "NOT json_valid(detail)")
    left_out["claims"] += _delete(db, "claims", 'NOT json_valid("values")')
    run_query(db, "detach_lost_files", {})
    while orphans := run_query(db, "orphans", {}):
        for table, rowid in orphans:
            left_out[table] += _delete(db, table, f"rowid = {rowid:d}")
    return +left_out


def _delete(db: apsw.Connection, table: str, condition: str) -> int:
    db.execute(f"DELETE FROM {quoted(table)} WHERE {condition}")
    return db.changes()


def _drop_garbled(db: apsw.Connection) -> Counter[str]:
    dropped: Counter[str] = Counter()
    db.create_scalar_function("is_text", lambda *data: _is_text(*data), 1)
    for table, column in db.execute(_TEXTS).fetchall():
        garbled = f"NOT is_text(CAST({quoted(str(column))} AS BLOB))"
        dropped[str(table)] += _delete(db, str(table), garbled)
    return dropped


def _is_text(data: object) -> bool:
    return not isinstance(data, bytes) or data.decode(errors="replace").encode() == data


def _is_envelope(text: object) -> bool:
    try:
        decode_envelope(str(text))
    except ValueError:
        return False
    return True


def _put_back_facts(db: apsw.Connection, known: Marker | None) -> None:
    facts = dict(db.execute("SELECT name, value FROM facts"))
    if not (store_id := known.id if known else facts.get("id")):
        raise StoreUnusable("nothing is left that says which store it is")
    if facts.get("id", store_id) != store_id:
        raise StoreUnusable("it is not the store that was used here before")
    steps, stated = migrations.steps(), str(facts.get("format", ""))
    if stated.isdecimal() and int(stated) > len(steps):
        raise StoreUnusable(f"it is in format {stated}, from a newer Midwatch")
    for step in steps[_format(db, stated) :]:
        db.execute(step.read_text("utf-8")).fetchall()
    run_query(db, "set_fact", {"name": "id", "value": store_id})
    run_query(db, "set_fact", {"name": "format", "value": str(len(steps))})


def _format(db: apsw.Connection, stated: str) -> int:
    """The one whose tables and indexes it has."""
    defined, fitting = set(db.execute(_DEFINED)), []
    with closing(apsw.Connection("")) as model:
        for number, step in enumerate(migrations.steps(), 1):
            model.execute(step.read_text("utf-8")).fetchall()
            needed = set(model.execute(_DEFINED))
            if needed == defined or (stated == str(number) and needed <= defined):
                fitting.append(number)
    if len(fitting) == 1 or stated in map(str, fitting):
        return fitting[0] if len(fitting) == 1 else int(stated)
    raise StoreUnusable("some of its tables or indexes are gone altogether")
