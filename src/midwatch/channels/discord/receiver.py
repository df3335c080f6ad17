"""Connects, catches up, and then stores what arrives. History is swept all the while."""

import asyncio
import json

from midwatch.channels.discord import budget, catchup
from midwatch.channels.discord.api import Api
from midwatch.channels.discord.directs import Directs
from midwatch.channels.discord.link import Event, Fatal, Link, Session, beside
from midwatch.channels.discord.live import Live
from midwatch.channels.discord.messages import Reader
from midwatch.channels.hearing import Hearing
from midwatch.core.clock import Clock
from midwatch.core.protocols import Inbox
from midwatch.core.secrets import recordable
from midwatch.core.work import Problem

_SESSION = "session"
_QUIET_S = 150  # heartbeats are about 41 s apart
_LONG_CATCH_UP_S = 60
_SETTLE_S = 10  # a new session hears nothing from a server until Discord has announced it
_SWEEP_EVERY_S, _SWEEP_AGAIN_S = 300, 60
_BATCH = 100


class Receiver:
    def __init__(
        self, name: str, api: Api, inbox: Inbox, clock: Clock, allow: frozenset[str], groups: str
    ) -> None:
        self._name = name
        self._api = api
        self._inbox = inbox
        self._clock = clock
        self._hearing = Hearing(name, clock, _QUIET_S)
        self._reader = Reader(name, "", answers_all=groups == "all")
        self._directs = Directs(api, inbox, allow)
        self._live = Live(api, inbox, self._reader, self._directs)
        stored = inbox.cursors.get(_SESSION)
        self._session = Session(*json.loads(stored)) if stored else None
        self._has_gap = True  # live events must wait for a sweep, to keep their order
        self._unread: dict[str, Exception] = {}
        self._fatal: Fatal | None = None
        self._server_came = asyncio.Event()

    async def run(self) -> None:
        await self._hearing.keep(self._listen)

    def problems(self) -> list[Problem]:
        if (found := self._hearing.problems()) or not self._unread:
            return found
        is_denied = getattr(next(iter(self._unread.values())), "status", 0) == 403
        detail = recordable(f"{self._name}: {catchup.summary(self._unread)}")
        return [Problem("channel-refused" if is_denied else "channel-down", detail)]

    async def _listen(self) -> None:
        if self._fatal:
            raise Fatal(str(self._fatal))
        await self._api.check()  # it costs no session to learn of a bad token this way
        self._reader.me = await self._api.me()
        url = self._session.url if self._session else await self._new_session_url()
        link = Link(self._api, self._clock, lambda: self._session)
        try:
            async with beside(link.run(url)):
                if await link.ready():
                    await self._attend(link)
        except Fatal as error:
            self._fatal = error
            raise
        finally:
            if not link.can_resume:
                self._session = None

    async def _new_session_url(self) -> str:
        self._has_gap = True
        try:
            return await budget.spend(self._api, self._inbox, self._clock)
        except budget.Spent:
            await self._sweep()  # late is better than never
            raise

    async def _attend(self, link: Link) -> None:
        if self._session is None:  # READY alone, so that a failed sweep costs no new session
            await self._store(await link.take(1))
            await self._sweep()
            if not link.is_over:
                self._hearing.heard()
        elif self._has_gap:
            await self._sweep()
        async with beside(self._keep_sweeping()):
            while events := await link.take(_BATCH):
                await self._store(events)
                if not link.is_over:
                    self._hearing.heard()

    async def _store(self, events: list[Event]) -> None:
        batch, moves = await self._live.read(events)
        session, is_new = self._session, False
        for event in events:
            if event.name == "READY":
                session = Session(event.data["session_id"], event.data["resume_gateway_url"], 0)
                is_new = True
            elif event.name == "GUILD_CREATE":
                self._server_came.set()
            if session and event.seq is not None:
                session = session._replace(seq=event.seq)
        if batch or is_new:
            await self._inbox.keep(batch, {**moves, _SESSION: session and json.dumps(session)})
        self._session = session

    async def _keep_sweeping(self) -> None:
        """Discord does not promise to send every event, even on a sound connection."""
        while True:
            await self._clock.sleep(_SETTLE_S)
            self._server_came.clear()
            await self._sweep()
            every_s = _SWEEP_AGAIN_S if self._unread else _SWEEP_EVERY_S
            await self._clock.wait(self._server_came, every_s - _SETTLE_S)

    async def _sweep(self) -> None:
        began = self._clock.monotonic()

        def step() -> None:
            # Not from the first step: a sweep that always fails halfway would then look healthy.
            if self._has_gap and self._clock.monotonic() - began > _LONG_CATCH_UP_S:
                self._hearing.heard()

        sweep = catchup.Sweep(self._api, self._inbox, self._reader, self._directs, step)
        try:
            await sweep.run(archived=self._has_gap)
        except Exception:
            self._has_gap = True
            raise
        self._has_gap, self._unread = False, sweep.unread
