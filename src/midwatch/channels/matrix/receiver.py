"""The sync loop. Its token is stored only after every message that it passes."""

import asyncio
import json
import logging

import msgspec

from midwatch.channels.hearing import Hearing, Refused
from midwatch.channels.matrix.api import Homeserver, Json, dig, needed
from midwatch.channels.matrix.invitations import Invitations
from midwatch.channels.matrix.reading import Policy, Reader
from midwatch.channels.matrix.timeline import FOLLOWED, Timeline
from midwatch.channels.web import CallFailed
from midwatch.core.clock import Clock
from midwatch.core.logs import log
from midwatch.core.protocols import Inbox
from midwatch.core.work import Inbound

QUIET_S = 150
_POLL_S = 30
_WITHIN_S, _FIRST_WITHIN_S = 60, 140
_SAVE_EVERY_MS = 300_000
_OVERLAP_MS = 86_400_000  # less than any `retention`, so what is read twice is known by its key
_BATCH = 100
_CURSOR = "sync"
_NONE = {"not_types": ["*"]}
_ROOMS = {"state": _NONE, "ephemeral": _NONE, "account_data": _NONE}
_FILTER = json.dumps(
    {
        "presence": _NONE,
        "account_data": _NONE,
        "room": _ROOMS | {"timeline": FOLLOWED | {"limit": 20}},
    }
)


class _Place(msgspec.Struct, frozen=True):
    user: str = ""
    token: str = ""
    at_ms: int = 0


class Receiver:
    """One run of `Hearing.keep`: whatever fails, the next begins from what is stored."""

    def __init__(
        self, api: Homeserver, policy: Policy, inbox: Inbox, hearing: Hearing, clock: Clock
    ) -> None:
        self._api, self._policy, self._inbox = api, policy, inbox
        self._hearing, self._clock = hearing, clock
        self._invitations = Invitations(api, policy, inbox, clock)
        self._saved = msgspec.json.decode(inbox.cursors.get(_CURSOR, "{}"), type=_Place)
        self._synced_at = clock.monotonic()

    async def listen(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._invitations.settle())
            try:
                await self._follow(await self._api.user())
            except CallFailed as error:
                if error.status != 401:
                    raise
                raise Refused(f"the homeserver refuses the token ({error}). Check token") from None

    async def _follow(self, me: str) -> None:
        reader = Reader(self._api, self._policy, me)
        since, wait_s = self._saved.token if self._saved.user == me else "", 0
        while True:
            asked_at = self._clock.monotonic()
            try:
                answer = await self._sync(since, wait_s)
            except CallFailed as error:
                if not since or error.status != 400 or error.kind != "rejected":
                    raise
                log(logging.WARNING, "cursor.lost", channel=self._policy.channel, error=str(error))
                since = ""
                continue
            self._synced_at = self._clock.monotonic()
            place = _Place(me, needed(answer, "next_batch"), self._clock.now_ms())
            last = await self._take(dig(answer, "rooms"), since, me, reader)
            is_due = place.token != since and place.at_ms - self._saved.at_ms > _SAVE_EVERY_MS
            if last or is_due or not since:
                await self._inbox.keep(last, {_CURSOR: msgspec.json.encode(place).decode()})
                self._saved = place
            self._hearing.heard()
            if wait_s and place.token == since and self._synced_at - asked_at < 1:
                await self._clock.sleep(1)  # a server that will not hold a poll
            since, wait_s = place.token, _POLL_S

    async def _sync(self, since: str, wait_s: int) -> Json:
        query = {"filter": _FILTER} | ({"since": since, "timeout": 1000 * wait_s} if since else {})
        within_s = _WITHIN_S if since and wait_s else _FIRST_WITHIN_S
        return await self._api.call("GET", "/sync", params=query, within_s=within_s)

    async def _take(self, rooms: Json, since: str, me: str, reader: Reader) -> list[Inbound]:
        """Store all but the last batch, which goes with the token."""
        batch: list[Inbound] = []
        floor_ms = max(self._inbox.began_ms, self._saved.at_ms - _OVERLAP_MS)
        for section in ("leave", "join"):
            for room, shown in dig(rooms, section).items():
                timeline = Timeline(room, me, since, floor_ms, is_joined=section == "join")
                found = await timeline.read(self._api, dig(shown, "timeline"), self._moved_on)
                if timeline.lacking:
                    reason = f"earlier messages in this room could not be read: {timeline.lacking}"
                    batch.append(self._policy.record(room, f"gap {since}", reason))
                for event in found:
                    messages = await reader.read(room, event)
                    if messages and len(batch) >= _BATCH:
                        await self._inbox.keep(batch)
                        batch = []
                    batch += messages
                    self._moved_on()
        for room, shown in dig(rooms, "invite").items():
            await self._invitations.keep(room, dig(shown), since)
        return batch

    def _moved_on(self) -> None:
        """A long catch-up is no silence. A short one proves nothing until it is stored."""
        if self._clock.monotonic() - self._synced_at > QUIET_S / 5:
            self._hearing.heard()
