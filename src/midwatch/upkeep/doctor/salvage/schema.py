"""Finding what a damaged database defines, and defining it again."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import apsw
import apsw.ext

from midwatch.upkeep.doctor.salvage import nodes, trees
from midwatch.upkeep.doctor.salvage.freed import Freed
from midwatch.upkeep.doctor.salvage.nodes import Garbled, Node, Value
from midwatch.upkeep.doctor.salvage.pages import Pages, Unsalvageable

_KINDS = ("table", "index", "view", "trigger")
_CREATE = re.compile(r"CREATE (UNIQUE |VIRTUAL )?(TABLE|INDEX|VIEW|TRIGGER)\b", re.I)
_OWNERS_CODE = re.compile(r"no such (function|collation)")


class Definition(NamedTuple):
    kind: str
    name: str
    table: str
    root: int
    sql: str  # empty for the index behind a UNIQUE or a PRIMARY KEY
    lent: bool = False

    @property
    def is_virtual(self) -> bool:
        return self.sql.upper().startswith("CREATE VIRTUAL")


class Schema(NamedTuple):
    definitions: list[Definition]  # in the order in which they were made
    pages: set[int]
    whole: bool


def read(pages: Pages, freed: Freed) -> Schema:
    taken = set(freed.pages if freed.listed else ())
    tree = trees.walk(pages, 1, lambda node: node.by_rowid, taken)
    found = [row for number in tree.pages for row in _on_page(pages, pages.node(number))]
    whole = not tree.holes and len(found) == tree.rows
    for number in range(2, pages.count + 1) if tree.holes else ():
        node = None if number in taken or number in freed.pages else pages.node(number)
        rows = list(_on_page(pages, node)) if node and _is_of_schema(pages, node) else []
        if rows and any(trees.covers(hole, node) for hole in tree.holes if node):
            found += rows
            taken.add(number)
    if not found and tree.holes:
        found = _carved(pages, freed)
    named: dict[str, Definition] = {}
    for _, each in sorted(found):
        named.setdefault(each.name.lower(), each)  # a definition made twice is a known damage
    return Schema(list(named.values()), taken - freed.pages, whole)


def _is_of_schema(pages: Pages, node: Node) -> bool:
    return node.by_rowid and any(_definition(row) for _, row in pages.records(node))


def _on_page(pages: Pages, node: Node | None) -> Iterator[tuple[int, Definition]]:
    for rowid, values in pages.records(node) if node else ():
        if found := _definition(values):
            yield rowid, found


def _definition(values: list[Value] | None) -> Definition | None:
    match values:
        case [str(kind), str(name), str(table), int(root), str() | None as sql] if kind in _KINDS:
            if _CREATE.match(sql) if sql else name.startswith("sqlite_autoindex_"):
                return Definition(kind, name, table, root, sql or "")
    return None


def _carved(pages: Pages, freed: Freed) -> list[tuple[int, Definition]]:
    """Cells fill a page from its end, so they outlive damage to its start. Old ones may lie
    among them: if any two disagree, none is believed."""
    page, found = pages.read(1), dict[Definition, int]()
    for at in range(len(page)):
        with suppress(Garbled, IndexError, struct.error):
            cell, _ = nodes.cell_at(page, at, by_rowid=True, is_leaf=True)
            each = None if cell.overflow else _definition(pages.values(cell))
            if each and each.root not in freed.pages:
                found[each] = cell.rowid
    names, roots = {each.name for each in found}, [each.root for each in found if each.root]
    agree = len(names) == len(found) and len(set(roots)) == len(roots)
    return [(rowid, each) for each, rowid in found.items() if agree]


def define(db: apsw.Connection, each: Definition) -> str | None:
    """Why it could not be, if so. As in SQLite's own loader, only a first statement counts."""

    def no_queries(action: int, *_: str | None) -> int:
        return apsw.SQLITE_DENY if action == apsw.SQLITE_SELECT else apsw.SQLITE_OK

    is_internal = each.name.startswith("sqlite_")
    known = "SELECT 1 FROM sqlite_schema WHERE name = ?"
    if not each.sql or (is_internal and db.execute(known, (each.name,)).get):
        return None
    try:
        db.pragma("writable_schema", is_internal)
        db.authorizer = no_queries if each.kind == "table" and not each.is_virtual else None
        db.execute(apsw.ext.query_info(db, each.sql).first_query)
    except (apsw.SQLError, apsw.AuthError, ValueError) as error:
        if _OWNERS_CODE.search(str(error)):
            raise Unsalvageable(f"only its own program can make {each.name}: {error}") from None
        return str(error)
    finally:
        db.authorizer = None
        db.pragma("writable_schema", False)
    return None if db.execute(known, (each.name,)).get else "it defines something else"
