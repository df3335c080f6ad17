"""Reads what was written in a chat and its threads, for the catch-up and for reading back."""

from collections.abc import AsyncIterator
from typing import Any

from midwatch.channels.discord import guilds, ids
from midwatch.channels.discord.api import Api, ApiError, is_gone
from midwatch.channels.discord.guilds import Guild, Json
from midwatch.channels.web import CallFailed

_PAGE = 100


async def pages(api: Api, channel: str, since_ms: int) -> AsyncIterator[list[Any]]:
    """Oldest first, though Discord gives each page newest first."""
    after = ids.before(since_ms)
    while True:
        page = await api.get(f"/channels/{channel}/messages", after=after, limit=_PAGE)
        if page := sorted(page, key=ids.number):
            yield page
        if len(page) < _PAGE:
            return
        if ids.number(page[-1]) <= after:
            raise ApiError("unknown", f"the history of channel {channel} does not advance")
        after = ids.number(page[-1])


async def of_chat(
    api: Api, guild: Guild, chat: Json, since_ms: int, *, archived: bool
) -> AsyncIterator[tuple[Json, list[Any]]]:
    """Each page, with the channel or thread that it is from."""
    require_history(guild, chat)
    threads = [each for each in guild.active_threads if each["parent_id"] == chat["id"]]
    if archived:
        threads += [each async for each in _archived(api, guild, chat, since_ms)]
    has_only_threads = chat["type"] in (guilds.FORUM, guilds.MEDIA)
    for place in {each["id"]: each for each in [chat] * (not has_only_threads) + threads}.values():
        # A forum's post has its first message's id, and may name no last one.
        if max(ids.number(place, "last_message_id"), ids.number(place)) <= ids.before(since_ms):
            continue
        try:
            async for page in pages(api, place["id"], since_ms):
                yield place, page
        except CallFailed as error:
            if not is_gone(error):
                raise


def require_history(guild: Guild, chat: Json) -> None:
    if not guild.may(chat, guilds.READ_HISTORY):
        lack = "the bot lacks the permission Read Message History (READ_MESSAGE_HISTORY)"
        raise ApiError("rejected", f"{lack}. Grant it there", status=403)


async def _archived(api: Api, guild: Guild, chat: Json, since_ms: int) -> AsyncIterator[Json]:
    if chat["type"] in (guilds.VOICE, guilds.STAGE):
        return
    lists = ["threads/archived/public"]
    if chat["type"] == guilds.TEXT:
        sees_all = guild.may(chat, guilds.MANAGE_THREADS)
        lists.append(
            "threads/archived/private" if sees_all else "users/@me/threads/archived/private"
        )
    for name in lists:
        path, position = f"/channels/{chat['id']}/{name}", dict[str, str]()
        while True:
            page = await api.get(path, limit=_PAGE, **position)
            for thread in page["threads"]:
                yield thread
            if not page["has_more"]:
                break
            last = page["threads"][-1]
            closed = last["thread_metadata"]["archive_timestamp"]
            is_by_id = name.startswith("users/")  # the others are by when they were archived
            if not is_by_id and guilds.instant_ms(closed) < since_ms:
                break
            position = {"before": last["id"] if is_by_id else closed}
