"""Makes messages to store of the events that a connection brings."""

from contextlib import suppress
from typing import Any

from midwatch.channels.discord import catchup, guilds, ids, messages
from midwatch.channels.discord.api import Api
from midwatch.channels.discord.directs import Directs, Moves
from midwatch.channels.discord.link import Event
from midwatch.channels.discord.messages import MALFORMED, Place, Reader
from midwatch.channels.web import CallFailed
from midwatch.core.protocols import Inbox
from midwatch.core.work import Inbound

_MOST_PLACES = 50_000


class Live:
    def __init__(self, api: Api, inbox: Inbox, reader: Reader, directs: Directs) -> None:
        self._api = api
        self._inbox = inbox
        self._reader = reader
        self._directs = directs
        self._places: dict[str, Place] = {}

    async def read(self, events: list[Event]) -> tuple[list[Inbound], Moves]:
        batch: list[Inbound] = []
        moves: Moves = {}
        for event in events:
            if event.name != "MESSAGE_CREATE":
                with suppress(*MALFORMED):  # it only saves asking later
                    self._learn(event)
                continue
            place = await self._place(event.data)
            for inbound in self._reader.read([event.data], place):
                if place and place.is_direct and inbound.sender:
                    moves |= await self._meet(place.chat, inbound)
                batch.append(inbound)
        return batch, moves

    def _learn(self, event: Event) -> None:
        channels = [event.data] if event.name in ("CHANNEL_CREATE", "THREAD_CREATE") else []
        if event.name == "GUILD_CREATE":
            self._reader.own_roles |= guilds.own_roles(event.data["roles"], self._reader.me)
            channels = event.data["channels"] + event.data["threads"]
        for channel in channels:
            self._note(channel["id"], messages.place_of(channel))

    def _note(self, channel: str, place: Place) -> Place:
        if len(self._places) >= _MOST_PLACES:
            del self._places[next(iter(self._places))]
        self._places[channel] = place
        return place

    async def _place(self, message: Any) -> Place | None:
        """A message does not say whether its channel is a thread, nor of what."""
        if not ids.number(message, "channel_id"):
            return None
        channel = message["channel_id"]
        if not message.get("guild_id"):
            return Place(channel, is_direct=True)
        if channel in self._places:
            return self._places[channel]
        try:
            place = messages.place_of(await self._api.get(f"/channels/{channel}"))
        except (CallFailed, *MALFORMED):
            await self._api.check()  # in an outage the message waits; else it must block no other
            return Place(channel)  # a reply still reaches it
        return self._note(channel, place)

    async def _meet(self, chat: str, inbound: Inbound) -> Moves:
        """A chat that we did not know may hold messages from while we were away."""
        moves = self._directs.remember(chat, inbound.sender, int(inbound.key or 0))
        if not self._directs.is_known(chat):
            since_ms = self._directs.unread_since_ms()
            try:
                await catchup.take_direct(self._api, self._inbox, self._reader, chat, since_ms)
            except CallFailed:
                moves[catchup.behind(chat)] = str(since_ms)
        return moves
