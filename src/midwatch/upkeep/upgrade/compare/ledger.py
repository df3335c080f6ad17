"""The one mechanism. Each value is counted in its field, before and after; one of which a field
now has fewer is lost, unless some other field has gained it. The counts are kept on disk."""

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from midwatch.core.clock import spoken
from midwatch.core.errors import MidwatchError
from midwatch.upkeep.snapshots import databases
from midwatch.upkeep.upgrade.compare import names, values
from midwatch.upkeep.upgrade.compare.values import Key, Weight

MOST_VALUES, MOST_FIELDS, MOST_S = 20_000_000, 500_000, 900
OLD, NEW = -1, 1
_BATCH = 5_000
_NO_RECORD = -1
_PAIRS = (("key", "value"), ("name", "value"), ("k", "v"), ("key", "val"))

_SETTLE = """
CREATE TABLE net AS SELECT value, field, place, sum(side) AS n, max(weight) AS weight,
    max(label) AS label FROM cells GROUP BY value, field HAVING n != 0;
CREATE INDEX net_by_value ON net (value, field);
CREATE INDEX net_by_place ON net (place) WHERE n < 0;
CREATE TABLE arrived AS SELECT value, cells.place, record FROM cells JOIN net USING (value, field)
    WHERE side > 0 AND n > 0;
CREATE INDEX arrived_by_value ON arrived (value);
"""
_LEFT = """
SELECT field, weight, EXISTS (SELECT 1 FROM arrived WHERE value = net.value) AS found,
    -sum(n), min(label) FROM net WHERE place = ? AND n < 0 GROUP BY 1, 2, 3
"""
_TAKEN_IN = """
SELECT count(*) FROM (SELECT DISTINCT record FROM net CROSS JOIN arrived USING (value)
    WHERE net.place = ?1 AND n < 0 AND arrived.place != ?1 AND record >= 0 LIMIT ?2)
"""


class TooMuch(MidwatchError):
    """The comparison has reached one of its limits."""


@dataclass(slots=True)
class Place:
    """A table, or a list at some depth, in one file."""

    number: int
    path: str
    key: Key
    records: Counter[int] = field(default_factory=Counter)  # by side
    fields: dict[Key, int] = field(default_factory=dict)
    lasting: set[int] = field(default_factory=set)  # the fields that the new side has too
    growth: Counter[Key] = field(default_factory=Counter)  # in how many values each field has


@dataclass(slots=True)
class Balance:
    fewer: int  # records
    unplaced: int  # how many of those no other place has taken in
    missing: Counter[Key]  # values, by field
    moved: bool  # whether any value turned up elsewhere
    example: str | None


class Ledger:
    def __init__(self, file: Path) -> None:
        self._db = databases.connect(file)
        self._db.pragma("journal_mode", "off")
        self._db.pragma("synchronous", "off")
        self._db.execute("CREATE TABLE cells (side, place, field, record, value, weight, label)")
        self._db.execute("BEGIN")
        self._places: dict[str, dict[Key, Place]] = defaultdict(dict)
        self._numbers, self._records = itertools.count(), itertools.count()
        self._batch: list[tuple[int, int, int, int, int, int, str | None]] = []
        self._count, self._deadline = 0, time.monotonic() + MOST_S
        self.is_owed = False  # whether there is anything to look for

    def close(self) -> None:
        self._db.close()

    def place(self, path: str, key: Key) -> Place:
        if key not in (places := self._places[path]):
            places[key] = Place(self._number(), path, key)
        return places[key]

    def places(self, path: str) -> Iterator[Place]:
        return (each for each in self._places[path].values() if each.records[OLD])

    def _number(self) -> int:
        if (number := next(self._numbers)) > MOST_FIELDS:
            raise TooMuch(f"more than {MOST_FIELDS:,} lists and fields have changed")
        return number

    def add(self, side: int, place: Place, record: Any, *, counts: bool = True) -> None:
        def on_list(key: Key, items: list[Any]) -> None:
            self.add_all(side, self.place(place.path, (*place.key, *key, "[]")), items)

        place.records[side] += counts
        self.is_owed |= side == OLD
        cells = [cell for cell in values.leaves(record, on_list) if cell[1] is not None]
        number, above = next(self._records), next(filter("[]".__ne__, place.key[::-1]), "")
        for key, value in cells or [((), "0")] * counts:  # even a blank record must turn up
            if key not in place.fields:
                place.fields[key] = self._number()
            column, text, name = place.fields[key], values.spelt(value), _name(record, key)
            place.growth[key] += side
            if side == NEW:
                place.lasting.add(column)
            weight = int(values.weight(above, name, text)) if side == OLD else 0
            label = printable(text) if side == OLD and name == "name" else None
            # A schema that is now at 2 has not taken in the record whose id was 2.
            holder = _NO_RECORD if place.records[OLD] and names.is_version(name) else number
            self._batch.append((side, place.number, column, holder, hash(text), weight, label))
        if len(self._batch) >= _BATCH:
            self._flush()

    def add_all(self, side: int, place: Place, records: list[Any]) -> None:
        for record in records:
            self.add(side, place, record)

    def _flush(self) -> None:
        self._count += len(self._batch)
        if self._count > MOST_VALUES:
            raise TooMuch(f"more than {MOST_VALUES:,} values have changed")
        self.keep_time()
        self._db.executemany("INSERT INTO cells VALUES (?, ?, ?, ?, ?, ?, ?)", self._batch)
        self._batch.clear()

    def keep_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TooMuch(f"comparing took more than {spoken(MOST_S)}")

    def settle(self) -> None:
        """After the last `add`, and before the first question."""
        self._flush()
        self._db.execute(_SETTLE)

    def has_gained(self, value: object) -> bool:
        sql = "SELECT EXISTS (SELECT 1 FROM arrived WHERE value = ?)"
        return bool(self._db.execute(sql, (hash(values.spelt(value)),)).get)

    def balance(self, place: Place) -> Balance:
        self.keep_time()
        fewer = max(place.records[OLD] - place.records[NEW], 0)
        taken_in = self._db.execute(_TAKEN_IN, (place.number, fewer)).get
        found = Balance(fewer, fewer - taken_in, Counter(), False, None)
        keys = {column: key for key, column in place.fields.items()}
        # A document may move to another column, in only some rows, and its flags go with it.
        grown = Counter(key[1:] for key, growth in place.growth.items() if growth > 0 and key[1:])
        rows: list[Any] = self._db.execute(_LEFT, (place.number,)).fetchall()
        for column, weight, elsewhere, count, label in rows:
            found.moved |= bool(elsewhere)
            key = keys[column]
            has_stayed = column in place.lasting and grown[key[1:]] <= (place.growth[key] > 0)
            in_place = weight == Weight.IN_PLACE and not fewer and has_stayed
            if in_place or (weight == Weight.SOUGHT and not elsewhere):
                found.missing[key] += count
                found.example = found.example or label
        return found


def _name(record: Any, key: Key) -> str:
    """In a table of keys and values, the key is what names a value."""
    for name, value in _PAIRS:
        if key == (value,) and isinstance(record.get(name) if type(record) is dict else 0, str):
            return str(record[name])
    return key[-1] if key else ""


def printable(text: str) -> str:
    """Without the lone surrogates that neither SQLite nor JSON will take."""
    return text[:200].encode(errors="backslashreplace").decode()
