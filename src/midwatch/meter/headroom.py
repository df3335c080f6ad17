"""Lets a call that is far from every cap go ahead while its reservation is being written.

Waiting for the disk would be most of what the meter adds to a call.
"""

from collections.abc import Sequence

from midwatch.store.meter.budgets import HOUR_MS, Cap, Charge

_SHARE = 10  # of what is left, at most one part is ever reserved only in memory
_MOST_REMEMBERED = 10_000


class Headroom:
    def __init__(self) -> None:
        self._rooms: dict[tuple[str, str | None, int], int] = {}
        self._unwritten: dict[str, Charge] = {}
        self._outdated: set[str] = set()  # calls whose word on the rooms will be too old

    def admits(self, charge: Charge, caps: Sequence[Cap]) -> bool:
        together = (charge, *self._unwritten.values())
        return all(
            _SHARE * sum(cap.pick(each.nano, each.tokens) for each in together)
            < self._rooms.get(_key(cap, charge), 0)
            for cap in caps
        )

    def reserve(self, charge: Charge) -> None:
        self._unwritten[charge.id] = charge

    def written(self, charge: Charge, caps: Sequence[Cap], rooms: Sequence[int] | None) -> None:
        """`rooms` is what the store found left under each cap, if it found anything."""
        del self._unwritten[charge.id]
        if rooms is None or len(self._rooms) > _MOST_REMEMBERED:
            self.forget()
        elif charge.id not in self._outdated:
            self._rooms.update(zip((_key(cap, charge) for cap in caps), rooms, strict=True))
        self._outdated.discard(charge.id)

    def forget(self) -> None:
        """As when a call has cost more than it had reserved."""
        self._rooms.clear()
        self._outdated.update(self._unwritten)


def _key(cap: Cap, charge: Charge) -> tuple[str, str | None, int]:
    return cap.key, cap.scope_of(charge), charge.at // (24 * HOUR_MS)
