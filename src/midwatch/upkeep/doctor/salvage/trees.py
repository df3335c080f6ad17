"""Following a b-tree from its root, around whatever is damaged."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from midwatch.upkeep.doctor.salvage.nodes import Node
from midwatch.upkeep.doctor.salvage.pages import Pages

_DEEPEST = 20  # SQLite's own limit


@dataclass
class Hole:
    """A branch that cannot be followed. Its rowids are above `after`, and at most `last`."""

    after: float = -inf
    last: float = inf
    depth: int = 0
    refilled: int = 0  # rows that were found for it on loose pages


@dataclass
class Tree:
    pages: list[int] = field(default_factory=list)  # those that hold rows
    reached: list[int] = field(default_factory=list)  # every page that it points to
    rows: int = 0  # on those pages, readable or not
    holes: list[Hole] = field(default_factory=list)  # in the order of their rowids
    leaf_depth: int | None = None
    is_stale: bool = False  # a page of it may be an older one, so its holes do not bound its loss

    def add(self, number: int, node: Node) -> None:
        self.pages.append(number)
        self.rows += len(node.rows)

    def hole_at(self, rowid: float) -> Hole | None:
        at = bisect_left(self.holes, rowid, key=lambda hole: hole.last)
        return next((hole for hole in self.holes[at : at + 1] if hole.after < rowid), None)


def walk(pages: Pages, root: int, belongs: Callable[[Node], bool], taken: set[int]) -> Tree:
    """No page in `taken` is entered, and each that is entered joins it; so no circle is endless."""
    tree, stack = Tree(), [(root, Hole())]
    while stack:
        number, place = stack.pop()
        node = None if number in taken or place.depth > _DEEPEST else pages.node(number)
        tree.reached.append(number)
        if node is None or not _is_in_place(node, place) or not belongs(node):
            tree.holes.append(place)
            tree.is_stale |= node is not None  # sound, but not the page that its parent means
            continue
        taken.add(number)
        if node.rows:
            tree.add(number, node)
            tree.reached += (page for cell in node.rows for page in pages.chain(cell))
        if node.is_leaf:
            tree.leaf_depth = place.depth
        else:
            stack += reversed(_below(node, place))
    return tree


def _is_in_place(node: Node, place: Hole) -> bool:
    if not node.cells:
        return place.depth == 0
    return not node.by_rowid or covers(place, node)


def covers(hole: Hole, node: Node) -> bool:
    return hole.after < node.cells[0].rowid and node.cells[-1].rowid <= hole.last


def _below(node: Node, place: Hole) -> list[tuple[int, Hole]]:
    if not node.by_rowid:
        return [(child, Hole(depth=place.depth + 1)) for child in node.children]
    edges = [place.after, *(cell.rowid for cell in node.cells), place.last]
    return [
        (child, Hole(edges[n], edges[n + 1], place.depth + 1))
        for n, child in enumerate(node.children)
    ]
