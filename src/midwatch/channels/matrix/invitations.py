"""Accepts an allowed sender's invitation, and declines any other, so that it can be made again.

A sync shows an invitation once, and joining may need a server that is down. So each is kept as a
cursor until it is settled, and no message waits for that.
"""

import asyncio
import logging

from midwatch.channels.matrix import events
from midwatch.channels.matrix.api import Homeserver, Json, dig, is_final, objects, room_path, string
from midwatch.channels.matrix.reading import Policy
from midwatch.channels.web import CallFailed
from midwatch.core.clock import Clock
from midwatch.core.limits import storable
from midwatch.core.logs import log
from midwatch.core.protocols import Inbox
from midwatch.core.work import Inbound

_CURSOR = "invited "
_AGAIN_S = 30
_GIVE_UP_MS = 86_400_000
_MOST_WAITING, _MOST_TO_DECLINE = 1_000, 100


class Invitations:
    def __init__(self, api: Homeserver, policy: Policy, inbox: Inbox, clock: Clock) -> None:
        self._api, self._policy, self._inbox, self._clock = api, policy, inbox, clock
        self._wake = asyncio.Event()

    async def keep(self, room: str, shown: Json, since: str) -> None:
        me, state = await self._api.user(), objects(dig(shown, "invite_state"), "events")
        ours = [each for each in state if events.membership_change(each, me)]
        sender = storable(string(ours[-1], "sender")) if ours else ""
        is_allowed = self._policy.allows(sender)
        fits = len(self._inbox.cursors) < (_MOST_WAITING if is_allowed else _MOST_TO_DECLINE)
        records = []
        if not (is_allowed and fits):
            stranger = f"{sender} is not in channels.{self._policy.channel}.allow"
            why = "too many are waiting" if is_allowed else stranger
            records.append(self._record(room, since, sender, why))
        waiting = {_CURSOR + room: f"{self._clock.now_ms()} {sender}"} if fits else {}
        await self._inbox.keep(records, waiting)
        self._wake.set()

    async def settle(self) -> None:
        while True:
            for name, value in list(self._inbox.cursors.items()):
                if name.startswith(_CURSOR):
                    await self._settle(name.removeprefix(_CURSOR), value)
            await self._clock.wait(self._wake, _AGAIN_S)

    async def _settle(self, room: str, value: str) -> None:
        at, _, sender = value.partition(" ")
        is_allowed, records = self._policy.allows(sender), []
        try:
            if is_allowed:
                await self._api.call("POST", room_path(room, "join"), json={})
            # A person may have accepted it for the bot meanwhile.
            elif room not in (await self._api.call("GET", "/joined_rooms")).get("joined_rooms", ()):
                await self._api.call("POST", room_path(room, "leave"), json={})
        except CallFailed as error:
            if is_allowed:
                log(logging.WARNING, "invitation.failing", room=room, error=str(error))
                # Synapse says 404 too when the room's own server cannot be reached.
                is_over = is_final(error) and error.status != 404
                if not is_over and self._clock.now_ms() - int(at) < _GIVE_UP_MS:
                    return
                records.append(self._record(room, at, sender, str(error)))
        is_renewed = self._inbox.cursors.get(_CURSOR + room) != value
        await self._inbox.keep(records, {} if is_renewed else {_CURSOR + room: None})

    def _record(self, room: str, key: str, sender: str, why: str) -> Inbound:
        reason = f"an invitation was not accepted: {why}"
        return self._policy.record(room, f"invitation {key}", reason, sender)
