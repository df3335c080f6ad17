"""Stores each chat's messages in order, whether an event brought them or its history did.

Only reading history moves a chat's cursor. An event says nothing of what came before it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from midwatch.channels.slack import history, messages, names
from midwatch.channels.slack.api import GONE, Api, Json, SlackError
from midwatch.channels.slack.history import time_of
from midwatch.core.clock import Clock
from midwatch.core.protocols import Inbox
from midwatch.core.work import Inbound

_LISTED = "listed"  # any chat without a cursor was joined after this
_LIST_STORED_EVERY_US = 600_000_000
_OVERLAP_US = 60_000_000  # a message can show in history later than a newer one
_OLDER_TOPS = 200  # looked through for threads with new replies
_OUR_THREADS = 100
_LIVELY_THREADS = 5  # read one by one, however far back they began
_BATCH = 100
_MOST_WAITS = 5


class Chats:
    """A chat's cursors are `read/CHAT`, `ours/CHAT` (threads that began with a mention of the
    bot) and `lively/CHAT` (threads in which it was last spoken to)."""

    def __init__(
        self, channel: str, api: Api, clock: Clock, *, groups: str, answered: Callable[[], None]
    ) -> None:
        self._channel = channel
        self._api = api
        self._clock = clock
        self._only_when_mentioned = groups == "mentioned"
        self._answered = answered
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._up_to_date: set[str] = set()

    def fall_behind(self) -> None:
        self._up_to_date.clear()

    async def call(self, method: str, **arguments: object) -> Json:
        """Waits out the rate limit: to begin again would only meet it at the same place."""
        for _ in range(_MOST_WAITS):
            try:
                found = await self._api.call(method, **arguments)
                break
            except SlackError as error:
                if error.kind != "limited":
                    raise
                await self._clock.sleep(error.wait_s)
        else:
            found = await self._api.call(method, **arguments)
        self._answered()
        return found

    async def take(self, chat: str, event: Json, inbox: Inbox) -> None:
        async with self._locks[chat]:
            try:
                await inbox.refresh()  # any node may have taken this chat's last event
                if chat not in self._up_to_date and names.CHAT.fullmatch(chat):
                    with suppress(SlackError):  # better out of order than withheld
                        await self._catch_up(chat, inbox)
                if not 0 < time_of(event) < inbox.began_ms * 1000:
                    await self._store(chat, [event], inbox)
            except BaseException:
                self._up_to_date.discard(chat)
                raise

    async def catch_up(self, chat: str, inbox: Inbox) -> list[Inbound]:
        """Gives the messages that the store did not have."""
        async with self._locks[chat]:
            self._up_to_date.discard(chat)
            try:
                return await self._catch_up(chat, inbox)
            except SlackError as error:
                if error.code not in GONE:
                    raise
                return []

    async def _catch_up(self, chat: str, inbox: Inbox) -> list[Inbound]:
        cursors, settled_us = inbox.cursors, self._clock.now_ms() * 1000 - _OVERLAP_US
        cursor = cursors.get(f"read/{chat}")
        after_us = int(cursor or cursors.get(_LISTED) or inbox.began_ms * 1000)
        tops, joined_us = await self._tops(chat, after_us)
        lively = cursors.get(f"lively/{chat}", "").split()
        after_us = max(after_us, joined_us)
        found = await history.with_replies(self.call, chat, tops, after_us, lively)
        if found and not (cursor or joined_us) and _LISTED in cursors:
            after_us = await self._guess_joining(chat, found) or after_us
            found = [each for each in found if time_of(each) > after_us]
        found += [each for each in tops if not time_of(each)]
        new = []
        for start in range(0, len(found), _BATCH):
            new += await self._store(chat, found[start : start + _BATCH], inbox)
        read_us = max(after_us, min(max(map(time_of, found), default=0), settled_us))
        if str(read_us) != cursor:
            await inbox.keep([], {f"read/{chat}": str(read_us)})
        self._up_to_date.add(chat)
        return new

    async def _tops(self, chat: str, after_us: int) -> tuple[list[Json], int]:
        """Also when the bot last joined the chat, if they show it."""
        me, joined_us = await self._api.me(), 0
        tops: list[Json] = []
        async for page in history.top_level(self.call, chat):
            tops += page
            joins = filter(messages.is_joining, page)
            joined_us = max([joined_us, *(time_of(each) for each in joins if me.wrote(each))])
            if sum(time_of(each) <= max(after_us, joined_us) for each in tops) >= _OLDER_TOPS:
                break
        return tops, joined_us

    async def _guess_joining(self, chat: str, found: list[Json]) -> int | None:
        """A workspace can hide who joins. The first sign of the bot then stands for its joining."""
        if names.is_direct(chat):
            return None
        about = (await self.call("conversations.info", channel=chat)).get("channel") or {}
        if about.get("is_mpim"):  # nobody joins one: it is made with all its members
            return None
        me = await self._api.me()
        signs = (each for each in found if me.wrote(each) or me.user in messages.mentions(each))
        return next((time_of(each) - 1 for each in signs), time_of(found[-1]))

    async def _store(self, chat: str, found: list[Json], inbox: Inbox) -> list[Inbound]:
        reader = messages.Reader(self._channel, await self._api.me(), self._only_when_mentioned)
        ours = inbox.cursors.get(f"ours/{chat}", "").split()
        lively = inbox.cursors.get(f"lively/{chat}", "").split()
        batch = []
        for message in found:
            if not (inbound := reader.read(chat, message, ours)):
                continue
            batch.append(inbound)
            if inbound.verdict:
                continue
            if thread := messages.thread_of(message):
                lively = _latest(lively, thread, _LIVELY_THREADS)
                if thread in ours:
                    ours = _latest(ours, thread, _OUR_THREADS)
            elif not (names.is_direct(chat) or messages.is_stop(inbound.text)):
                ours = _latest(ours, message["ts"], _OUR_THREADS)
        if not batch:
            return []
        threads = {f"ours/{chat}": " ".join(ours), f"lively/{chat}": " ".join(lively)}
        moves = {name: now for name, now in threads.items() if now != inbox.cursors.get(name, "")}
        stored = await inbox.keep(batch, moves)
        return [inbound for inbound, result in zip(batch, stored, strict=True) if not result.repeat]

    def known(self, inbox: Inbox) -> set[str]:
        return {name.partition("/")[2] for name in inbox.cursors if name != _LISTED}

    async def note_listing(self, began_ms: int, left: set[str], inbox: Inbox) -> None:
        """Every chat of a list begun at `began_ms` has been read. The bot is in none of `left`."""
        moves: dict[str, str | None] = {
            name: None for name in inbox.cursors if name.partition("/")[2] in left
        }
        listed_us = max(began_ms * 1000 - _OVERLAP_US, inbox.began_ms * 1000)
        if moves or listed_us - int(inbox.cursors.get(_LISTED, 0)) >= _LIST_STORED_EVERY_US:
            await inbox.keep([], moves | {_LISTED: str(listed_us)})
        self._up_to_date -= left


def _latest(threads: list[str], thread: str, most: int) -> list[str]:
    return [*(each for each in threads if each != thread), thread][-most:]
