"""The Bot API for one bot: which calls the relay answers, which it stores, and which pass."""

import asyncio
import hmac
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from aiohttp import web

from midwatch.channels.base import address
from midwatch.channels.telegram.api import ApiError
from midwatch.channels.telegram.channel import Telegram, TelegramSettings
from midwatch.core import http
from midwatch.core.clock import Clock
from midwatch.core.errors import CommitUnknown, StoreRefused, describe
from midwatch.core.logs import log
from midwatch.relay import reading, wire
from midwatch.relay.call import Call
from midwatch.relay.inbox import Inbox
from midwatch.relay.sending import Sending
from midwatch.relay.settings import RelaySettings
from midwatch.store.store import Store

_ANSWER_WITHIN_S = 4
_NO_WEBHOOK = "Bad Request: Midwatch's relay serves getUpdates only. Set the agent to poll."


class RelayedBot:
    def __init__(
        self, name: str, bot: TelegramSettings, settings: RelaySettings, store: Store, clock: Clock
    ) -> None:
        self.name = name
        self.telegram = Telegram(name, bot, clock, partial(reading.read, listed=bot.allow))
        self.telegram.receiver.kinds = None  # until the agent says which it wants
        self.inbox = Inbox(name, settings, store, clock)
        self.sending = Sending(name, self.telegram, settings, store, clock)
        self._token = bot.token.encode()
        self._store = store
        self._own: Mapping[str, Callable[[Call], Awaitable[web.Response]]] = {
            "getupdates": self._get_updates,
            "getme": self._get_me,
            "sendchataction": partial(self._or_else, result=True),
            "deletewebhook": self._delete_webhook,
            "setwebhook": self._set_webhook,
            "getwebhookinfo": self._get_webhook_info,
        }

    def has_token(self, token: str) -> bool:
        return hmac.compare_digest(token.encode(errors="replace"), self._token)

    async def call(self, request: web.Request) -> web.Response:
        if not re.fullmatch(r"\w{1,64}", method := request.match_info["method"], re.ASCII):
            return wire.refusal(404, "Not Found")
        call = await wire.read_call(request, method)
        if call.shows_work and call.chat_id:
            self.inbox.saw_work()
            with suppress(StoreRefused, CommitUnknown):  # the store itself reports these
                await self._store.relay.note_activity(address(self.name, call.chat_id).chat)
        return await self._own.get(call.name, self.sending.handle)(call)

    async def _get_updates(self, call: Call) -> web.Response:
        if isinstance(kinds := call.nested("allowed_updates"), list):
            self.telegram.receiver.kinds = [str(kind) for kind in kinds[:100]]
        return await self.inbox.poll(call)

    async def _get_me(self, call: Call) -> web.Response:
        self.inbox.saw_get_me()
        me = self.telegram.receiver.me
        return await (self._or_else(call, me) if me else self.sending.handle(call))

    async def _or_else(self, call: Call, result: object) -> web.Response:
        """For a call whose failure would keep an agent from the send that comes after it."""
        with suppress(ApiError, TimeoutError):  # an outage is reported by the channel and its sends
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                response = await self.sending.pass_on(call)
            if response.status < 500 and response.status != 429:
                return wire.unchanged(response)
        return wire.ok(result)

    async def _delete_webhook(self, call: Call) -> web.Response:
        """It never reaches Telegram, and so neither does `drop_pending_updates`."""
        self.inbox.saw_delete_webhook()
        return wire.ok(True)

    async def _set_webhook(self, call: Call) -> web.Response:
        if not call.params.get("url"):
            return await self._delete_webhook(call)
        log(logging.ERROR, "relay.webhook_refused", channel=self.name, detail=_NO_WEBHOOK)
        return wire.refusal(400, _NO_WEBHOOK)

    async def _get_webhook_info(self, call: Call) -> web.Response:
        """None wait while a poll is open: Hermes would take that for a broken poll."""
        waiting = 0 if self.inbox.polled_s == 0 else self.inbox.outlook.queued
        return wire.ok(
            {"url": "", "has_custom_certificate": False, "pending_update_count": waiting}
        )

    async def download(self, request: web.Request) -> web.StreamResponse:
        path = request.match_info["path"]
        if {".", ".."} & set(path.split("/")):
            return wire.refusal(404, "Not Found")
        stream = web.StreamResponse(headers={"X-Content-Type-Options": "nosniff"})
        try:
            async with self.telegram.api.file(path) as upstream:
                stream.set_status(upstream.status)
                stream.content_type = "application/octet-stream"
                if "Content-Encoding" not in upstream.headers:
                    stream.content_length = upstream.content_length
                await stream.prepare(request)
                async for chunk in upstream.content.iter_any():
                    await stream.write(chunk)
        except http.FAILURES as error:
            if not stream.prepared:
                raise ApiError(describe(error)) from None
            if request.transport:  # or half a file would pass for a whole one
                request.transport.abort()
        return stream
