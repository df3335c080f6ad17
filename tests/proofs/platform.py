"""Telegram in the simulation's process. Only the HTTP call is replaced: the channel is real."""

import asyncio
import itertools
import json

from midwatch.channels.telegram import api
from tests.proofs.record import gist

_ERRORS = {
    "send 502": (502, "Bad Gateway"),
    "rate limit": (429, "Too Many Requests"),
    "part rejected": (400, "Bad Request: no"),
    "chat blocked": (403, "Forbidden: bot was blocked by the user"),
}


class Platform:
    def __init__(self, world):
        self.pending = []  # (update, ask), until it is confirmed
        self._world = world
        self._record = world.record
        self._numbers = itertools.count(1)
        self._arrived = asyncio.Event()

    def write(self, chat, *, stop=False, file=False):
        ask = self._record.ask("stop" if stop else "chat", f"telegram:{chat}")
        message = {
            "message_id": next(self._numbers),
            "date": self._world.clock.now_ms() // 1000,
            "chat": {"id": chat, "type": "private"},
            "from": {"id": int(ask.name[1:]), "is_bot": False},
            "text": "/stop" if stop else ask.name,
        }
        self._queue(message | ({"document": {"file_id": "f"}} if file else {}), ask)
        return ask

    def _queue(self, message, ask):
        self.pending.append(({"update_id": next(self._numbers), "message": message}, ask))
        self._arrived.set()

    async def poll(self, life, params):
        offset = params.get("offset", 0)
        confirmed = [pair for pair in self.pending if pair[0]["update_id"] < offset]
        del self.pending[: len(confirmed)]
        for _, ask in confirmed:
            self._record.accept(ask)
        for update, ask in confirmed:
            if await life.at("confirm") == "redelivery":
                self._queue(update["message"], ask)
        if not self.pending:
            self._arrived = asyncio.Event()
            await self._world.clock.wait(self._arrived, params["timeout"])
        if fault := await life.at("poll"):
            raise api.ApiError(fault)
        return [update for update, _ in self.pending]

    async def send(self, life, chat, text):
        conversation, fault = f"telegram:{chat}", await life.at("before send", gist(text))
        if fault == "connection refused":
            raise api.ApiError(fault)
        if fault == "part rejected":
            self._record.refused.append((conversation, gist(text)))
        if fault == "chat blocked":
            self._record.blocked.add(conversation)
        if fault:
            return _answer(*_ERRORS[fault])
        receipt = next(self._numbers)
        self._record.show(conversation, text, receipt)
        await self._world.latency()
        if fault := await life.at("after send", gist(text)):
            raise api.ApiError(fault, may_have_arrived=True, unanswered=True)
        return {"message_id": receipt}


def _answer(code, description):
    body = {"ok": False, "error_code": code, "description": description}
    wait = {"parameters": {"retry_after": 2}} if code == 429 else {}
    return api._result(code, json.dumps(body | wait).encode(), {})


class Wire:
    """Takes the place of one gateway's BotApi."""

    def __init__(self, world):
        self._world, self._life = world, world.life

    async def open(self):
        """There is no session to open."""

    close = open

    async def call(self, method, params, upload=None):
        await self._world.latency()
        await self._life.at("call")
        if method == "getUpdates":
            return await self._world.platform.poll(self._life, params)
        if method in ("getMe", "sendChatAction"):
            return True
        text = params.get("text") or f"{params.get('caption', '')}{upload[1].name}"
        return await self._world.platform.send(self._life, params["chat_id"], text)

    async def download(self, file_id):
        await self._world.latency()
        if fault := await self._life.at("download"):
            raise api.ApiError(fault)
        return b"a file"
