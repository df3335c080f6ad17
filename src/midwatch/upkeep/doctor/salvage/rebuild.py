"""Writing what a survey found into a new database."""

from contextlib import ExitStack, closing
from math import inf
from pathlib import Path
from typing import Any

import apsw
from msgspec import Struct

from midwatch.store.database import quoted
from midwatch.upkeep.disk import Progress, quietly
from midwatch.upkeep.doctor.salvage import losses, schema, stale, trees, virtual
from midwatch.upkeep.doctor.salvage.losses import Count
from midwatch.upkeep.doctor.salvage.nodes import RawText, Value
from midwatch.upkeep.doctor.salvage.pages import Pages, Unsalvageable
from midwatch.upkeep.doctor.salvage.schema import Definition
from midwatch.upkeep.doctor.salvage.shapes import Shape
from midwatch.upkeep.doctor.salvage.survey import Survey, surveyed
from midwatch.upkeep.snapshots.databases import connect

_SEQUENCES = "sqlite_sequence"


class Salvaged(Struct):
    tables: list[Count]
    notes: list[str]
    lost_commits: bool  # its WAL was damaged
    is_whole: bool  # it is certain that no row was lost, of any table
    is_unexplained: bool  # whatever is wrong with it, no page shows it


def salvage(
    file: Path, target: Path, lender: Path | None = None, progress: Progress = quietly
) -> Salvaged:
    """`file` and those beside it are only read. If this raises, `target` is of no use."""
    with surveyed(file, lender) as survey, closing(connect(target)) as db:
        try:
            counts = _fill(db, target, survey, progress)
        except apsw.Error as error:
            raise Unsalvageable(f"the new file could not be written ({error})") from None
        saved = sum(count.saved for count in counts)
        if not saved and any(count.lost != 0 for count in counts):
            raise Unsalvageable("none of its rows can be read")
        if not survey.schema_is_whole and survey.strays > saved:
            raise Unsalvageable("most of its rows are of tables whose definitions are lost")
        is_counted = survey.schema_is_whole and not survey.strays
        seems_whole = all(count.lost == 0 for count in counts)
        is_unexplained = seems_whole and not survey.shows_damage
        is_whole = is_counted and seems_whole and not is_unexplained
        notes = survey.notes + _caveats(survey, lender)
        return Salvaged(counts, notes, survey.pages.wal_is_broken, is_whole, is_unexplained)


def _fill(db: apsw.Connection, target: Path, survey: Survey, progress: Progress) -> list[Count]:
    """Triggers come last, so that no saved row sets one off."""
    db.pragma("page_size", survey.pages.size)
    for name, value in survey.pages.settings._asdict().items():
        db.pragma(name, value)
    db.pragma("synchronous", "off")
    stored = [e for e in survey.definitions if e.kind in ("table", "index") and not e.is_virtual]
    later = [each for each in stored if each.sql.upper().startswith("CREATE INDEX")]
    with db:
        _define(db, survey, [each for each in stored if each not in later])
        saved = {}
        for table in sorted(survey.tables, key=lambda table: table.name == _SEQUENCES):
            saved[table.name] = _load(db, survey, table)
            progress("Salvaging", 0)
        _define(db, survey, later + [each for each in survey.definitions if each.kind == "view"])
    _ask_indexes(db, target, survey, saved)
    highest = _sequences(survey)
    counts = {
        table.name: losses.count(survey, table, saved[table.name], highest.get(table.name, inf))
        for table in survey.tables
        if not table.name.startswith("sqlite_stat")  # the planner's, which ANALYZE makes again
    }
    for each in survey.definitions:
        if each.is_virtual:
            virtual.put_back(db, survey, each, counts)
    _define(db, survey, [each for each in survey.definitions if each.kind == "trigger"])
    if survey.pages.uses_wal:
        db.pragma("journal_mode", "wal")
    return list(counts.values())


def _ask_indexes(db: apsw.Connection, target: Path, survey: Survey, saved: dict[str, int]) -> None:
    listed: list[Any] = db.execute("SELECT name, rootpage FROM sqlite_schema").fetchall()
    with ExitStack() as stack:
        new = Pages(target, stack)
        for name, root in listed:
            if (index := survey.shapes.get(name)) and not index.is_table:
                old, table = survey.trees[name], survey.trees[index.table]
                remade = trees.walk(new, root, lambda _: True, set())
                is_short = bool(table.holes) or saved[index.table] < table.rows
                table.is_stale |= stale.contradicts(
                    survey.pages, old, new, remade, is_short=is_short
                )


def _define(db: apsw.Connection, survey: Survey, definitions: list[Definition]) -> None:
    for each in definitions:
        if why := schema.define(db, each):
            survey.notes.append(f"The {each.kind} {each.name} could not be made again: {why}")


def _load(db: apsw.Connection, survey: Survey, table: Shape) -> int:
    """A row that breaks a constraint cannot be what was stored, and counts as lost."""
    names = {column.name.lower() for column in table.columns}
    aliases = [column.name for column in table.columns if column.is_rowid]
    aliases += [name for name in ("rowid", "_rowid_", "oid") if name not in names]
    saved, pages, tree = 0, survey.pages, survey.trees[table.name]
    for rowid, values in pages.rows(*tree.pages):
        if len(values) > len(table.columns):
            continue
        row = {c.name: v for c, v in zip(table.columns, values, strict=False) if not c.generated}
        if table.name == _SEQUENCES:  # loading the tables has begun it
            db.execute(f"DELETE FROM {_SEQUENCES} WHERE name = ?", (str(values[0]),))
        elif table.by_rowid and aliases:
            row[aliases[0]] = rowid
        is_saved = _insert(db, pages, table.name, row)
        saved += is_saved
        # Without rowids, only a key that comes twice shows that a page is an older one.
        tree.is_stale |= not is_saved and not table.by_rowid
    return saved


def _insert(db: apsw.Connection, pages: Pages, table: str, row: dict[str, Value]) -> bool:
    marks = ("CAST(? AS TEXT)" if isinstance(value, RawText) else "?" for value in row.values())
    sql = f"INTO {quoted(table)} ({', '.join(map(quoted, row))}) VALUES ({', '.join(marks)})"
    values = [_bytes(pages, v) if isinstance(v, RawText) else v for v in row.values()]
    try:
        db.execute(f"INSERT OR ABORT {sql}", values)
    except (apsw.ConstraintError, apsw.MismatchError, apsw.SQLError):  # the last: its expressions
        return False
    return True


def _bytes(pages: Pages, text: RawText) -> bytes:
    """A bound blob is cast as UTF-8, whatever the database's encoding."""
    if (encoding := pages.settings.encoding) == "UTF-8":
        return text.data
    whole = text.data[: len(text.data) & ~1]
    return whole.decode(encoding, "surrogatepass").encode(errors="surrogatepass")


def _sequences(survey: Survey) -> dict[Value, float]:
    numbers = survey.trees[_SEQUENCES].pages if _SEQUENCES in survey.trees else []
    return {row[0]: row[-1] for _, row in survey.pages.rows(*numbers) if isinstance(row[-1], int)}


def _caveats(survey: Survey, lender: Path | None) -> list[str]:
    names = [each.name for each in survey.definitions if each.lent and each.sql]
    lent = ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
    settings = "were taken from the backup" if lender else "are now 0, and the journal mode a guess"
    older = ", ".join(each.name for each in survey.tables if survey.trees[each.name].is_stale)
    said = {
        f"An index or a page disagrees with these tables, which may lack rows: {older}. "
        "They may also hold older versions of rows, and rows that had been deleted": older,
        "Its WAL is damaged, and the commits after the damage are lost": survey.pages.wal_is_broken,
        "Its list of tables was damaged: one that is not named here is lost": (
            not survey.schema_is_whole
        ),
        f"These definitions were taken from the backup: {lent}": lent,
        f"Its header was lost: user_version and application_id {settings}": (
            not survey.pages.has_settings
        ),
    }
    return [note for note, applies in said.items() if applies]
