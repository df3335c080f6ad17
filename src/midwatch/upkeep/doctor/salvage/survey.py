"""Working out, without writing anything, which pages of a damaged file belong to which table."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import apsw

from midwatch.upkeep.doctor.salvage import freed, loose, schema, shapes, stale, trees
from midwatch.upkeep.doctor.salvage.nodes import Node
from midwatch.upkeep.doctor.salvage.pages import Pages, Unsalvageable
from midwatch.upkeep.doctor.salvage.schema import Definition
from midwatch.upkeep.doctor.salvage.shapes import Shape
from midwatch.upkeep.doctor.salvage.trees import Hole, Tree


class Survey:
    def __init__(self, pages: Pages, lendable: list[Definition]) -> None:
        self.pages = pages
        self.notes: list[str] = []
        self.definitions: list[Definition] = []
        self.shapes: dict[str, Shape] = {}
        self._freed = freed.find(pages)
        own = schema.read(pages, self._freed)
        self.schema_is_whole = own.whole
        self._define(own.definitions, lendable)
        self.trees, taken = self._walk(own.pages)
        free = self._freed.pages if self._freed.listed else ()
        stale.mark_contested(pages, self.trees.values(), free)
        self.strays = 0  # rows on intact pages that were left out
        self._gather_loose(taken)

    @property
    def tables(self) -> list[Shape]:
        return [shape for shape in self.shapes.values() if shape.is_table]

    @property
    def shows_damage(self) -> bool:
        """Whether any part of the file is plainly broken, or can be named as the doubtful one."""
        is_intact = self.pages.has_header and self._freed.listed and self.schema_is_whole
        return not is_intact or any(tree.holes or tree.is_stale for tree in self.trees.values())

    def _define(self, own: list[Definition], lendable: list[Definition]) -> None:
        spare = {each.name: each._replace(lent=True) for each in lendable}
        names = {each.name for each in own}
        wanted = own + [e for e in spare.values() if not (self.schema_is_whole or e.name in names)]
        defined = {each.name.lower() for each in wanted}
        if lost := {each.table for each in wanted if each.table.lower() not in defined}:
            raise Unsalvageable(f"the definition of the table {min(lost)} is lost")
        with closing(apsw.Connection("")) as db:
            for each in sorted(wanted, key=lambda each: each.kind != "table"):
                has_pages = each.kind in ("table", "index") and not each.is_virtual
                why = schema.define(db, each) if has_pages else None
                if why and each.name in spare:
                    each = spare[each.name]._replace(root=each.root)
                    why = schema.define(db, each)
                if why and each.kind == "table":
                    raise Unsalvageable(f"the definition of the table {each.name} is garbled")
                if why:
                    self.schema_is_whole = False
                    self.notes.append(f"The index {each.name} could not be made again: {why}")
                else:
                    self.definitions.append(each)
            for each in self.definitions:
                if each.kind == "table" and not each.is_virtual:
                    self.shapes |= {shape.name: shape for shape in shapes.of_table(db, each.name)}
        if not self.shapes:
            raise Unsalvageable("the definitions of its tables are lost, and no backup has them")

    def _walk(self, schemas: set[int]) -> tuple[dict[str, Tree], set[int]]:
        """A backup's definitions say where each tree began then. If one has moved, any may have."""
        roots = {each.name: each.root for each in self.definitions}
        lent = {each.name for each in self.definitions if each.lent and each.name in self.shapes}
        if lent and self._any_moved(lent, roots):
            roots = {name: root for name, root in roots.items() if name not in lent}
        taken, found = schemas | {1, *roots.values()}, {}
        for name, shape in self.shapes.items():
            root = roots.get(name, 0)
            is_usable = root > 1 and root not in schemas and [*roots.values()].count(root) == 1
            if not is_usable or (name in lent and root in self._freed.pages):
                found[name] = Tree(holes=[Hole()])
                continue
            taken.remove(root)
            found[name] = trees.walk(self.pages, root, partial(self._belongs, shape), taken)
        return found, taken

    def _any_moved(self, lent: set[str], roots: dict[str, int]) -> bool:
        numbers = (n for n in range(2, self.pages.count + 1) if n not in self._freed.pages)
        used = {child for n in numbers if (node := self.pages.node(n)) for child in node.children}
        used |= {root for name, root in roots.items() if name not in lent}
        for name in lent:
            node = self.pages.node(roots[name])
            for _ in range(20):
                if node and not node.is_leaf:
                    node = next(filter(None, map(self.pages.node, node.children)), None)
            if roots[name] in used or (node and not self._belongs(self.shapes[name], node)):
                return True
        return False

    def _belongs(self, shape: Shape, node: Node) -> bool:
        if node.by_rowid != shape.by_rowid:
            return False
        allowed = (shape.allows(values) for _, values in self.pages.records(node))
        return next(allowed, True) or any(allowed)

    def _gather_loose(self, taken: set[int]) -> None:
        numbers = set(range(2, self.pages.count + 1)) - taken - self._freed.pages
        found = loose.Gathering(self.pages, self.shapes, self.trees)
        roots = [each.root for each in self.definitions]
        checks = {
            t.name: stale.CrossCheck(self.pages, t, self.shapes, self.trees) for t in self.tables
        }
        left, why = list[int](), "their table cannot be told"
        if freed.is_complete(self.pages, self._freed, roots):
            self.strays = found.place(sorted(numbers), sure_of_tables=self.schema_is_whole)
            numbers.difference_update(*(tree.pages for tree in self.trees.values()))
            left = [n for n in sorted(numbers) if (node := self.pages.node(n)) and node.rows]
            for check in checks.values():
                taken = check.rescue(left)
                left = [number for number in left if number not in taken]
                self.strays -= sum(len(n.rows) for n in map(self.pages.node, taken) if n)
        else:
            self.strays = sum(found.worth(node) for node in map(self.pages.node, numbers) if node)
            why = "the list of free pages is damaged, so they may be rows that had been deleted"
        unclaimed = [number for number in left if not found.is_claimed(number)]
        for name, check in checks.items():
            self.trees[name].is_stale |= check.finds_more(unclaimed)
        if self.strays:
            self.notes.append(f"{self.strays:,} rows on intact pages were left out: {why}")


@contextmanager
def surveyed(file: Path, lender: Path | None = None) -> Iterator[Survey]:
    """`lender` is a sound, earlier copy. It lends definitions and settings, and never a row."""
    with ExitStack() as stack:
        like, lendable = None, []
        if lender:
            like = Pages(lender, stack)
            lendable = schema.read(like, freed.find(like)).definitions
        yield Survey(Pages(file, stack, like), lendable)
