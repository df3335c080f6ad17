"""How Slack delivers an event: by socket or by a signed call, with three retries."""

import asyncio
import hmac
import json
from contextlib import suppress
from itertools import count

import aiohttp
from aiohttp import web

SECRET = "8f742231b10e8888abcd99yyyzzz85a5"


def signed(body, at_s, secret=SECRET):
    digest = hmac.new(secret.encode(), f"v0:{at_s}:{body}".encode(), "sha256").hexdigest()
    return {"X-Slack-Request-Timestamp": str(at_s), "X-Slack-Signature": f"v0={digest}"}


class Events:
    def __init__(self, clock):
        self.clock = clock
        self.hook_url = None  # None: Socket Mode
        self.is_on = True
        self.socket = None
        self.connections = 0
        self.acknowledged = []
        self._numbers = count()
        self._awaited = {}
        self._tasks = []
        self._one_call = asyncio.Lock()

    def emit(self, event, first_try=0):
        if self.is_on:
            payload = {"type": "event_callback", "event": event}
            payload["event_id"] = f"Ev{next(self._numbers)}"
            self._tasks.append(asyncio.create_task(self._deliver(payload, first_try)))

    async def _deliver(self, payload, first_try):
        for attempt in range(first_try, 4):
            if await (self._call if self.hook_url else self._push)(payload, attempt):
                self.acknowledged.append(payload["event"])
                return
            await self.clock.sleep((0, 60, 300, 0)[attempt])

    async def _call(self, payload, attempt):
        async with self._one_call:
            body = json.dumps(payload)
            headers = signed(body, self.clock.now_ms() // 1000)
            headers |= {"X-Slack-Retry-Num": str(attempt)} if attempt else {}
            with suppress(aiohttp.ClientError):
                async with aiohttp.request(
                    "POST", self.hook_url, headers=headers, data=body
                ) as got:
                    return got.ok
        return False

    async def _push(self, payload, attempt):
        if self.socket is None:
            return False
        name = f"envelope-{next(self._numbers)}"
        envelope = {"type": "events_api", "envelope_id": name, "retry_attempt": attempt}
        self._awaited[name] = asyncio.Event()
        with suppress(ConnectionError):
            await self.socket.send_json(envelope | {"payload": payload})
            await self.clock.wait(self._awaited[name], 3)
        return self._awaited.pop(name, None) is None

    async def serve(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.socket, self.connections = socket, self.connections + 1
        try:
            await socket.send_json({"type": "hello", "num_connections": 1})
            async for frame in socket:
                if awaited := self._awaited.pop(frame.json()["envelope_id"], None):
                    awaited.set()
        finally:
            if self.socket is socket:
                self.socket = None
        return socket

    async def close(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
