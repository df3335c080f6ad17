"""Pages that are in use, but whose branch is lost. A page does not say which table it is from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from midwatch.upkeep.doctor.salvage import trees
from midwatch.upkeep.doctor.salvage.nodes import Node, Value
from midwatch.upkeep.doctor.salvage.pages import Pages
from midwatch.upkeep.doctor.salvage.shapes import Shape
from midwatch.upkeep.doctor.salvage.trees import Hole, Tree


class _Claim(NamedTuple):
    shape: Shape
    hole: Hole
    is_typical: bool
    is_branch: bool  # a lost leaf has no pages under it


class _Page(NamedTuple):
    first: int
    last: int
    number: int
    worth: int
    claims: list[_Claim]


class Gathering:
    def __init__(self, pages: Pages, shapes: Mapping[str, Shape], found: dict[str, Tree]) -> None:
        self._pages, self._shapes, self._trees = pages, shapes, found
        self._holed = [shape for name, shape in shapes.items() if found[name].holes]

    def worth(self, node: Node) -> int:
        """Its rows, unless they can only be the entries of an index."""
        claimed = node.rows and any(claim.shape.is_table for claim in self._claims(node))
        return len(node.rows) if node.by_rowid or claimed else 0

    def is_claimed(self, number: int) -> bool:
        """Whether it can be from under a hole."""
        return bool((node := self._pages.node(number)) and self._claims(node))

    def place(self, numbers: Iterable[int], *, sure_of_tables: bool) -> int:
        """Add each page to the one tree that it can be from. Returns the rows that are left."""
        found = []
        for number in numbers:
            if (node := self._pages.node(number)) and node.rows and (worth := self.worth(node)):
                claims = [c for c in self._claims(node) if sure_of_tables or c.is_typical]
                found.append(_Page(node.rows[0].rowid, node.rows[-1].rowid, number, worth, claims))
        self._ask_indexes([page for page in found if len(page.claims) > 1])
        placed: dict[str, list[tuple[_Page, Hole]]] = defaultdict(list)
        left = 0
        for page in sorted(found, key=lambda page: page.first):
            claims = [c for c in page.claims if c.is_branch] or page.claims
            claims = [c for c in claims if c.is_typical] or claims
            if len(claims) == 1:
                placed[claims[0].shape.name].append((page, claims[0].hole))
            else:
                left += page.worth
        return left + sum(self._add(self._shapes[name], pages) for name, pages in placed.items())

    def _claims(self, node: Node) -> list[_Claim]:
        found = []
        for shape in (shape for shape in self._holed if shape.by_rowid == node.by_rowid):
            tree = self._trees[shape.name]
            holes = [hole for hole in tree.holes if not node.by_rowid or trees.covers(hole, node)]
            fits = [
                (shape.allows(values), shape.is_typical(values))
                for _, values in (self._pages.records(node) if holes else ())
            ]
            if fits and all(allowed for allowed, _ in fits):
                hole = min(holes, key=lambda hole: hole.depth)
                typical = all(typical for _, typical in fits)
                found.append(_Claim(shape, hole, typical, hole.depth != tree.leaf_depth))
        return found

    def _ask_indexes(self, doubtful: Sequence[_Page]) -> None:
        """Strike out each claim that a whole index of its table contradicts."""
        for index in self._shapes.values():
            tree, table = self._trees[index.name], self._shapes[index.table]
            asked = [page for page in doubtful if any(c.shape is table for c in page.claims)]
            if index is table or index.partial or tree.holes or not table.by_rowid or not asked:
                continue
            rowids = {page.first for page in asked}
            entries = {
                row[-1]: row for _, row in self._pages.rows(*tree.pages) if row[-1] in rowids
            }
            for page in asked:
                if self._contradicts(index, entries.get(page.first), page):
                    page.claims[:] = [claim for claim in page.claims if claim.shape is not table]

    def _contradicts(self, index: Shape, entry: list[Value] | None, page: _Page) -> bool:
        node = self._pages.node(page.number)
        values = (node and self._pages.values(node.rows[0])) or []
        return entry is None or not self._shapes[index.table].agrees(values, index, entry)

    def _add(self, shape: Shape, pages: list[tuple[_Page, Hole]]) -> int:
        """Of two pages with the same rowids one is an impostor, and there is no telling which."""
        left, reached = 0, None
        for at, (page, hole) in enumerate(pages if shape.is_table else ()):
            clashes = (reached is not None and page.first <= reached) or any(
                following.first <= page.last for following, _ in pages[at + 1 : at + 2]
            )
            reached = page.last if reached is None else max(reached, page.last)
            if shape.by_rowid and clashes:
                left += page.worth
            else:
                self._trees[shape.name].pages.append(page.number)
                self._trees[shape.name].rows += page.worth
                hole.refilled += page.worth
        return left
