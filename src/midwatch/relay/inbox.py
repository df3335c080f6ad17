"""The agent's polls: what they are given, and what they tell of the agent."""

import asyncio
import json
import math
from collections.abc import Sequence
from contextlib import suppress

from aiohttp import web
from msgspec.structs import replace

from midwatch.core import http
from midwatch.core.clock import Clock, spoken
from midwatch.core.errors import CommitUnknown, StoreRefused
from midwatch.core.work import Problem
from midwatch.relay import ids, wire
from midwatch.relay.call import Call, number
from midwatch.relay.settings import RelaySettings
from midwatch.store.journal import Entry
from midwatch.store.relay.deadlines import PATIENCE_WHILE_TYPING, Outlook, Watch
from midwatch.store.relay.updates import Poll
from midwatch.store.store import Store

_LONGEST_POLL_S = 50
_AWAY_S = 15
_TICK_S = 1
# While draining: how long after each of these an answer is still worth waiting for.
_POLLED_S, _HANDED_S, _ACTIVE_S, _OWED_S = 2, 3, 12, 120


class Inbox:
    def __init__(self, channel: str, settings: RelaySettings, store: Store, clock: Clock) -> None:
        self.outlook = Outlook()
        self._channel = channel
        self._settings = settings
        self._store = store
        self._clock = clock
        self._began = clock.monotonic()
        self._polls = 0
        self._polled_at: float | None = None
        self._present_since, self._worked_at = self._began, -math.inf
        self._wake = asyncio.Event()  # the latest poll's
        self._closed = False
        # Hermes sends nothing until a poll has returned, after a start and after a lost connection.
        self._hurry = True
        self._greeted = self._booted = self._skipped = False
        store.feed.listen(self._notice)

    def _notice(self, entries: Sequence[Entry]) -> None:
        if any(entry.event in ("message.queued", "store.recovered") for entry in entries):
            self._wake.set()

    def saw_get_me(self) -> None:
        self._greeted = True

    def saw_delete_webhook(self) -> None:
        """Both peers start with getMe and then this. Either alone also comes at other times."""
        self._booted |= self._greeted
        self._hurry = True

    def saw_work(self) -> None:
        """A simple bot does not poll while it works, but it may type."""
        if not self._is_present():
            self._present_since = self._clock.monotonic()
        self._worked_at = self._clock.monotonic()

    def _is_present(self) -> bool:
        return self._polled_within(_AWAY_S) or self._clock.monotonic() - self._worked_at <= _AWAY_S

    @property
    def polled_s(self) -> float | None:
        if self._polls:
            return 0
        return None if self._polled_at is None else self._clock.monotonic() - self._polled_at

    def _polled_within(self, seconds: float) -> bool:
        return self.polled_s is not None and self.polled_s <= seconds

    async def poll(self, call: Call) -> web.Response:
        offset = number(call.params.get("offset")) or 0
        # That asks for the last update only, to skip the rest. A bot that goes on asking gets all.
        skipping, self._skipped = offset < 0 and not self._skipped, offset < 0
        if skipping:
            return wire.ok([])
        poll = Poll(
            channel=self._channel,
            offset=max(offset, 0),
            limit=min(max(number(call.params.get("limit")) or 100, 1), 100),
            longest_s=self._settings.answer_within_s * PATIENCE_WHILE_TYPING,
            afresh=self._greeted or (self._polled_at is not None and not self._is_present()),
            doubt=self._booted and self._settings.offers_again,
        )
        self.saw_work()
        self._wake.set()
        self._wake, self._greeted = asyncio.Event(), False
        wait_s = 0 if self._hurry else http.seconds(call.params.get("timeout"))
        self._polls += 1
        try:
            return await self._wait(poll, min(wait_s, _LONGEST_POLL_S))
        finally:
            self._polls -= 1
            self._polled_at = self._clock.monotonic()

    async def _wait(self, poll: Poll, wait_s: float) -> web.Response:
        wake, until = self._wake, self._clock.monotonic() + wait_s
        while wake is self._wake:
            updates: list[object] = []
            # The agent can do nothing about these; the store reports them, and we look again.
            with suppress(StoreRefused, CommitUnknown):
                updates = await self._serve(poll)
                poll = replace(poll, again=True, doubt=False)
            left_s = until - self._clock.monotonic()
            if updates or left_s <= 0 or self._closed:
                self._hurry = False
                return wire.ok(updates)
            await self._clock.wait(wake, left_s)
        return wire.refusal(409, "Conflict: terminated by other getUpdates request")

    async def _serve(self, poll: Poll) -> list[object]:
        bodies = await self._store.relay.serve(poll)
        self._booted = False
        updates: list[object] = [json.loads(body) for body in bodies]
        ids.for_agent(updates, self._channel, await ids.aliases_of(updates, self._store.read))
        return updates

    async def tend(self) -> None:
        while True:
            await self._clock.sleep(_TICK_S)
            await self._look()

    async def _look(self) -> None:
        present_s = self._clock.monotonic() - self._present_since
        watch = Watch(
            channel=self._channel,
            answer_within_s=self._settings.answer_within_s,
            rerun=self._settings.rerun,
            present_s=present_s if self._is_present() else None,
        )
        with suppress(StoreRefused, CommitUnknown):  # the store itself reports these
            self.outlook = await self._store.relay.tend(watch)
        if self.outlook.queued:  # a chat that was kept waiting may be free again
            self._wake.set()

    async def is_busy(self) -> bool:
        """Whether the agent is there, and has something to fetch or seems about to answer."""
        await self._look()
        now = self.outlook
        recent = ((now.handed_s, _HANDED_S), (now.active_s, _ACTIVE_S))
        working = any(ago is not None and ago < within for ago, within in recent)
        owes = now.owed_s is not None and now.owed_s < _OWED_S and self._is_present()
        return working or owes or (self._polled_within(_POLLED_S) and now.queued > 0)

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def problems(self) -> list[Problem]:
        now, name, outlook = self._clock.monotonic(), self._channel, self.outlook
        waiting = f"{outlook.queued:,} update(s) wait for it"
        if not self._is_present():
            if (away_s := now - (self._polled_at or self._began)) <= _AWAY_S:
                return []
            detail = f"{name}: the agent has not polled the relay for {spoken(away_s)}; {waiting}"
            hint = ". Is it running, and is its Bot API address ours?" * (self._polled_at is None)
            return [Problem("agent-down", detail + hint)]
        stuck_s = min(outlook.oldest_queued_s or 0, now - self._present_since)
        if stuck_s > max(self._settings.answer_within_s, 2 * _LONGEST_POLL_S):
            detail = f"{name}: the agent is there, but has confirmed nothing for {spoken(stuck_s)}"
            return [Problem("turns-stalled", f"{detail}; {waiting}")]
        return []
