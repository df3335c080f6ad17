"""Stores what Feishu pushes, and reads each chat's history for what it did not."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from midwatch.channels.feishu import chats, reading
from midwatch.channels.feishu.api import Api, ApiError, is_lasting, needs_operator
from midwatch.channels.feishu.chats import Chat
from midwatch.channels.feishu.history import SCOPES, History
from midwatch.channels.feishu.messages import ODD, Said, from_event
from midwatch.channels.hearing import Hearing, Refused
from midwatch.channels.web import CallFailed
from midwatch.core.clock import Clock
from midwatch.core.errors import Unavailable
from midwatch.core.logs import log
from midwatch.core.protocols import Inbox
from midwatch.core.work import Inbound, Problem

_EVENT = "im.message.receive_v1"
_LISTED = "groups-listed"
_HOUR_MS, _DAY_MS = 3_600_000, 86_400_000
_OVERLAP_MS = 300_000  # for Feishu's clock, and for a message that shows in history late
_FIRST_LOOK_MS = 3 * _DAY_MS  # under the shortest retention, so that a repeat is known as one
_LOOK_BACK = 200  # earlier messages on which a thread may have begun
_POLL_S, _POLL_WHEN_DEAF_S, _FIRST_POLL_S = 300, 60, 5
_PUSH_WITHIN_S = 60
_BATCH = 100
_MOST_REMEMBERED = 10_000


class _Look(NamedTuple):
    """The last reading of a chat."""

    gap: int  # how many breaks in the pushes had come before its last thorough reading
    thorough_ms: int
    at_ms: int


class Receiver:
    """A thorough reading, after each break and hourly, looks for threads and moves the cursor.
    A quick one, between those, covers only the main line of chats that are in use."""

    def __init__(self, channel: str, api: Api, clock: Clock, answers_all: bool) -> None:
        self._channel = channel
        self._api = api
        self._clock = clock
        self._history = History(api, clock, waits=3)
        self._reader = reading.Reader(channel, self._history, answers_all)
        self._hearing = Hearing(channel, clock, quiet_s=3 * _POLL_S)
        self._wake = asyncio.Event()
        self._gap, self._pushed_since_ms = 0, clock.now_ms()
        self._looks: dict[str, _Look] = {}
        self._stored: set[str] = set()  # only spares work: the store knows repeats by itself
        self._missed_at: float | None = None
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    def reconnected(self) -> None:
        self._gap, self._pushed_since_ms = self._gap + 1, self._clock.now_ms()
        self._missed_at = None
        self._wake.set()

    def problems(self) -> list[Problem]:
        found = self._hearing.problems()
        if self._missed_at and self._clock.monotonic() - self._missed_at > _PUSH_WITHIN_S:
            detail = (
                f"{self._channel}: Feishu did not push a message, which was found only in history. "
                f"Check that the app subscribes to {_EVENT} in the way that `events` says, and "
                "that no other program takes its events"
            )
            found.append(Problem("channel-down", detail))
        return found

    async def take(self, event: Any, inbox: Inbox) -> None:
        """Once it returns, the event may be acknowledged."""
        body = event.get("event", event) if isinstance(event, dict) else event
        try:
            if event.get("uuid") or event["header"]["event_type"] != _EVENT:  # uuid: the old form
                return
            said, direct = from_event(body), body["message"].get("chat_type") == "p2p"
        except ODD as error:
            await self.take_unreadable(body, error, inbox)
            return
        async with self._lock("pushes", said.chat):
            try:
                await inbox.refresh()  # any node may have taken this chat's last push
                await self._meet(said.chat, inbox, direct=direct)
                if self._is_behind(said.chat):
                    await self._catch_up_before(said, inbox)
                await self._store(said.chat, [said], inbox, inbox.began_ms)
                if not chats.get(inbox.cursors, said.chat):
                    raise Unavailable(f"another node forgot {said.chat} meanwhile")
            except BaseException:
                self._looks.pop(said.chat, None)  # so that the next one does not overtake it
                raise
        self._missed_at = None  # only now: a poll may have stored this one a moment ago

    async def take_unreadable(self, what: object, error: Exception, inbox: Inbox) -> None:
        await inbox.keep([self._reader.unreadable(what, error)])

    async def _catch_up_before(self, pushed: Said, inbox: Inbox) -> None:
        try:
            await self._catch_up(pushed.chat, inbox, pushed)
        except CallFailed:  # better out of order than unanswered; the poll retries and reports it
            self._looks[pushed.chat] = _Look(self._gap, 0, 0)
            self._wake.set()

    async def run(self, inbox: Inbox) -> None:
        await self._clock.wait(self._wake, _FIRST_POLL_S)  # a connection is about to ask for one
        await self._hearing.keep(lambda: self._poll(inbox))

    async def _poll(self, inbox: Inbox) -> None:
        while True:
            try:
                await self._api.bot()
                await self._catch_up_all(inbox)
            except ApiError as error:
                if not needs_operator(error):
                    raise
                scopes = f". Catching up needs the scopes {SCOPES}" * bool(error.code)
                raise Refused(f"{error}{scopes}") from None
            self._hearing.heard()
            await self._clock.wait(self._wake, _POLL_WHEN_DEAF_S if self._missed_at else _POLL_S)

    async def _catch_up_all(self, inbox: Inbox) -> None:
        """One chat that cannot be read holds up no other."""
        failure: CallFailed | None = None
        await inbox.refresh()  # other nodes take pushes too
        try:
            await self._list_groups(inbox)
        except CallFailed as error:
            if not is_lasting(error):
                raise
            failure = error
        for chat_id, chat in chats.every(inbox.cursors).items():
            is_in_use = self._clock.now_ms() - chat.active_ms < _DAY_MS
            try:
                if is_in_use or self._is_due(chat_id):
                    await self._catch_up(chat_id, inbox)
            except CallFailed as error:
                if error.kind == "unreachable":
                    await self._forget([chat_id], inbox)
                elif error.kind == "limited":
                    raise
                elif not failure:
                    error.args, failure = (f"the history of {chat_id}: {error}",), error
        await self._forget(chats.surplus(chats.every(inbox.cursors)), inbox)
        if failure:
            raise failure

    async def _list_groups(self, inbox: Inbox) -> None:
        began_ms = self._clock.now_ms()
        for chat_id in await self._history.groups():
            await self._meet(chat_id, inbox, direct=False)
        if began_ms - int(inbox.cursors.get(_LISTED, 0)) > _HOUR_MS:
            await inbox.keep([], {_LISTED: str(began_ms)})

    async def _meet(self, chat_id: str, inbox: Inbox, *, direct: bool) -> None:
        async with self._lock("cursor", chat_id):
            if chats.get(inbox.cursors, chat_id):
                return
            now_ms, listed = self._clock.now_ms(), None if direct else inbox.cursors.get(_LISTED)
            since_ms = int(listed) - _OVERLAP_MS if listed else now_ms - _FIRST_LOOK_MS
            # A group that is met as the channel begins has had the bot in it all along.
            is_new = not direct and (bool(listed) or now_ms - inbox.began_ms > _OVERLAP_MS)
            chat = Chat(direct, max(since_ms, inbox.began_ms), now_ms, is_new)
            await inbox.keep([], chats.cursor(chat_id, chat))

    async def _forget(self, chat_ids: Sequence[str], inbox: Inbox) -> None:
        for chat_id in chat_ids:
            async with self._lock("pushes", chat_id), self._lock("cursor", chat_id):
                await inbox.keep([], chats.cursor(chat_id, None))
                self._looks.pop(chat_id, None)

    def _is_behind(self, chat_id: str) -> bool:
        return chat_id not in self._looks or self._looks[chat_id].gap != self._gap

    def _is_due(self, chat_id: str) -> bool:
        if self._is_behind(chat_id):
            return True
        return not 0 <= self._clock.now_ms() - self._looks[chat_id].thorough_ms < _HOUR_MS

    async def _catch_up(self, chat_id: str, inbox: Inbox, pushed: Said | None = None) -> None:
        if not (chat := chats.get(inbox.cursors, chat_id)):
            return
        gap, now_ms, bot = self._gap, self._clock.now_ms(), await self._api.bot()
        if self._is_due(chat_id):
            look, read_ms = _Look(gap, now_ms, now_ms), now_ms - _OVERLAP_MS
            found = await self._history.since(chat_id, chat.read_ms, _LOOK_BACK, chat.threads)
        else:
            last = self._looks[chat_id]
            look, read_ms = last._replace(at_ms=now_ms), 0
            found = await self._history.since(chat_id, max(last.at_ms - _OVERLAP_MS, chat.read_ms))
        history, joined_ms = found.oldest_first(), 0
        if chat.is_new:
            proofs = (reading.joined_ms(history, bot), pushed and pushed.at_ms, chat.active_ms)
            joined_ms = min(each for each in proofs if each)
        for item, error in found.odd:
            await self.take_unreadable(item, error, inbox)
        stored = await self._store(chat_id, history, inbox, joined_ms, read_ms)
        self._looks[chat_id] = look
        if not pushed:
            self._note_missed(stored)

    def _note_missed(self, stored: Sequence[Inbound]) -> None:
        """Bots' messages are pushed only with a further scope."""
        due = (each for each in stored if each.origin == "person" and not each.verdict)
        if count := sum((each.sent_at_ms or 0) > self._pushed_since_ms for each in due):
            log(logging.INFO, "channel.unpushed", channel=self._channel, messages=count)
            self._missed_at = self._missed_at or self._clock.monotonic()

    async def _store(
        self, chat_id: str, history: Sequence[Said], inbox: Inbox, joined_ms: int, read_ms: int = 0
    ) -> list[Inbound]:
        """Gives those that were not stored before. The cursor moves with the last of them."""
        bot = await self._api.bot()
        theirs = [said for said in history if not said.is_notice and said.sender not in bot.ids]
        async with self._lock("cursor", chat_id):
            if not (chat := chats.get(inbox.cursors, chat_id)):
                return []
            theirs = [said for said in theirs if said.id not in self._stored]
            before, fresh = chats.cursor(chat_id, chat), []
            batch = [await self._reader.read(said, chat, bot, joined_ms) for said in theirs]
            if theirs and theirs[-1].at_ms - chat.active_ms > _HOUR_MS:
                chat.active_ms = theirs[-1].at_ms
            if read_ms and (history or chat.is_new or read_ms - chat.read_ms > _DAY_MS):
                chat.read_ms, chat.is_new = max(chat.read_ms, read_ms), False
            moves = after if (after := chats.cursor(chat_id, chat)) != before else {}
            for start in range(0, max(len(batch), bool(moves)), _BATCH):
                some, is_last = batch[start : start + _BATCH], start + _BATCH >= len(batch)
                results = await inbox.keep(some, moves if is_last else {})
                fresh += [each for each, got in zip(some, results, strict=True) if not got.repeat]
            self._remember(theirs)
            return fresh

    def _remember(self, stored: Sequence[Said]) -> None:
        if len(self._stored) > _MOST_REMEMBERED:
            self._stored.clear()
        self._stored.update(said.id for said in stored)

    def _lock(self, purpose: str, chat_id: str) -> asyncio.Lock:
        return self._locks.setdefault((purpose, chat_id), asyncio.Lock())
