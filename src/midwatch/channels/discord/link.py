"""One connection to Discord's gateway. It keeps up the heartbeat however slow the store is."""

import asyncio
import json
import random
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import aiohttp

from midwatch.channels.discord.api import NO_INTENT, Api
from midwatch.channels.hearing import Refused
from midwatch.channels.web import CALL_WITHIN_S
from midwatch.core.clock import Clock
from midwatch.core.errors import Unavailable, describe

_DISPATCH, _HEARTBEAT, _IDENTIFY, _RESUME = 0, 1, 2, 6
_RECONNECT, _INVALID, _HELLO, _ACK = 7, 9, 10, 11
_INTENTS = 1 << 0 | 1 << 9 | 1 << 12 | 1 << 15  # servers, their messages, direct ones, content
_KEEP_SESSION = 4000  # closing with 1000 would end it
_MOST_WAITING = 10_000
_FRAME_BYTES = 64 * 1024 * 1024
_SESSION_IS_OVER = (4003, 4007, 4009)
_MENDABLE = {4004: "Discord's gateway refuses the token. Check token", 4014: NO_INTENT}
_FATAL = {
    4010: "an invalid shard",
    4011: "the bot is in so many servers that it needs sharding, which Midwatch lacks",
    4012: "an invalid API version",
    4013: "invalid intents",
}


class Fatal(Refused):
    """No later connection would fare better."""


class Session(NamedTuple):
    id: str
    url: str
    seq: int  # of the last event that has been dealt with, not the last that arrived


class Event(NamedTuple):
    name: str
    data: Any = None
    seq: int | None = None


@asynccontextmanager
async def beside(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    """Run `work` for as long as the block lasts. The first error of either ends both."""
    try:
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(work)
            yield
            task.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


class Link:
    def __init__(self, api: Api, clock: Clock, session: Callable[[], Session | None]) -> None:
        self.is_over = False
        self.can_resume = True
        self._api = api
        self._clock = clock
        self._session = session
        self._waiting: list[Event] = []
        self._changed = asyncio.Event()
        self._error: Exception | None = None
        self._is_ready = False
        self._is_answered = True

    async def run(self, url: str) -> None:
        """How it ended is raised by `take`, once all that came before has been taken."""
        try:
            await self._converse(await self._connect(url))
        except Exception as error:  # noqa: BLE001 (raised again)
            self._error = error
        self.is_over = True
        self._changed.set()

    async def ready(self) -> bool:
        """False if the session that it was to resume has lapsed, which is no fault."""
        while not self._is_ready and not self.is_over:
            await self._changed.wait()
            self._changed.clear()
        if self._is_ready or (self._session() and not self.can_resume and not self._error):
            return self._is_ready
        raise self._error or Unavailable("Discord ended the session before it was ready")

    async def take(self, most: int) -> list[Event]:
        """None are left only when Discord has asked for a new connection or session."""
        while not self._waiting and not self.is_over:
            await self._changed.wait()
            self._changed.clear()
        taken, self._waiting = self._waiting[:most], self._waiting[most:]
        if not taken and self._error:
            raise self._error
        return taken

    async def _connect(self, url: str) -> aiohttp.ClientWebSocketResponse:
        try:
            if not self._api.is_own_url(url, "wss", ".discord.gg"):
                raise Unavailable(f"the token is not sent to {url[:80]}, which is not Discord's")
            async with asyncio.timeout(CALL_WITHIN_S):
                return await self._api.web.session.ws_connect(
                    url,
                    params={"v": "10", "encoding": "json"},
                    autoclose=False,
                    max_msg_size=_FRAME_BYTES,
                )
        except Exception:
            self.can_resume = False  # a session's own host may be gone for good
            raise

    async def _converse(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        try:
            hello = await self._next(socket)
            if hello["op"] != _HELLO:
                raise Unavailable("Discord's gateway did not say hello")
            await socket.send_json(self._greeting())
            async with beside(self._beat(socket, max(hello["d"]["heartbeat_interval"] / 1000, 1))):
                await self._listen(socket)
        finally:
            closing = asyncio.create_task(socket.close(code=_KEEP_SESSION))
            try:
                await asyncio.wait([closing], timeout=0.25)  # a dead peer never says goodbye
            finally:
                closing.cancel()

    def _greeting(self) -> dict[str, Any]:
        token = str(self._api.token)
        if session := self._session():
            resume = {"token": token, "session_id": session.id, "seq": session.seq}
            return {"op": _RESUME, "d": resume}
        about = {"os": sys.platform, "browser": "midwatch", "device": "midwatch"}
        return {"op": _IDENTIFY, "d": {"token": token, "intents": _INTENTS, "properties": about}}

    async def _beat(self, socket: aiohttp.ClientWebSocketResponse, every_s: float) -> None:
        await self._clock.sleep(every_s * random.random())
        while self._is_answered:
            self._is_answered = False
            await self._send_heartbeat(socket)
            await self._clock.sleep(every_s)
        raise Unavailable("Discord did not acknowledge a heartbeat")

    async def _send_heartbeat(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        session = self._session()
        await socket.send_json({"op": _HEARTBEAT, "d": session.seq if session else None})

    async def _listen(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        while (frame := await self._next(socket))["op"] != _RECONNECT:
            if frame["op"] == _DISPATCH:
                seq = frame["s"] if type(frame.get("s")) is int else None
                self._add(Event(str(frame.get("t")), frame.get("d"), seq))
            elif frame["op"] == _ACK:
                self._is_answered = True
                self._add(Event("ACK"))
            elif frame["op"] == _HEARTBEAT:
                await self._send_heartbeat(socket)
            elif frame["op"] == _INVALID:
                self.can_resume = frame.get("d") is True
                return

    def _add(self, event: Event) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            raise Unavailable("events came faster than they could be stored")
        self._is_ready |= event.name in ("READY", "RESUMED")
        self._waiting.append(event)
        self._changed.set()

    async def _next(self, socket: aiohttp.ClientWebSocketResponse) -> dict[str, Any]:
        received = await socket.receive()
        if received.type is aiohttp.WSMsgType.CLOSE:
            raise self._closed(received.data)
        if received.type is aiohttp.WSMsgType.ERROR:
            raise Unavailable(f"the connection to Discord broke: {describe(received.data)}")
        if received.type is not aiohttp.WSMsgType.TEXT:
            raise Unavailable("the connection to Discord broke")
        try:
            frame = json.loads(received.data)
        except (ValueError, RecursionError):
            frame = None
        if isinstance(frame, dict) and "op" in frame:
            return frame
        return {"op": _DISPATCH, "t": "MESSAGE_CREATE", "d": received.data}  # it may have been one

    def _closed(self, code: int) -> Unavailable:
        self.can_resume = code not in (*_SESSION_IS_OVER, *_MENDABLE, *_FATAL)
        if code in _FATAL:
            return Fatal(f"Discord closed with {code}: {_FATAL[code]}. Mend that, and restart")
        if code in _MENDABLE and not self._session():  # else the session may be an old token's
            return Refused(f"{_MENDABLE[code]} (close code {code})")
        return Unavailable(f"Discord closed the connection with code {code}")
