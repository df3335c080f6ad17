"""Asks the store to start whatever is due, and spreads out what was missed."""

import asyncio
from collections.abc import Sequence
from functools import partial

from midwatch.core.clock import Clock
from midwatch.store.background import schedules
from midwatch.store.journal import Entry
from midwatch.store.store import Store

_LOOK_AGAIN_S = 60
_STAGGER_S = 5
_CAUGHT_UP_WITHIN_S = 300  # with many overdue, the stagger shrinks to fit this
_BREATH_S = 0.02  # between the transactions of a burst, so that chat gets its turn at the store
_WAKING = frozenset({"schedule.set", "schedule.moved", "clock.gap", "store.recovered"})


class Scheduler:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._wake = asyncio.Event()
        store.feed.listen(self._notice)

    def _notice(self, entries: Sequence[Entry]) -> None:
        if any(entry.event in _WAKING for entry in entries):
            self._wake.set()

    async def run(self) -> None:
        fire = partial(self._store.transact, schedules.fire)
        catch_up_at, most_overdue = 0.0, 0
        while True:
            outlook = await self._store.persist(fire, self._clock.monotonic() >= catch_up_at)
            now = self._clock.monotonic()
            most_overdue = max(most_overdue, outlook.overdue) if outlook.overdue else 0
            if outlook.caught_up:
                catch_up_at = now + min(_STAGGER_S, _CAUGHT_UP_WITHIN_S / max(most_overdue, 1))
            waits = [_LOOK_AGAIN_S, outlook.next_due_s, catch_up_at - now if most_overdue else None]
            wait_s = min(each for each in waits if each is not None)
            await self._clock.wait(self._wake, max(wait_s, _BREATH_S))
