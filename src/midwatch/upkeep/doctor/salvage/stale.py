"""Trees that look whole and are not. A write that never reached the disk leaves an older page,
which parses well and knows nothing of later rows. Only another page that disagrees gives it away,
and there is no telling which of the two is the older."""

from collections import Counter
from collections.abc import Collection, Mapping

from midwatch.upkeep.doctor.salvage.nodes import Node, Value
from midwatch.upkeep.doctor.salvage.pages import Pages
from midwatch.upkeep.doctor.salvage.shapes import Shape
from midwatch.upkeep.doctor.salvage.trees import Tree

_Entries = dict[Value, list[tuple[Shape, list[Value]]]]  # by rowid, each with its index


def mark_contested(pages: Pages, found: Collection[Tree], free: Collection[int]) -> None:
    """Each tree that has a page which is also another's, or is free."""
    owners = Counter(free)
    for tree in found:
        owners.update(tree.reached)
    for tree in found:
        tree.is_stale |= any(owners[n] > 1 for n in tree.reached if n <= pages.count)


def contradicts(pages: Pages, index: Tree, new: Pages, remade: Tree, *, is_short: bool) -> bool:
    """Whether an index says otherwise than the one that was made from the saved rows.
    `is_short` if its table is known to have lost some."""
    had, has = (
        Counter(hash(tuple(entry)) for _, entry in side.rows(*tree.pages))
        for side, tree in ((pages, index), (new, remade))
    )
    is_complete = not index.holes and had.total() == index.rows
    return bool((is_complete and has - had) or (not is_short and had - has))


class CrossCheck:
    """Of one table, against its indexes and against pages that are in use but in no tree."""

    def __init__(
        self, pages: Pages, table: Shape, shapes: Mapping[str, Shape], found: Mapping[str, Tree]
    ) -> None:
        self._pages, self._table, self._tree = pages, table, found[table.name]
        self._indexes = [
            (each, found[each.name])
            for each in shapes.values()
            if each.table == table.name and not each.is_table and not each.partial
        ]

    def rescue(self, strays: list[int]) -> set[int]:
        """Take in each page whose further rows an index vouches for. Returns those pages."""
        if not (self._table.by_rowid and self._indexes and (strays := self._fitting(strays))):
            return set()
        own = self._rowids()
        listed, offers = self._listed(own), {}
        for number in strays:
            rows = {rowid: row for rowid, row in self._pages.rows(number) if rowid not in own}
            if rows and all(self._is_vouched(listed, *each) for each in rows.items()):
                offers[number] = list(rows)
        offered = Counter(rowid for rowids in offers.values() for rowid in rowids)
        taken = {n: ids for n, ids in offers.items() if all(offered[each] == 1 for each in ids)}
        for number, rowids in taken.items():
            self._tree.pages.append(number)
            self._tree.is_stale |= not all(map(self._tree.hole_at, rowids))
            self._tree.rows += len(rowids)
            for hole in filter(None, map(self._tree.hole_at, rowids)):
                hole.refilled += 1
        return set(taken)

    def finds_more(self, unclaimed: list[int]) -> bool:
        """Whether it may have had rows for which no hole accounts."""
        table, tree = self._table, self._tree
        counts = {each.rows for _, each in self._indexes if not each.holes}
        if counts == {tree.rows}:
            return False
        if not tree.holes and max(counts, default=0) > tree.rows:
            return True
        unclaimed = self._fitting(unclaimed)
        if not table.by_rowid or not (unclaimed or self._indexes):
            return bool(unclaimed)
        own = self._rowids()
        named = {rowid for number in unclaimed for rowid, _ in self._pages.rows(number)} - own
        named.update(rowid for rowid in self._listed(own) if isinstance(rowid, int))
        return not all(map(tree.hole_at, named))

    def _fitting(self, numbers: list[int]) -> list[int]:
        def fits(node: Node | None) -> bool:
            if not node or node.by_rowid != self._table.by_rowid:
                return False
            return all(self._table.allows(row) for _, row in self._pages.records(node))

        return [number for number in numbers if fits(self._pages.node(number))]

    def _rowids(self) -> set[int]:
        nodes = filter(None, map(self._pages.node, self._tree.pages))
        return {cell.rowid for node in nodes for cell in node.rows}

    def _listed(self, own: set[int]) -> _Entries:
        """What its indexes have, and it has not."""
        found: _Entries = {}
        for index, tree in self._indexes:
            for _, entry in self._pages.rows(*tree.pages):
                if entry[-1] not in own:
                    found.setdefault(entry[-1], []).append((index, entry))
        return found

    def _is_vouched(self, listed: _Entries, rowid: int, row: list[Value]) -> bool:
        return rowid in listed and all(
            self._table.agrees(row, index, entry) for index, entry in listed[rowid]
        )
