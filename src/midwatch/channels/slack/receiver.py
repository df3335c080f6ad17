"""Takes Slack's events, and reads every chat's history for those that never came."""

import asyncio
from contextlib import suppress

from midwatch.channels.hearing import Hearing, Refused
from midwatch.channels.slack import messages, socket_mode
from midwatch.channels.slack.api import Api, SlackError, pages
from midwatch.channels.slack.chats import Chats
from midwatch.channels.slack.gaps import Gaps
from midwatch.channels.slack.history import time_of
from midwatch.core.clock import Clock
from midwatch.core.errors import Unavailable
from midwatch.core.protocols import Inbox
from midwatch.core.work import Problem

_QUIET_S = 180
_ROUND_EVERY_S = 60
_AGAIN_S = 5  # after a chat could not be read or stored
# Slack allows about 50 reads of history a minute. Some are left for events and unknown sends.
_AT_ONCE, _THEN_EVERY_S = 20, 2
_EVERY_KIND = "public_channel,private_channel,mpim,im"


class Receiver:
    def __init__(self, channel: str, api: Api, app: Api | None, groups: str, clock: Clock) -> None:
        """`app` opens the socket. Without it, Slack calls us."""
        self._channel = channel
        self._api = api
        self._app = app
        self._clock = clock
        self._hearing = Hearing(channel, clock, _QUIET_S)
        self._gaps = Gaps(channel, clock)
        self._chats = Chats(channel, api, clock, groups=groups, answered=self._answered)
        self._is_listed = False
        self._is_due = asyncio.Event()

    def problems(self) -> list[Problem]:
        return self._hearing.problems() or self._gaps.problems()

    async def run(self, inbox: Inbox) -> None:
        self._gaps = Gaps(self._channel, self._clock)  # another node may have mended the last run's
        await self._hearing.keep(lambda: self._listen(inbox))

    async def take(self, payload: object, inbox: Inbox) -> None:
        """Once this returns, the event may be acknowledged. That it is a retry changes nothing:
        it may be the only copy, and the store knows a repeat by its key."""
        if isinstance(payload, dict) and payload.get("type") == "app_rate_limited":
            return
        event = payload.get("event") if isinstance(payload, dict) else None
        if not isinstance(event, dict):
            await inbox.keep([messages.unreadable(self._channel, payload, "it holds no event")])
        elif event.get("type") in ("message", "app_mention"):
            chat = str(event.get("channel"))
            self._gaps.event_came(chat, time_of(event) // 1000)
            try:
                if messages.is_written(event):
                    await self._chats.take(chat, event, inbox)
            except Unavailable:
                self._is_due.set()
                raise

    async def _listen(self, inbox: Inbox) -> None:
        self._is_listed = False
        self._chats.fall_behind()
        try:
            await self._api.me()
            await (self._by_socket(self._app, inbox) if self._app else self._keep_reading(inbox))
        except* SlackError as errors:
            error = errors.exceptions[0]
            if isinstance(error, SlackError) and error.blames_token:
                raise Refused(str(error)) from None
            raise error from None

    async def _by_socket(self, app: Api, inbox: Inbox) -> None:
        async with socket_mode.connect(app) as socket, asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(self._keep_reading(inbox))
            await socket.serve(lambda event: self.take(event, inbox), self._heard, self._clock)
            reading.cancel()

    def _heard(self) -> None:
        if self._is_listed:
            self._hearing.heard()

    def _answered(self) -> None:
        if not self._app:  # the Web API says nothing of a socket
            self._heard()

    async def _keep_reading(self, inbox: Inbox) -> None:
        self._gaps.listening()
        pause_s = _AGAIN_S
        while True:
            if await self._read_all(inbox):
                await self._clock.sleep(pause_s := _AGAIN_S)
                await self._clock.wait(self._is_due, _ROUND_EVERY_S - _AGAIN_S)
            else:
                await self._clock.sleep(pause_s)
                pause_s = min(2 * pause_s, _ROUND_EVERY_S)

    async def _read_all(self, inbox: Inbox) -> bool:
        """One chat's failure holds up no other."""
        if not self._app:
            await inbox.refresh()  # other nodes take events too
        began_ms, known = self._clock.now_ms(), self._chats.known(inbox)
        wanted = {"types": _EVERY_KIND, "exclude_archived": True, "limit": 200}
        listing = pages(self._chats.call, "users.conversations", "channels", **wanted)
        chats = [str(each.get("id")) async for page in listing for each in page]
        self._is_listed = True
        self._answered()
        failures = {}
        for number, chat in enumerate(chats):
            if number >= _AT_ONCE:
                await self._clock.sleep(_THEN_EVERY_S)
            try:
                self._gaps.found(chat, await self._chats.catch_up(chat, inbox))
            except Unavailable as error:
                if isinstance(error, SlackError) and error.blames_token:
                    raise
                failures[chat] = error
        self._gaps.round_ended(failures)
        if not failures:
            with suppress(Unavailable):  # the next round does it
                await self._chats.note_listing(began_ms, known - set(chats), inbox)
        return not failures
