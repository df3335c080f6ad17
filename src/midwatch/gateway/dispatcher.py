"""Keeps every lane full of turns, and sees each turn through to the store."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from midwatch.core.clock import Clock, spoken
from midwatch.core.rules import Rules
from midwatch.core.states import Lane
from midwatch.core.work import LOCAL, Job, Problem, TurnResult, Unfinished
from midwatch.gateway.progress import Progress
from midwatch.gateway.turn import TurnRunner
from midwatch.store.journal import Entry
from midwatch.store.store import Store

_LOOK_AGAIN_S = 5
_FREE_CRASHES = 3  # as many as one poisonous message can cause before it is parked
_ENDING = frozenset({"message.cancelled", "turn.halted"})
_WAKING = _ENDING | {
    "message.held",
    "clock.gap",
    "store.recovered",
    "gateway.resumed",
    "node.rejoined",
}


@dataclass(slots=True)
class _Running:
    job: Job
    task: asyncio.Task[None] = field(init=False)
    seconds: int = 0
    ended_by: Unfinished | None = None

    def end(self, result: Unfinished) -> None:
        if self.ended_by is None:
            self.ended_by = result
            self.task.cancel()


class Dispatcher:
    def __init__(self, store: Store, runner: TurnRunner, rules: Rules, clock: Clock) -> None:
        self.progress = Progress(clock)
        self._store = store
        self._runner = runner
        self._rules = rules
        self._clock = clock
        self._slots = rules.lanes.slots()
        self._busy: Counter[Lane] = Counter()
        self._running: dict[int, _Running] = {}  # by fence
        self._cancelled: set[str | None] = set()  # since the current lease was asked for
        self._dropped: list[Job] = []  # ended here, though the store may still count them as ours
        self._wake = asyncio.Event()
        self._draining = False
        self._unsure = False  # a cancellation may have been committed without our hearing of it
        self._crashes = 0
        self._paused_until = 0.0
        store.feed.listen(self._notice)
        store.on_intake = self._wake.set

    def pause_after(self, crashes: int) -> None:
        """A gateway that keeps dying in its turns would pay for each of them again and again."""
        if crashes > _FREE_CRASHES:
            pause_s = min(2 ** min(crashes - _FREE_CRASHES, 9), 300)
            self._crashes, self._paused_until = crashes, self._clock.monotonic() + pause_s

    def problems(self) -> list[Problem]:
        if (left_s := self._paused_until - self._clock.monotonic()) > 0:
            detail = f"the gateway died in the midst of turns {self._crashes} times in a row"
            return [Problem("crash-loop", f"{detail}; turns resume in {spoken(left_s)}")]
        return self._runner.availability.problems()

    def drain(self) -> None:
        """Start no more turns. `run` returns once those under way are recorded."""
        self._draining = True
        self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as helpers:
            watchers = (self._runner.availability.run(self._wake.set), self._time_turns())
            watching = [helpers.create_task(watcher) for watcher in watchers]
            async with asyncio.TaskGroup() as turns:
                while not self._draining:
                    wait_s = await self._fill_lanes(turns)
                    await self._clock.wait(self._wake, min(wait_s, _LOOK_AGAIN_S))
            for task in watching:
                task.cancel()

    async def _fill_lanes(self, turns: asyncio.TaskGroup) -> float:
        await self._make_sure()
        await self._hand_back()
        self._cancelled.clear()
        if (paused_s := self._paused_until - self._clock.monotonic()) > 0:
            return paused_s
        free = {lane: slots - self._busy[lane] for lane, slots in self._slots.items()}
        if not (is_up := self._runner.availability.is_up):
            del free["chat"]
        lease = await self._store.persist(partial(self._store.lease, agent_up=is_up), free)
        await self._make_sure()  # the lease may be of the message behind a cancelled one
        for job in lease.jobs:
            if job.id in self._cancelled or not self._store.holds(job.fence):
                self._dropped.append(job)
            else:
                self._start(job, turns)
        await self._hand_back()
        return _LOOK_AGAIN_S if lease.next_due_s is None else lease.next_due_s

    async def _hand_back(self) -> None:
        """What ended a turn may have been meant for an earlier one of the same message. A lease
        that is still good would then be nobody's to end, for as long as this process lives."""
        dropped, self._dropped = self._dropped, []
        if dropped:
            result = Unfinished("deferred", "its turn was called off")
            await self._store.persist(self._store.settle, [(job, result) for job in dropped])

    async def _make_sure(self) -> None:
        if self._unsure:
            await self._store.persist(self._recheck, [r.job.id for r in self._running.values()])

    async def _recheck(self, ids: list[str]) -> None:
        self._unsure = False
        found = [await self._store.read.message(message) for message in ids]
        self._end({message.id for message in found if message.state != "running"})

    def _start(self, job: Job, turns: asyncio.TaskGroup) -> None:
        self._busy[job.lane] += 1
        running = self._running[job.fence] = _Running(job)
        running.task = turns.create_task(self._see_through(running))
        if job.address.channel != LOCAL and not job.envelope.background.to:
            typing = turns.create_task(self._runner.show_typing(job.address))
            running.task.add_done_callback(lambda _: typing.cancel())

    async def _see_through(self, running: _Running) -> None:
        result = self.progress.note(running.job, await self._run_in_time(running))
        # Freed first, so that the slot's next lease shares a commit with this result.
        self._free(running.job)
        (owned,) = await self._store.persist(self._store.settle, [(running.job, result)])
        if owned:
            self._runner.recorded(running.job, result)

    async def _run_in_time(self, running: _Running) -> TurnResult:
        try:
            return await self._runner.run(running.job)
        except asyncio.CancelledError:
            if not running.ended_by or running.task.uncancel():
                raise
            return running.ended_by

    def _free(self, job: Job) -> None:
        if self._running.pop(job.fence, None):
            self._busy[job.lane] -= 1
            self._wake.set()

    async def _time_turns(self) -> None:
        """Counts seconds that this process lived through, so a freeze or a sleep kills nothing."""
        while True:
            await self._clock.sleep(1)
            for running in self._running.values():
                running.seconds += 1
                limit_s = running.job.envelope.background.timeout_s or self._rules.turns.timeout_s
                if running.seconds > limit_s:
                    running.end(Unfinished("timeout", f"no reply within {spoken(limit_s)}"))
                elif self._draining and running.job.origin in ("chore", "memory"):
                    running.end(Unfinished("deferred", "the gateway was stopped"))

    def _notice(self, entries: Sequence[Entry]) -> None:
        # A message that was leased in the commit that stored it needs no second look.
        last_moves = {e.message: e.event for e in entries if e.event.startswith("message.")}
        if "message.queued" in last_moves.values():
            self._wake.set()
        if any(entry.event in _WAKING for entry in entries):
            self._wake.set()
            self._unsure |= any(entry.event == "store.recovered" for entry in entries)
            self._end({e.message for e in entries if e.event in _ENDING})
            node = self._store.node
            if node and any(e.event in ("node.rejoined", "store.recovered") for e in entries):
                self._end({r.job.id for f, r in self._running.items() if node.has_lost(f)})

    def _end(self, cancelled: set[str | None]) -> None:
        if cancelled:
            self._cancelled |= cancelled
            for running in [r for r in self._running.values() if r.job.id in cancelled]:
                running.task.cancel()
                self._dropped.append(running.job)
                self._free(running.job)
