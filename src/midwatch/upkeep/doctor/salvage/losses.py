"""How many rows each table lost: exactly where something tells, and otherwise between bounds."""

from math import inf

from msgspec import Struct

from midwatch.upkeep.doctor.salvage.shapes import Shape
from midwatch.upkeep.doctor.salvage.survey import Survey


class Count(Struct, frozen=True):
    table: str
    saved: int
    lost: int | None  # None unless it is known exactly
    at_least: int
    at_most: int | None

    @classmethod
    def between(cls, table: str, saved: int, at_least: int, at_most: float) -> "Count":
        exact = at_least if at_least == at_most else None
        return cls(table, saved, exact, at_least, None if at_most == inf else int(at_most))

    def in_doubt(self) -> "Count":
        return self.between(self.table, self.saved, 0, inf)

    def without(self, rows: int) -> "Count":
        at_most = inf if self.at_most is None else self.at_most + rows
        return self.between(self.table, self.saved - rows, self.at_least + rows, at_most)

    def __str__(self) -> str:
        if self.lost is not None:
            lost = f"{self.lost:,}"
        elif self.at_most is not None:
            lost = f"between {self.at_least:,} and {self.at_most:,}"
        else:
            lost = f"at least {self.at_least:,}" if self.at_least else "an unknown number"
        return f"{self.table}: {self.saved:,} rows saved, {lost} lost"


def count(survey: Survey, table: Shape, saved: int, highest: float = inf) -> Count:
    """`highest` is the last rowid that AUTOINCREMENT gave out."""
    at_least, at_most = _bounds(survey, table, saved, highest)
    # The commits or the writes that are lost may have added rows, or deleted them.
    if survey.pages.wal_is_broken or survey.trees[table.name].is_stale:
        at_least, at_most = 0, inf
    return Count.between(table.name, saved, at_least, at_most)


def _bounds(survey: Survey, table: Shape, saved: int, highest: float) -> tuple[int, float]:
    tree = survey.trees[table.name]
    unreadable = tree.rows - saved
    if not tree.holes:
        return unreadable, unreadable
    # Only a root can be empty. Without rowids, there is no telling which hole a page filled.
    refilled = not table.by_rowid and any(hole.refilled for hole in tree.holes)
    empty = sum(hole.depth > 0 and not hole.refilled and not refilled for hole in tree.holes)
    at_least, at_most = unreadable + empty, float(unreadable)
    for hole in tree.holes:
        last = highest if hole.last == inf and highest > hole.after else hole.last
        at_most += last - hole.after - hole.refilled
    indexes = [each for each in survey.shapes.values() if each.table == table.name]
    told = {
        survey.trees[each.name].rows - saved
        for each in indexes
        if not each.partial and not survey.trees[each.name].holes
    }
    if len(told) == 1 and at_least <= (lost := told.pop()) <= at_most:
        return lost, lost
    return at_least, at_most if at_most >= at_least else inf
