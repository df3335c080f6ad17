"""Runs each check on its own schedule, and puts what it saw on the board."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import msgspec

from midwatch.core import threads
from midwatch.core.clock import Clock
from midwatch.witness import gaps, history, incidents
from midwatch.witness.board import Board
from midwatch.witness.checks.base import Check, Look
from midwatch.witness.looking import Seen, look_at
from midwatch.witness.network import Network
from midwatch.witness.plan import Plan
from midwatch.witness.results import BLIP_S, Doubt, Result

_STAGGER_S = 0.02  # between first runs
_SOONEST_S = 0.05
_IN_DOUBT_S = 60  # a check that could not tell is tried again this soon
_COSTLY_S = 300  # a check that runs more seldom than this keeps its place across a restart

# Puts a result on the board, and says how soon a sighting could be confirmed.
Record = Callable[[Check, Result], float | None]


class Scheduler:
    def __init__(
        self, board: Board, plan: Plan, clock: Clock, gaps: gaps.Gaps, record: Record
    ) -> None:
        self.network = Network(plan.checks)
        self.retired = False  # for another plan; its tasks may take a moment to end
        self._disturbed: set[str] = set()
        self._excused_at: dict[str, float] = {}
        self._board, self._plan, self._clock, self._gaps = board, plan, clock, gaps
        self._record = record
        self._wakes = {name: asyncio.Event() for name in plan.checks}

    @property
    def stagger_s(self) -> float:
        return _STAGGER_S * len(self._plan.checks)

    def poke(self, name: str) -> None:
        self._wakes[name].set()

    def look(self, check: Check) -> Look:
        memory = self._board.tracks[check.name].memory
        return Look(
            clock=self._clock,
            base=self._plan.base,
            folder=self._plan.state / "checks" / check.name,
            checks=self._plan.checks,
            stored=None if memory is None else memory.encode(),
        )

    def remember(self, check: Check, look: Look) -> None:
        """For a change to its memory that did not come from a run."""
        self._board.tracks[check.name].memory = msgspec.json.encode(look.memory).decode()
        self.poke(check.name)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for number, check in enumerate(self._plan.checks.values()):
                tasks.create_task(self._keep(check, number * _STAGGER_S % check.every_s))

    async def _keep(self, check: Check, wait_s: float) -> None:
        if self.retired:
            return
        track, wake = self._board.tracks[check.name], self._wakes[check.name]
        if check.every_s > _COSTLY_S:
            wait_s = min(max((track.due_ms - self._clock.now_ms()) / 1000, wait_s), check.every_s)
        stuck: set[Future[Any]] = set()
        threads.unfinished.set(stuck)
        while True:
            if check.name not in self._disturbed:
                track.due_ms = self._clock.now_ms() + round(wait_s * 1000)
            await self._clock.wait(wake, wait_s)
            if self.retired:
                return
            wait_s = max(await self._run_once(check, stuck), _SOONEST_S)

    async def _run_once(self, check: Check, stuck: set[Future[Any]]) -> float:
        """Returns how long to wait for the next run."""
        self._gaps.look()
        look, began, gap = self.look(check), self._clock.monotonic(), self._gaps.count
        if stuck:
            seen = Seen(Result(doubts=[Doubt("an earlier read has not returned")]), look.stored)
        else:
            seen = await look_at(check, look)
        self._gaps.look()
        # A gap disturbs its timeouts and its idea of the time; but it must get to count some time.
        if self.retired or (gap != self._gaps.count and check.name not in self._disturbed):
            self._disturbed.add(check.name)
            return 0
        self._disturbed.discard(check.name)
        track, now = self._board.tracks[check.name], self._clock.monotonic()
        track.memory = None if seen.memory is None else seen.memory.decode()
        result = self._qualified(check, self.network.judge(check.name, seen, began, now))
        before = track.result.verdict if track.result else None
        now_ms = self._clock.now_ms()
        history.note(
            track, result.verdict, now_ms - round(1000 * (now - began)), now_ms, check.every_s
        )
        waits = [check.every_s - (now - began), result.again_s, self._record(check, result)]
        if result.findings and before != "failing":
            for name in check.depends_on:
                self.poke(name)
        if self.network.in_doubt(check.name):
            waits.append(BLIP_S)
            for name in self.network.controls(check.name):
                self.poke(name)
        if any(not doubt.passing for doubt in result.doubts):
            waits.append(max(_IN_DOUBT_S, self._doubted_s(check)))
        return min(wait_s for wait_s in waits if wait_s is not None)

    def _doubted_s(self, check: Check) -> float:
        """Grows, so that a costly check that can never tell goes back to its own pace."""
        now = self._clock.now_ms()
        doubted_s = (now - (self._board.tracks[check.name].unknown_since_ms or now)) / 1000
        return doubted_s if doubted_s > incidents.UNKNOWN_PAGES_S else 0

    def _qualified(self, check: Check, result: Result) -> Result:
        if not result.findings:
            self._excused_at.pop(check.name, None)
            return result
        board = self._board
        already = {i.code for i in board.incidents.values() if i.check == check.name}
        now = self._clock.monotonic()
        since = self._excused_at.pop(check.name, now)
        excused = gaps.excuse(result, board.own.gaps, self._clock.now_ms(), already, now - since)
        if excused is not result or board.tracks[check.name].sightings or not already:
            self._excused_at[check.name] = since
        return excused
