"""The relay as a whole: its bots, its share of the outbox, and how it stops."""

import asyncio
import logging
from collections.abc import Mapping

from aiohttp import web

from midwatch.channels.telegram.api import ApiError
from midwatch.channels.telegram.channel import TelegramSettings
from midwatch.core.clock import Clock
from midwatch.core.errors import MidwatchError, Unavailable, describe
from midwatch.core.logs import log
from midwatch.core.protocols import Sender
from midwatch.core.work import RELAYED, Problem, Send, SendResult
from midwatch.outbox.replies import Replies
from midwatch.relay import wire
from midwatch.relay.bot import RelayedBot
from midwatch.relay.settings import RelaySettings
from midwatch.store.store import Store

_CONFIRM_WITHIN_S = 3
_LOOK_AGAIN_S = 0.25
_WORDS = {400: "Bad Request", 413: "Request Entity Too Large", 503: "Service Unavailable"}


class Relay(Replies):
    def __init__(
        self,
        settings: RelaySettings,
        bots: Mapping[str, TelegramSettings],
        store: Store,
        clock: Clock,
    ) -> None:
        super().__init__(store)
        self.bots = [RelayedBot(name, bot, settings, store, clock) for name, bot in bots.items()]
        self._lines = {bot.name + RELAYED: bot.sending for bot in self.bots}
        self._clock = clock

    def senders(self) -> dict[str, Sender]:
        return {name: sending.sender for name, sending in self._lines.items()}

    async def settle(self, send: Send, result: SendResult) -> None:
        line = self._lines.get(send.address.channel)
        await (line.settle if line else super().settle)(send, result)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """For a route with `token`, and either `method` or a file's `path`."""
        bot = next((bot for bot in self.bots if bot.has_token(request.match_info["token"])), None)
        if bot is None:
            return wire.refusal(401, "Unauthorized")
        try:
            return await (bot.call if "method" in request.match_info else bot.download)(request)
        except ApiError as error:
            return wire.refusal(502, f"Bad Gateway: {error}")
        except MidwatchError as error:
            words = _WORDS.get(error.http_status, "Internal Server Error")
            return wire.refusal(error.http_status, f"{words}: {error}")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for bot in self.bots:
                tasks.create_task(bot.inbox.tend())
                tasks.create_task(bot.sending.record_late())

    def problems(self) -> list[Problem]:
        return [problem for bot in self.bots for problem in bot.inbox.problems()]

    def polls(self) -> dict[str, float | None]:
        return {bot.name: bot.inbox.polled_s for bot in self.bots}

    async def drain(self) -> None:
        """Once nothing more is taken from Telegram: leave no update both there and here, and
        let the agent fetch and answer what we hold."""
        await asyncio.gather(*(_confirm(bot, self._store) for bot in self.bots))
        while any([await bot.inbox.is_busy() for bot in self.bots]):
            await self._clock.sleep(_LOOK_AGAIN_S)

    def close(self) -> None:
        for bot in self.bots:
            bot.sending.closed = True
            bot.inbox.close()
            if count := bot.inbox.outlook.queued:
                detail = "they are kept, and are handed over when the gateway is started again"
                log(logging.WARNING, "relay.updates_left", updates=count, detail=detail)


async def _confirm(bot: RelayedBot, store: Store) -> None:
    try:
        async with asyncio.timeout(_CONFIRM_WITHIN_S):
            await bot.telegram.receiver.confirm(store.accept)
    except (Unavailable, TimeoutError) as error:  # it offers them again, and we know them then
        log(logging.WARNING, "relay.unconfirmed", channel=bot.name, error=describe(error))
