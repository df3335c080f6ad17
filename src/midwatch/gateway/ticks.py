"""The maintenance timer: checkpoints, overdue messages, and announcing problems."""

import logging
from collections.abc import Collection
from contextlib import suppress

from midwatch.core.clock import Clock
from midwatch.core.errors import CommitUnknown, StoreRefused
from midwatch.core.logs import log
from midwatch.gateway.health import Health
from midwatch.store.store import Store

_TICK_S = 2


async def keep_house(store: Store, channels: Collection[str], clock: Clock) -> None:
    while True:
        await clock.sleep(_TICK_S)
        # The store itself logs these two, and reports them to health until a write succeeds.
        with suppress(StoreRefused, CommitUnknown):
            await store.housekeep()  # also while writes fail: a checkpoint may be their cure
        with suppress(StoreRefused, CommitUnknown):
            await store.tend(channels)


async def announce_problems(health: Health, clock: Clock) -> None:
    """A task of its own, since a store that hangs is one of them."""
    announced: set[str] = set()
    while True:
        await clock.sleep(_TICK_S)
        announced = await _announce(health, announced)


async def _announce(health: Health, announced: set[str]) -> set[str]:
    """Each problem is logged once when it begins and once when it ends."""
    status = await health.status()
    problems = status.problems + status.attention
    for problem in problems:
        if problem.code not in announced:
            log(logging.ERROR, "problem.began", code=problem.code, detail=problem.detail)
    current = {problem.code for problem in problems}
    for code in sorted(announced - current):
        log(logging.INFO, "problem.ended", code=code)
    return current
