"""The four roles, and the lines that they share."""

import asyncio
from collections.abc import Awaitable, Callable

from midwatch.console.visits import Page, Visit
from midwatch.core.clock import Clock
from midwatch.witness.plan import Plan
from midwatch.witness.roles.judge import Judged, Roles
from midwatch.witness.roles.lines import Drawn
from midwatch.witness.roles.scene import ROLES
from midwatch.witness.witness import Witness

_FRESH_S = 300
_SHOWN_S = 2 * _FRESH_S  # so a map that is being read stays until the next is drawn
_PATIENCE_S = 0.1


class RolesPage:
    """A survey of the machine can take seconds, so each is kept for a while."""

    def __init__(
        self, witness: Witness, survey: Callable[[], Awaitable[Roles]], clock: Clock
    ) -> None:
        self._witness, self._survey, self._clock = witness, survey, clock
        self._task: asyncio.Future[tuple[Roles, int]] | None = None
        self._found: tuple[Roles, int] | None = None
        self._plan: Plan | None = None
        self._began = 0.0

    async def _dated_survey(self, at_ms: int) -> tuple[Roles, int]:
        return await self._survey(), at_ms

    async def show(self, visit: Visit) -> Page:
        age_s = self._clock.monotonic() - self._began
        is_void = age_s > _SHOWN_S or self._plan is not self._witness.plan
        if self._task is None and (is_void or age_s > _FRESH_S):
            self._plan, self._began = self._witness.plan, self._clock.monotonic()
            self._task = asyncio.ensure_future(self._dated_survey(self._clock.now_ms()))
            self._found = None if is_void else self._found
        if task := self._task:
            await asyncio.wait([task], timeout=_PATIENCE_S)
            if task.done() and task is self._task:
                self._task, plan, self._plan = None, self._plan, None  # a failure is not kept
                self._found, self._plan = task.result(), plan
        if self._found is None:
            return Page("witness/surveying")
        roles, at_ms = self._found
        alike: dict[tuple[Drawn, ...], list[Judged]] = {}
        for check in sorted(roles.checks, key=lambda each: each.verdict != roles.verdict):
            alike.setdefault(check.lines, []).append(check)
        drawings = list(alike.values())
        return Page("witness/roles", roles=roles, names=ROLES, drawings=drawings, at_ms=at_ms)
