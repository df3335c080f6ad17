"""The running witness: checks feed incidents, incidents feed pages."""

import asyncio
import hmac
import logging
import os
from collections.abc import Sequence
from functools import partial
from hashlib import sha256

from midwatch.core.clock import Clock
from midwatch.core.errors import NotFound
from midwatch.core.logs import log
from midwatch.outbox.outbox import Outbox
from midwatch.witness import actions, heartbeat, network, status
from midwatch.witness.board import Incident, Track
from midwatch.witness.checks.base import Check
from midwatch.witness.checks.ping import PingCheck
from midwatch.witness.escalation import Escalation
from midwatch.witness.gaps import TICK_S, Gaps
from midwatch.witness.incidents import Judge, Outcome, close
from midwatch.witness.keeper import Keeper
from midwatch.witness.once import identity
from midwatch.witness.own import Job, OwnTroubles
from midwatch.witness.paging import links
from midwatch.witness.paging.pager import CHANNEL, REPEAT_MARK, Pager
from midwatch.witness.paging.telegram import Buttons, TelegramRoute
from midwatch.witness.plan import OWN, Plan
from midwatch.witness.results import Doubt, Result
from midwatch.witness.scheduler import Scheduler

_FIRST_RUNS_S = 3  # how long the first summary waits for a slow check
_FIRST_SIGHTINGS_S = 30  # and for findings that have to be seen again
_KEPT = 500  # closed incidents, and pages
_RELEARNS_S = 45


class Witness:
    plan: Plan
    scheduler: Scheduler

    def __init__(self, keeper: Keeper, plan: Plan, clock: Clock, booted_ms: int) -> None:
        self.board = keeper.board
        self.own = OwnTroubles(clock)
        self._keeper, self._clock = keeper, clock
        self._gaps = Gaps(self.board, clock)
        self._gaps.note_boot(booted_ms)
        self._pager = Pager(keeper, plan, clock)
        self.outbox = Outbox(self._pager, {CHANNEL: self._pager}, REPEAT_MARK, clock)
        self._buttons: list[Buttons] = []
        self._replanned = asyncio.Event()
        self._jobs: list[asyncio.Task[None]] = []
        self.adopt(plan)

    def adopt(self, plan: Plan) -> None:
        """Go on with another plan. What is known of the checks that stay is kept."""
        if self._jobs:
            self.scheduler.retired = True
        for job in self._jobs:
            job.cancel()
        board, now = self.board, self._clock.now_ms()
        self.plan, self._adopted_at = plan, self._clock.monotonic()
        before = board.tracks
        board.tracks = {name: _track(before.get(name), c, now) for name, c in plan.checks.items()}
        board.tracks[OWN] = before.get(OWN) or Track(OWN, ran_ms=now)
        self._pager.adopt(plan)
        for incident in list(board.incidents.values()):
            kept = board.tracks.get(incident.check) is before.get(incident.check)
            if not kept and not incident.is_event:
                self._close(incident, "removed")
        self.scheduler = Scheduler(board, plan, self._clock, self._gaps, self._record)
        self._replanned.set()

    async def run(self) -> None:
        """Until cancelled. The outbox is run by the caller, who drains it afterwards."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.own.tended("escalation", self._tick))
            while True:
                await self._replanned.wait()
                self._replanned.clear()
                self._buttons, url = self._bots(), self.plan.heartbeat
                jobs: list[tuple[str, Job]] = [("checks", self.scheduler.run)]
                jobs += [("buttons", buttons.run) for buttons in self._buttons]
                if url:
                    beat = partial(heartbeat.beat, url, self.board.own, self.unfit, self._clock)
                    jobs.append(("heartbeat", beat))
                self._jobs = [tasks.create_task(self.own.tended(*job)) for job in jobs]

    def _bots(self) -> list[Buttons]:
        routes = [r for p in self.plan.recipients for r in p.routes if isinstance(r, TelegramRoute)]
        return [
            Buttons(route, {r.chat for r in routes if r.bot == bot}, self._pressed, self._clock)
            for bot, route in {route.bot: route for route in routes}.items()
        ]

    async def _tick(self) -> None:
        while True:
            self._gaps.look()
            self.board.own.alive_ms = self._clock.now_ms()
            self._judge(OWN, self._own_result(), TICK_S, None)
            for incident in list(self.board.incidents.values()):
                if incident.is_event and incident.acked_ms and not incident.fresh:
                    self._close(incident, "acknowledged")
            self._escalate()
            self._forget()
            await self._clock.sleep(TICK_S)

    def _escalate(self) -> None:
        escalation = Escalation(self.board, self.plan, self._clock.now_ms())
        escalation.advance(surveying=self._surveying())
        self._follow_up(escalation.changed)

    def _record(self, check: Check, result: Result) -> float | None:
        return self._judge(check.name, result, check.every_s, check.for_s)

    def _judge(
        self, name: str, result: Result, every_s: float, for_s: float | None
    ) -> float | None:
        judge = Judge(self.board, name, self._clock.now_ms(), self._announce_end)
        wait_s = judge.apply(result, every_s, for_s)
        if judge.changed:  # now, or what is over by the next tick would be told to nobody
            self._escalate()
        self._follow_up(judge.changed)
        return wait_s

    def _close(self, incident: Incident, outcome: Outcome) -> None:
        close(self.board, incident, outcome, self._clock.now_ms())
        self._announce_end(incident)
        self._follow_up(True)

    def _announce_end(self, incident: Incident) -> None:
        Escalation(self.board, self.plan, self._clock.now_ms()).closed(incident)

    def _follow_up(self, changed: bool) -> None:
        if changed:
            self._keeper.soon()
            self._pager.wake()

    def _surveying(self) -> bool:
        age_s = self._clock.monotonic() - self._adopted_at - self.scheduler.stagger_s
        if age_s > _FIRST_SIGHTINGS_S:
            return False
        tracks = self.board.tracks.values()
        if age_s < _FIRST_RUNS_S and any(track.ran_ms is None for track in tracks):
            return True
        return any(sighting.predates for track in tracks for sighting in track.sightings.values())

    def _own_result(self) -> Result:
        found = self._keeper.findings() + self.scheduler.network.findings()
        found += [finding for buttons in self._buttons for finding in buttons.findings()]
        found += self.own.findings()
        # Until its checks have run again, it does not know that the network is back.
        new = self._clock.monotonic() - self._adopted_at < _RELEARNS_S
        unsure = [Doubt("", (network.LOST, network.NONE_REACHED), passing=True)]
        return Result(findings=found, doubts=unsure if new else [])

    def _forget(self) -> None:
        board, now = self.board, self._clock.now_ms()
        for name in [name for name, silence in board.silences.items() if silence.until_ms <= now]:
            del board.silences[name]
        while board.pages:
            key, page = next(iter(board.pages.items()))
            if len(board.pages) <= _KEPT and now - page.at_ms < links.GOOD_FOR_MS:
                break
            del board.pages[key]
        for key in list(board.closed)[:-_KEPT]:
            if not any(key in inbox.notices for inbox in board.inboxes.values()):
                del board.closed[key]

    def unfit(self) -> list[str]:
        """Why it cannot be relied on just now. What it watches may be failing all the same."""
        now, tracks = self._clock.now_ms(), self.board.tracks
        late = [n for n, check in self.plan.checks.items() if status.is_late(check, tracks[n], now)]
        reasons = [f"{len(late)} check(s) are overdue, such as {late[0]}"] if late else []
        if not any(tracks[name].ran_ms for name in self.plan.checks):
            reasons.append("no check has run yet")
        return reasons + self.own.faults() + status.nobody_is_told(self.board, self.plan, now)

    def status(self) -> status.Status:
        return status.status(self.board, self.plan, self._clock.now_ms(), os.getpid())

    async def act(self, action: actions.Action) -> Sequence[str]:
        return await self._done(action.apply(self.board, self._clock.now_ms()))

    def page_of(self, token: str) -> str:
        return links.page_of(self._keeper.key, token, self.board)

    async def acknowledge(self, token: str, how: str) -> Sequence[str]:
        now = self._clock.now_ms()
        return await self._done(actions.acknowledge_page(self.board, self.page_of(token), how, now))

    async def _pressed(self, token: str, who: str) -> str:
        try:
            return " ".join(await self.acknowledge(token, f"by the button that {who} pressed"))
        except NotFound as error:
            log(logging.WARNING, "button.refused", by=who)
            return str(error)

    async def ping(self, key: str, signal: str, body: bytes) -> None:
        offered = key.encode(errors="replace")
        for check in self.plan.checks.values():
            if isinstance(check, PingCheck) and hmac.compare_digest(offered, check.key.encode()):
                check.hear(signal, body, look := self.scheduler.look(check))
                self.scheduler.remember(check, look)
                return await self._keeper.saved()
        raise NotFound("no check has this key")

    async def _done(self, said: Sequence[str]) -> Sequence[str]:
        self._pager.wake()
        await self._keeper.saved()
        return said


def _track(kept: Track | None, check: Check, now_ms: int) -> Track:
    """Its memory goes with its target. With any other change, it is run again at once."""
    track = kept if kept and kept.target == identity(check) else Track(identity(check))
    settings = sha256(repr(check).encode(errors="replace")).hexdigest()[:16]
    track.due_ms = max(track.due_ms, now_ms) if track.settings == settings else now_ms
    track.settings = settings
    return track
