"""Takes from history whatever the websocket did not bring.

One cursor, `swept`, says up to when everything is stored. Only a finished sweep moves it, and never
a live event. A chat or server that could not be read keeps its own older cursor until it can.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from midwatch.channels.discord import guilds, history, ids, messages
from midwatch.channels.discord.api import Api
from midwatch.channels.discord.directs import Directs, Moves
from midwatch.channels.discord.guilds import Guild, Json
from midwatch.channels.discord.messages import MALFORMED, Place, Reader
from midwatch.channels.web import CallFailed
from midwatch.core.errors import describe
from midwatch.core.protocols import Inbox

_SWEPT = "swept"
_BEHIND = "behind/"
_OVERLAP_MS = 30_000  # a message may show in history some time after its id was made


async def take_direct(api: Api, inbox: Inbox, reader: Reader, chat: str, since_ms: int) -> None:
    try:
        async for page in history.pages(api, chat, since_ms):
            await inbox.keep(reader.read(page, Place(chat, is_direct=True)))
    except CallFailed as error:
        if error.kind != "rejected":  # else it is closed to us, and no operator can open it
            raise


def behind(chat: str) -> str:
    return f"{_BEHIND}channel {chat}"


class Sweep:
    """One pass over every chat. `unread` then holds the cause for each that it could not read."""

    def __init__(
        self, api: Api, inbox: Inbox, reader: Reader, directs: Directs, step: Callable[[], None]
    ) -> None:
        self.unread: dict[str, Exception] = {}
        self._api = api
        self._inbox = inbox
        self._reader = reader
        self._directs = directs
        self._step = step
        self._swept_ms = int(inbox.cursors.get(_SWEPT, inbox.began_ms))
        self._was_behind = {
            name: int(at) for name, at in inbox.cursors.items() if name.startswith(_BEHIND)
        }
        self._moves: Moves = {}

    async def run(self, *, archived: bool) -> None:
        await self._api.check()
        reached_ms = max(self._api.now_ms() - _OVERLAP_MS, self._inbox.began_ms)
        await self._direct_chats()
        if not self.unread:
            self._moves |= self._directs.forget_surplus(reached_ms)
        for guild_id in await guilds.joined(self._api):
            name = f"{_BEHIND}server {guild_id}"
            is_late = name in self._was_behind
            work = partial(self._guild, guild_id, archived or is_late)
            await self._attempt(name, self._swept_ms, work)
        # Cursors of chats that the bot has left go, unless they may be in an unread server.
        if not any(where.startswith("server") for where in self.unread):
            self._moves = dict.fromkeys(self._was_behind) | self._moves
        await self._inbox.keep([], {**self._moves, _SWEPT: str(reached_ms)})

    async def _attempt(
        self, name: str, since_ms: int, work: Callable[[int], Awaitable[None]]
    ) -> None:
        """So that one broken chat holds up no other."""
        if name in self._was_behind:
            since_ms, self._moves[name] = min(since_ms, self._was_behind[name]), None
        try:
            await work(since_ms)
        except (CallFailed, *MALFORMED) as error:
            if getattr(error, "kind", "") != "rejected":
                await self._api.check()  # if that fails too, the fault is not this chat's
            self.unread[name.removeprefix(_BEHIND)] = error
            self._moves[name] = str(since_ms)
        self._step()

    async def _direct_chats(self) -> None:
        take = partial(take_direct, self._api, self._inbox, self._reader)
        for chat in self._directs.known():
            await self._attempt(behind(chat), self._swept_ms, partial(take, chat))
        for chat, person in (await self._directs.find_named()).items():
            await self._attempt(behind(chat), self._directs.unread_since_ms(), partial(take, chat))
            self._moves |= self._directs.remember(chat, person, 0)

    async def _guild(self, guild_id: str, archived: bool, since_ms: int) -> None:
        guild = await guilds.load(self._api, guild_id)
        self._reader.own_roles |= guild.own_roles
        for chat in guild.chats():
            name = behind(ids.checked(chat["id"]))
            work = partial(self._chat, guild, chat, archived or name in self._was_behind)
            await self._attempt(name, since_ms, work)

    async def _chat(self, guild: Guild, chat: Json, archived: bool, since_ms: int) -> None:
        since_ms = max(since_ms, guild.joined_ms)
        reading = history.of_chat(self._api, guild, chat, since_ms, archived=archived)
        async for channel, page in reading:
            await self._inbox.keep(self._reader.read(page, messages.place_of(channel)))
            self._step()


def summary(unread: dict[str, Exception]) -> str:
    (where, error), *others = unread.items()
    more = f" (and {len(others)} more: {', '.join(name for name, _ in others[:5])})" * bool(others)
    cause = str(error) if isinstance(error, CallFailed) else describe(error)
    return f"missed messages cannot be fetched from {where}{more}: {cause}"
