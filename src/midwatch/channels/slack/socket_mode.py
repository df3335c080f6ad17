"""One Socket Mode connection.

The SDK's client reconnects by itself, on its own timers, and each new connection needs a catch-up.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import aiohttp

from midwatch.channels.hearing import Refused
from midwatch.channels.slack.api import Api, Json
from midwatch.channels.web import CALL_WITHIN_S
from midwatch.core.clock import Clock
from midwatch.core.errors import Unavailable

Take = Callable[[object], Awaitable[None]]

_PING_EVERY_S = 15
_MOST_IN_HAND = 256
_CLOSE_WITHIN_S = 1


class Socket:
    def __init__(self, line: aiohttp.ClientWebSocketResponse[bool]) -> None:
        self._line = line
        self._room = asyncio.Semaphore(_MOST_IN_HAND)

    async def serve(self, take: Take, heard: Callable[[], None], clock: Clock) -> None:
        """Returns when Slack asks for a new connection, as it does every few hours."""
        async with asyncio.TaskGroup() as tasks:
            pinging = tasks.create_task(self._ping(clock))
            while (envelope := await self._next(heard)).get("type") != "disconnect":
                if envelope.get("type") == "events_api":
                    # A task each: a chat that must first catch up delays no other's events.
                    await self._room.acquire()
                    tasks.create_task(self._acknowledge(envelope, take))
            if envelope.get("reason") == "link_disabled":
                raise Refused("Socket Mode was turned off in the app's settings")
            pinging.cancel()

    async def _next(self, heard: Callable[[], None]) -> Json:
        frame = await self._line.receive()
        if frame.type is aiohttp.WSMsgType.PING:
            await self._line.pong(frame.data)
        elif frame.type not in (aiohttp.WSMsgType.PONG, aiohttp.WSMsgType.TEXT):
            raise Unavailable("Slack's socket was closed")
        heard()
        if frame.type is not aiohttp.WSMsgType.TEXT:
            return {}
        with suppress(ValueError, RecursionError):
            if isinstance(envelope := json.loads(frame.data), dict):
                return envelope
        return {"type": "events_api", "payload": frame.data}

    async def _acknowledge(self, envelope: Json, take: Take) -> None:
        try:
            await take(envelope.get("payload"))
        except Unavailable:
            return  # unacknowledged, it comes again, and it is in history too
        finally:
            self._room.release()
        if "envelope_id" in envelope:
            await self._line.send_json({"envelope_id": envelope["envelope_id"]})

    async def _ping(self, clock: Clock) -> None:
        while True:
            await clock.sleep(_PING_EVERY_S)
            await self._line.ping()


@asynccontextmanager
async def connect(app: Api) -> AsyncIterator[Socket]:
    url = str((await app.call("apps.connections.open")).get("url"))
    closing = aiohttp.ClientWSTimeout(ws_close=_CLOSE_WITHIN_S)
    try:
        async with asyncio.timeout(CALL_WITHIN_S):
            line = await app.web.session.ws_connect(url, autoping=False, timeout=closing)
    except aiohttp.ClientResponseError as error:  # its text has the URL, which holds a ticket
        raise Unavailable(f"Slack's socket answered HTTP {error.status}") from None
    async with line:
        yield Socket(line)
