"""`kill -9` of a real `midwatch gateway` under load, seen from its callers, model and platform."""

import asyncio
import random
import re
import time
from collections import Counter
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web

from midwatch.core.clock import Clock
from tests.proofs.oracle import judge
from tests.proofs.record import NOTICES, REPEAT_MARK, Record, labels, long_text
from tests.support.process import GatewayProcess
from tests.support.rig import telegram_table
from tests.support.server import FakeServer
from tests.support.telegram import SENDS, FakeTelegram

_CALLERS = 4
_CHATS = 60
_MOST_STEPS = 80  # requests, turns and sends in one life
_DURING_START = 0.1


class _Load:
    """What is under way outside the gateway. Kills are timed by it, so none finds it idle."""

    def __init__(self, seed):
        began = time.monotonic()
        self.record = Record(lambda: time.monotonic() - began)
        self.random = random.Random(seed)
        self.under_way = Counter()
        self.steps = asyncio.Queue()

    @contextmanager
    def step(self, kind):
        self.steps.put_nowait(kind)
        self.under_way[kind] += 1
        try:
            yield
        finally:
            self.under_way[kind] -= 1

    async def linger(self, most_s):
        await asyncio.sleep(self.random.uniform(0, most_s))


class _Model(FakeServer):
    def __init__(self, load):
        super().__init__()
        self._load = load

    async def handle(self, request):
        if request.method == "GET":
            return web.json_response({"data": []})
        load, question = self._load, (await request.json())["messages"][-1]["content"]
        turn = load.record.begin(re.findall(r"m\d+", question)[-1])
        try:
            with load.step("turn"):
                await load.linger(0.02)
            long = turn.conversation.startswith("telegram") and load.random.random() < 0.3
            turn.reply = labels(turn.name, turn.number, 3 if long else 1)
        finally:
            load.record.end(turn)
        message = {"role": "assistant", "content": long_text(turn.reply)}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})


class _Platform(FakeTelegram):
    def __init__(self, load):
        super().__init__(Clock())
        self._load = load
        self._unconfirmed = {}

    def write(self, chat):
        ask = self._load.record.ask("chat", f"telegram:{chat}")
        self._unconfirmed[self.push(ask.name, chat=chat)["update_id"]] = ask

    async def _perform(self, call):
        if call.method == "getUpdates":
            for update in [u for u in self._unconfirmed if u < call.params.get("offset", 0)]:
                self._load.record.accept(self._unconfirmed.pop(update))
        if call.method not in SENDS:
            return await super()._perform(call)
        with self._load.step("send"):
            await self._load.linger(0.01)
            sent = await super()._perform(call)
            self._load.record.show(f"telegram:{call.chat}", call.text, sent["message_id"])
            await self._load.linger(0.01)
        return sent


class _Round:
    def __init__(self, load, platform, gateway):
        self.load, self.platform, self.gateway = load, platform, gateway
        self.record, self.random = load.record, load.random
        self.up = asyncio.Event()  # a dead gateway's port may be anyone's, so nobody calls it
        self.loading = True
        self.start_s = 0

    async def caller(self):
        while self.loading:
            await self.up.wait()
            chat, choice = self.random.randint(1, _CHATS), self.random.random()
            if choice < 0.2:
                self.platform.write(chat)
            elif choice < 0.25:
                ask = self.record.ask("post", f"telegram:{chat}")
                await self.request(ask, "/v1/sends", long_text(labels(ask.name, 0, 2)))
            else:
                ask = self.record.ask("call", f"caller-{chat}")
                await self.request(ask, "/v1/messages", ask.name)
            await self.load.linger(0.02)

    async def request(self, ask, path, text):
        body, key = {"conversation": ask.conversation, "text": text}, {"Idempotency-Key": ask.name}
        while not ask.accepted:
            await self.up.wait()
            with suppress(aiohttp.ClientError), self.load.step("request"):
                status, answer = await self.gateway.call("POST", path, json=body, headers=key)
                assert status == 202, answer
                self.record.accept(ask, answer["id"])

    async def start(self):
        began = time.monotonic()
        await self.gateway.start()
        self.start_s = time.monotonic() - began
        self.load.steps = asyncio.Queue()
        self.up.set()

    async def kill(self, fault):
        self.up.clear()
        self.record.strike(fault)
        self.record.ends += 1
        self.record.struck.update(f"with a {kind} under way" for kind in +self.load.under_way)
        if (code := await self.gateway.end()) != -9:
            self.record.exits.append(f"it exited with {code}: {self.gateway.lines[-3:]}")

    async def live_and_die(self):
        if self.start_s and self.random.random() < _DURING_START:
            starting = asyncio.create_task(self.gateway.start())
            await asyncio.wait([starting], timeout=self.start_s * self.random.uniform(0.7, 1))
            starting.result() if starting.done() else starting.cancel()
            await self.kill("kill -9 while starting")
        await self.start()
        async with asyncio.timeout(60):
            for _ in range(self.random.randint(_CALLERS, _MOST_STEPS)):
                await self.load.steps.get()
        await self.load.linger(0.01)
        await self.kill("kill -9 under load")

    async def listing(self, query=""):
        found = []
        while True:
            after = found[-1]["seq"] if found else 0
            _, page = await self.gateway.call("GET", f"/v1/messages?after={after}{query}")
            if not page:
                return found
            found += page

    async def come_to_rest(self):
        """What is still open when patience ends is for the oracle to report."""
        with suppress(TimeoutError):
            async with asyncio.timeout(300):
                while (
                    self.platform.pending
                    or await self.listing("&state=open")
                    or (await self.gateway.call("GET", "/v1/status"))[1]["overview"]["sending"]
                ):
                    await asyncio.sleep(0.2)

    async def run(self, kills):
        async with asyncio.TaskGroup() as callers:
            for _ in range(_CALLERS):
                callers.create_task(self.caller())
            for _ in range(kills):
                await self.live_and_die()
            self.loading = False
            await self.start()
        await self.come_to_rest()
        messages = await self.listing()
        verified = await self.gateway.cli("journal", "verify")
        faults = [verified.out + verified.err] if verified.code else []
        return self.record, messages, judge(self.record, messages, faults)


async def kill_repeatedly(folder, kills, seed):
    """Returns the record, the messages, and the oracle's breaches."""
    load = _Load(seed)
    notices = "".join(f'{k} = "{v}"\n' for k, v in (NOTICES | {"repeat": REPEAT_MARK}).items())
    async with _Platform(load) as platform, _Model(load) as model:
        gateway = GatewayProcess(folder).configure(
            f'[agent]\nkind = "openai"\nurl = "{model.url}/v1"\nmodel = "m"\n'
            f"[turns]\nhistory_chars = 200\n[notices]\n{notices}{telegram_table(platform)}"
        )
        try:
            return await _Round(load, platform, gateway).run(kills)
        finally:
            await gateway.end()
