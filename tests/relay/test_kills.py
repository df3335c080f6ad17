"""A real relay gets kill -9 again and again, between a busy Telegram and a simple bot."""

import asyncio
import random
from collections import Counter

import aiohttp
import pytest

from midwatch.core.rules import Notices
from tests.relay.support import config
from tests.support.telegram import TOKEN

CHATS, EACH, KILLS = range(1, 7), 25, 6


class Bot:
    """It tries each call until it is answered, and remembers nothing but its offset."""

    def __init__(self, gateway, http):
        self.gateway, self.http = gateway, http
        self.got, self.cut_off, self.back = [], set(), asyncio.Event()
        self.lines = {chat: asyncio.Queue() for chat in CHATS}

    async def call(self, method, **params):
        while True:
            url = self.gateway.url
            try:
                async with self.http.post(f"{url}/bot{TOKEN}/{method}", json=params) as response:
                    return (await response.json())["result"]
            except aiohttp.ClientError:
                self.cut_off.add(params.get("text"))
                await self.back.wait()

    async def poll(self):
        offset = 0
        while True:
            for update in await self.call("getUpdates", offset=offset, timeout=5, limit=3):
                self.got.append(update["message"]["text"])
                self.lines[update["message"]["chat"]["id"]].put_nowait(self.got[-1])
                offset = update["update_id"] + 1

    async def answer(self, chat):
        for _ in range(EACH):
            await self.call("sendMessage", chat_id=chat, text=await self.lines[chat].get())


@pytest.mark.slow
async def test_killing_the_relay_loses_nothing(gateway, real_telegram):
    telegram, dice = real_telegram, random.Random(1)
    asked = {chat: [f"{chat}.{number}" for number in range(EACH)] for chat in CHATS}
    unsent = [(chat, asked[chat][number]) for number in range(EACH) for chat in CHATS]
    await gateway.configure(config(telegram)).start()
    async with aiohttp.ClientSession() as http, asyncio.TaskGroup() as tasks:
        bot = Bot(gateway, http)
        polling = tasks.create_task(bot.poll())
        answering = [tasks.create_task(bot.answer(chat)) for chat in CHATS]
        for kill in range(KILLS):
            for chat, text in unsent[kill * EACH : (kill + 1) * EACH]:
                telegram.push(text, chat=chat)
            calls = len(telegram.calls) + dice.randint(2, 20)
            await telegram.wait_for(lambda: len(telegram.calls) >= calls)  # noqa: B023
            bot.back.clear()
            await gateway.end()
            await gateway.start()
            bot.back.set()
        await asyncio.gather(*answering)
        await telegram.wait_for(lambda: all(_first_lines(telegram, c) == asked[c] for c in CHATS))
        polling.cancel()
    assert Counter(bot.got) == Counter(text for _, text in unsent)
    unmarked = Counter(text for text in telegram.texts() if Notices().repeat not in text)
    # Only a kill between our commit and our reply leaves the bot's own retry unrecognised.
    assert {text for text, count in unmarked.items() if count > 1} <= bot.cut_off
    assert (await gateway.cli("journal", "verify")).code == 0


def _first_lines(telegram, chat):
    return list(dict.fromkeys(text.partition("\n")[0] for text in telegram.shows(chat)))
