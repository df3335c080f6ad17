"""What the records of a table or an index look like. SQLite is asked, so no SQL is parsed here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import apsw

from midwatch.upkeep.doctor.salvage.nodes import RawText, Value

_TEXT, _NUMBER = (str, RawText), (int, float)
_VIRTUAL = 2  # a generated column that is not stored, in table_xinfo


class Column(NamedTuple):
    name: str = ""
    declared: str = ""
    required: bool = False
    has_default: bool = False
    generated: bool = False
    is_rowid: bool = False  # and so stored as NULL

    @property
    def usual(self) -> tuple[type, ...]:
        """By SQLite's rules of affinity."""
        if "INT" in self.declared:
            return _NUMBER
        if any(word in self.declared for word in ("CHAR", "CLOB", "TEXT")):
            return _TEXT
        if any(word in self.declared for word in ("REAL", "FLOA", "DOUB")):
            return _NUMBER
        return (bytes,) if "BLOB" in self.declared else (object,)

    @property
    def may_be_added(self) -> bool:
        return not self.is_rowid and not self.generated and (self.has_default or not self.required)

    def allows(self, value: Value) -> bool:
        if value is None:
            return self.is_rowid or not self.required
        return not self.is_rowid and not (isinstance(value, _NUMBER) and self.usual is _TEXT)


class Shape(NamedTuple):
    name: str
    table: str  # an index's; a table's is its own name
    by_rowid: bool
    columns: list[Column]  # as they are stored
    partial: bool = False

    @property
    def is_table(self) -> bool:
        return self.name == self.table

    def allows(self, values: Sequence[Value]) -> bool:
        """A row that is older than an ALTER TABLE lacks the columns that it added."""
        lacking = self.columns[len(values) :]
        added = all(self.is_table and column.may_be_added for column in lacking)
        fits = len(values) <= len(self.columns) and added
        return fits and all(map(Column.allows, self.columns, values))

    def agrees(self, row: Sequence[Value], index: "Shape", entry: Sequence[Value]) -> bool:
        """Whether that entry of one of its indexes can be this row's."""
        named = {c.name: v for c, v in zip(self.columns, row, strict=False) if not c.is_rowid}
        return all(named.get(c.name, v) == v for c, v in zip(index.columns, entry, strict=False))

    def is_typical(self, values: Sequence[Value]) -> bool:
        return len(values) == len(self.columns) and all(
            value is None or isinstance(value, column.usual)
            for column, value in zip(self.columns, values, strict=True)
        )


def of_table(db: apsw.Connection, table: str) -> list[Shape]:
    """Its own first, and then those of its indexes."""
    described = _ask(db, 'cid, name, type, "notnull", dflt_value, pk, hidden', "table_xinfo", table)
    indexes = _ask(db, "name, origin, partial", "index_list", table)
    key = next((name for name, origin, _ in indexes if origin == "pk"), None)
    ((without_rowid,),) = _ask(db, "wr", "table_list", table)
    columns = {
        cid: Column(
            name, kind.upper(), bool(required), default is not None, hidden > 0, pk > 0 and not key
        )
        for cid, name, kind, required, default, pk, hidden in described
    }

    def of_index(name: str) -> list[Column]:
        found = [columns.get(cid, Column()) for (cid,) in _ask(db, "cid", "index_xinfo", name)]
        return [each._replace(is_rowid=False) for each in found]

    stored = [columns[cid] for cid, *_, hidden in described if hidden != _VIRTUAL]
    return [
        Shape(table, table, not without_rowid, of_index(key) if key and without_rowid else stored),
        *(
            Shape(name, table, False, of_index(name), bool(partial))
            for name, _, partial in indexes
            if not (without_rowid and name == key)
        ),
    ]


def _ask(db: apsw.Connection, columns: str, pragma: str, name: str) -> list[Any]:
    return db.execute(f"SELECT {columns} FROM pragma_{pragma}(?)", (name,)).fetchall()
