"""The long connection: each event is stored, and only then acknowledged."""

import asyncio
import json
from typing import Any
from urllib.parse import parse_qs, urlsplit

import aiohttp
from google.protobuf.message import DecodeError

from midwatch.channels.feishu import frames
from midwatch.channels.feishu.api import CHECK_KEYS, Api, ApiError, answer, needs_operator
from midwatch.channels.feishu.receiver import Receiver
from midwatch.channels.hearing import Hearing, Refused
from midwatch.channels.web import CALL_WITHIN_S
from midwatch.core import http, limits
from midwatch.core.clock import Clock
from midwatch.core.errors import Unavailable
from midwatch.core.protocols import Inbox
from midwatch.core.secrets import excerpt

_PING_AT_LEAST_EVERY_S = 60
_BUSY = (1, 1000040343)
_TOO_MANY_CONNECTIONS = "1000040350"
_EVENTS_AT_ONCE = 256

Socket = aiohttp.ClientWebSocketResponse


class Connection:
    def __init__(self, channel: str, api: Api, receiver: Receiver, clock: Clock) -> None:
        self.hearing = Hearing(channel, clock, quiet_s=2.5 * _PING_AT_LEAST_EVERY_S)
        self._api = api
        self._receiver = receiver
        self._clock = clock
        self._ping_s: float = _PING_AT_LEAST_EVERY_S

    async def run(self, inbox: Inbox) -> None:
        await self.hearing.keep(lambda: self._listen(inbox))

    async def _listen(self, inbox: Inbox) -> None:
        url = await self._endpoint()
        service = int(parse_qs(urlsplit(url).query)["service_id"][0])
        async with await self._connect(url) as socket, asyncio.TaskGroup() as tasks:
            self._receiver.reconnected()
            tasks.create_task(self._ping(socket, service))
            joiner, room = frames.Joiner(), asyncio.Semaphore(_EVENTS_AT_ONCE)
            async for message in socket:
                if message.type is not aiohttp.WSMsgType.BINARY:
                    continue
                try:
                    payload = joiner.whole(frame := frames.Frame.FromString(message.data))
                except (DecodeError, ValueError) as error:
                    await self._receiver.take_unreadable(message.data[:1_000], error, inbox)
                    continue
                kind = frames.headers(frame).get("type")
                if frame.method == frames.CONTROL and kind == "pong":
                    self.hearing.heard()
                    self._configure(_json(frame.payload))
                elif frame.method == frames.DATA and kind == "event" and payload is not None:
                    await room.acquire()
                    task = tasks.create_task(self._take(socket, frame, payload, inbox))
                    task.add_done_callback(lambda _: room.release())
            raise Unavailable(f"Feishu closed the connection (code {socket.close_code})")

    async def _take(self, socket: Socket, frame: Any, payload: bytes, inbox: Inbox) -> None:
        """A failure ends the connection with this unacknowledged, and the next one catches up."""
        began = self._clock.monotonic()
        await self._receiver.take(_json(payload), inbox)
        self.hearing.heard()
        took_ms = round(1000 * (self._clock.monotonic() - began))
        await socket.send_bytes(frames.answer(frame, 200, took_ms))

    async def _ping(self, socket: Socket, service: int) -> None:
        while True:
            await socket.send_bytes(frames.ping(service))
            await self._clock.sleep(self._ping_s)

    def _configure(self, config: object) -> None:
        if isinstance(config, dict) and (every_s := http.seconds(config.get("PingInterval"))):
            self._ping_s = max(1, min(every_s, _PING_AT_LEAST_EVERY_S))

    async def _endpoint(self) -> str:
        api = self._api
        try:
            await api.bot()
        except ApiError as error:
            raise Refused(str(error)) if needs_operator(error) else error from None
        keys = {"AppID": api.app_id, "AppSecret": api.app_secret}
        response = await api.web.call("POST", "/callback/ws/endpoint", json=keys)
        try:
            found = answer(response)["data"]
        except ApiError as error:
            if response.status != 200 or error.code in _BUSY or error.kind == "limited":
                raise
            raise Refused(f"no long connection: {error}. {CHECK_KEYS}") from None
        self._configure(found.get("ClientConfig"))
        return str(found["URL"])

    async def _connect(self, url: str) -> Socket:
        """The URL holds a ticket, so no error that quotes it is passed on."""
        try:
            async with asyncio.timeout(CALL_WITHIN_S):
                return await self._api.web.session.ws_connect(
                    url,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                    max_msg_size=limits.REQUEST_BYTES,
                )
        except aiohttp.WSServerHandshakeError as error:
            said: Any = error.headers or {}
            why = excerpt(said.get("handshake-msg", f"HTTP {error.status}"))
            if said.get("handshake-autherrcode") == _TOO_MANY_CONNECTIONS:
                raise Refused(f"the app has too many long connections: {why}") from None
            kind = Refused if said.get("handshake-status") == "403" else Unavailable
            raise kind(f"Feishu refused the long connection: {why}") from None
        except http.FAILURES as error:
            host, why = urlsplit(url).hostname, type(error).__name__
            raise Unavailable(f"no long connection to {host}: {why}") from None


def _json(payload: bytes) -> object:
    """The text itself, if it is not JSON."""
    text = payload.decode(errors="replace")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
