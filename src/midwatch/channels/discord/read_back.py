"""The witness's view of a Discord chat. It opens no session."""

from collections.abc import AsyncIterator
from typing import Any

from midwatch.channels.discord import guilds, history, ids, messages
from midwatch.channels.discord.api import Api
from midwatch.channels.discord.guilds import Json
from midwatch.core.errors import Unavailable, describe
from midwatch.core.protocols import ReadBack
from midwatch.core.work import Seen


class DiscordReadBack(ReadBack):
    def __init__(self, api: Api, *, private_threads: bool) -> None:
        self._api = api
        self._private_threads = private_threads

    async def open(self) -> None:
        await self._api.web.open()

    async def close(self) -> None:
        await self._api.web.close()

    async def since(self, chat: str, since_ms: int) -> list[Seen]:
        if not ids.is_id(chat):
            raise Unavailable(f"{chat!r} is not the numeric id of a Discord channel")
        try:
            found = [
                _seen(message, messages.place_of(channel).thread)
                async for channel, page in self._pages(chat, since_ms)
                for message in page
                if not messages.is_notice(message)  # an agent's opening a thread is no answer
            ]
        except messages.MALFORMED as error:
            raise Unavailable(f"Discord's answer cannot be read: {describe(error)}") from error
        return sorted(found, key=lambda each: int(each.id))

    async def _pages(self, chat: str, since_ms: int) -> AsyncIterator[tuple[Json, list[Any]]]:
        channel = await self._api.get(f"/channels/{chat}")
        if channel["type"] in guilds.THREADS:
            raise Unavailable(f"{chat} is a thread. Name its channel, {channel['parent_id']}")
        if "guild_id" not in channel:
            async for page in history.pages(self._api, chat, since_ms):
                yield channel, page
            return
        guild = await guilds.load(self._api, channel["guild_id"])
        history.require_history(guild, channel)
        wants_private = self._private_threads and channel["type"] == guilds.TEXT
        if wants_private and not guild.may(channel, guilds.MANAGE_THREADS):
            raise Unavailable(
                f"the bot cannot see the private threads of channel {chat}. Grant it Manage "
                "Threads there, or set private_threads = false if the agent is in none"
            )
        async for found in history.of_chat(self._api, guild, channel, since_ms, archived=True):
            yield found


def _seen(message: Json, thread: str) -> Seen:
    return Seen(
        id=message["id"],
        at_ms=ids.time_ms(message["id"]),
        sender=message["author"]["id"],
        by_person=not messages.is_by_bot(message),
        thread=thread,
        mentions=messages.mentioned(message),
    )
