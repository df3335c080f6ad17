"""One file before and after: entering it in the ledger, and judging what the ledger then says."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from midwatch.core.secrets import excerpt
from midwatch.upkeep.upgrade.compare import names, reading, settings
from midwatch.upkeep.upgrade.compare.difference import Difference, dotted, loss, masked, note
from midwatch.upkeep.upgrade.compare.ledger import NEW, OLD, Balance, Ledger, Place
from midwatch.upkeep.upgrade.compare.reading import BINARY, DATABASE, JSON, TEXT, Content
from midwatch.upkeep.upgrade.compare.values import Key

_NONE: Any = object()
_MANY = 3
_WHOLE_BYTES = 10_000_000


class Pair:
    """Either side may be absent. It raises what `reading` does."""

    def __init__(self, path: str, old: Path | None, new: Path | None, ledger: Ledger) -> None:
        self.path, self._old, self._new, self._ledger = path, old, new, ledger
        self._format = BINARY
        self._fault: str | None = None  # which says all that there is to say
        self._settings: settings.Settings | None = None

    def enter(self, scratch: Path) -> None:
        with ExitStack() as stack:
            old = reading.read(self._old, scratch, stack) if self._old else Content(BINARY)
            like, self._format = old.format, old.format
            new = reading.read(self._new, scratch, stack, like) if self._new else Content(like)
            self._fault = self._broken(old, new)
            if self._fault:
                return
            for name in dict.fromkeys((*old.tables, *new.tables)):
                place = self._ledger.place(self.path, (name,))
                self._enter_table(place, old.rows(name), new.rows(name))
            if old.document is not None or new.document is not None:
                self._settings = settings.enter(self._ledger, self.path, old.document, new.document)
            if self._old and new.bad_lines > old.bad_lines:
                self._fault = "has lines that no longer parse as JSON"
        self._ledger.is_owed |= not self._new
        if not self._old and new.format in (TEXT, BINARY) and (whole := _whole(self._new)):
            self._ledger.add(NEW, self._ledger.place(self.path, ("(whole)",)), whole)

    def _broken(self, old: Content, new: Content) -> str | None:
        if new.damage:
            return f"is {'still' if old.damage else 'now'} damaged ({new.damage})"
        if not self._old or not self._new:
            return None
        if old.damage:
            return "was damaged, so what it has lost cannot be told"
        if old.format == BINARY:
            return "has been overwritten, and its format is not one that can be compared"
        if new.format != old.format and (old.format, new.format) != ("JSON5", JSON):
            return f"no longer parses as {old.format}"
        return None

    def _enter_table(self, place: Place, old: Iterable[Any], new: Iterable[Any]) -> None:
        """Most rows are as they were, perhaps with more columns. Those cancel here."""
        ledger = self._ledger
        for before, after in itertools.zip_longest(old, new, fillvalue=_NONE):
            are_rows = type(before) is dict and type(after) is dict
            if before == after or (are_rows and before.items() <= after.items()):
                ledger.keep_time()
                place.records[OLD] += 1
                place.records[NEW] += 1
                if are_rows and len(after) > len(before):
                    added = {name: cell for name, cell in after.items() if name not in before}
                    ledger.add(NEW, place, added, counts=False)
                continue
            for side, record in ((OLD, before), (NEW, after)):
                if record is not _NONE:
                    ledger.add(side, place, record)

    def judge(
        self, *, live: bool, is_older_copy: bool, habit: Callable[[Key], names.Habit | None]
    ) -> list[Difference]:
        def may_change(key: Key) -> bool:
            return habit(key) in (("bookkeeping", "working") if live else ("bookkeeping",))

        def may_be_at_work(place: Place, balance: Balance) -> bool:
            habits = ((habit((*place.key, *key)), place.growth[key]) for key in balance.missing)
            return live and not any(
                each == "fixed" or (each == "filled" and growth < 0) for each, growth in habits
            )

        if self._fault:
            return [loss(self.path, (), self._fault)]
        places = (each for each in self._ledger.places(self.path) if not may_change(each.key))
        balances = [(each, self._ledger.balance(each)) for each in places]
        for place, balance in balances:
            for key in [key for key in balance.missing if may_change((*place.key, *key))]:
                del balance.missing[key]
        found = [
            each for pair in balances for each in self._records(*pair, live=may_be_at_work(*pair))
        ]
        if self._settings:
            may_retire = bool(self._new) and not is_older_copy
            found += settings.judge(self._settings, self._ledger, live=live, may_retire=may_retire)
        if self._old and not self._new:
            return [self._vanished(found, any(balance.moved for _, balance in balances))]
        if is_older_copy and any(each.is_loss for each in found):
            found.insert(0, note(self.path, (), "has been replaced by an older copy of itself"))
        return found

    def _vanished(self, found: list[Difference], has_moved: bool) -> Difference:
        gone = self._settings.gone.values() if self._settings else ()
        has_moved = has_moved or any(self._ledger.has_gained(value) for value, _ in gone)
        losses = [each for each in found if each.is_loss]
        whole = _whole(self._old) if self._format in (TEXT, BINARY) else None
        if (has_moved and not losses) or (whole and self._ledger.has_gained(whole)):
            return note(self.path, (), "is gone, and what it held is now in other files")
        if not has_moved:
            return loss(self.path, (), "is gone")
        detail = f"{losses[0].part} {losses[0].what}".strip()
        count = sum(each.count for each in losses)
        return loss(self.path, (), f"is gone, and only partly found elsewhere ({detail})", count)

    def _records(self, place: Place, balance: Balance, *, live: bool) -> Iterator[Difference]:
        total, most = place.records[OLD], max(balance.missing.values(), default=0)
        count = min(max(balance.unplaced, most), total)
        unit = {DATABASE: "rows", TEXT: "lines"}.get(self._format, "records")
        if not count:
            if balance.fewer and self._new:
                yield note(self.path, place.key, f"{balance.fewer:,} {unit} have moved")
            return
        is_replaced = any(not key or names.is_id(key[-1]) for key in balance.missing)
        if balance.fewer or is_replaced:
            what = f"{count:,} of {total:,} {unit} are gone"
        else:
            fields = ", ".join(dotted(key) for key, _ in balance.missing.most_common(3))
            what = f"{count:,} of {total:,} {unit} have lost what they had in {fields}"
        if balance.example and not names.may_hold_secret(f"{self.path} {dotted(place.key)}"):
            what += f', such as "{excerpt(masked(balance.example), 40)}"'
        is_mass = count >= _MANY and count > total / 2
        if live and self._is_routine(place, bool(balance.fewer) or is_replaced, is_mass):
            yield note(self.path, place.key, f"{what}, as is usual while an agent runs")
        else:
            yield loss(self.path, place.key, what, count)

    def _is_routine(self, place: Place, are_gone: bool, is_mass: bool) -> bool:
        if self._format not in (DATABASE, JSON) or names.is_config(self.path) or not self._new:
            return False
        if names.expires(place.key[0]):
            return True
        is_inside_a_record = place.key.count("[]") > (self._format == JSON)
        return not is_mass and (is_inside_a_record or not are_gone)


def _whole(file: Path | None) -> bytes | None:
    """A file may have become one cell of a table, or the reverse."""
    return file.read_bytes() if file and file.stat().st_size <= _WHOLE_BYTES else None
