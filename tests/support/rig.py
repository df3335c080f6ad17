"""A whole gateway in the test's own process, made from a config file."""

import asyncio

import aiohttp

from midwatch.agents.function import FunctionSettings
from midwatch.core.states import MESSAGE_STATES, MOVING
from midwatch.server import config
from midwatch.server.service import Service
from tests.support.telegram import TOKEN

OPERATOR, AGENT, READ = "operator-token-0123456", "agent-token-0123456789", "read-token-01234567890"
HEAD = f"""
listen = "127.0.0.1:0"
api_token = "{OPERATOR}"
agent_token = "{AGENT}"
read_token = "{READ}"
backup.enabled = false
"""


def telegram_table(telegram, more='allow = ["*"]'):
    return f'[channels.telegram]\ntoken = "{TOKEN}"\napi_url = "{telegram.url}"\n{more}\n'


class Rig:
    """Its agent is `self.reply`, unless the config has an [agent] table or only meters."""

    def __init__(self, folder, clock):
        self.folder = folder
        self.clock = clock
        self.file = folder / "gateway.toml"
        self.turns = []
        self.agents = {}
        self.reply = lambda turn: f"re: {turn.text}"
        self.service = self.task = None
        self.http = aiohttp.ClientSession()

    async def _agent(self, turn):
        self.turns.append(turn)
        reply = self.reply(turn)
        return await reply if asyncio.iscoroutine(reply) else reply

    async def start(self, toml=None):
        if toml is not None:
            self.file.write_text(HEAD + toml)
        own = any(table in self.file.read_text() for table in ("[agent]", "[models."))
        agent = None if own else FunctionSettings(function=self._agent)
        named = {name: FunctionSettings(function=each) for name, each in self.agents.items()}
        loaded = config.load(self.file, agent, named)
        self.service = Service(loaded, self.clock)
        self.task = await self.service.start()
        self.parts = self.service.parts
        self.store = self.parts.store
        return self

    async def stop(self):
        task, self.task = self.task, None
        self.service.stop()
        if hasattr(self.clock, "until"):
            await self.clock.until(task.done)
        await task

    async def crash(self):
        """As near as one process comes to kill -9: nothing more is written."""
        task, self.task = self.task, None
        task.cancel()
        await asyncio.wait([task])

    async def close(self):
        """Whatever the test did, the journal must still agree with the store."""
        await self.http.close()
        if self.task:
            if self.task.done():
                self.task.result()
            report = await self.store.read.verify()
            await self.crash()
            assert report.faults == []

    async def submit(self, text, conversation="c", **options):
        defaults = {"key": None, "attachments": (), "sender": "", "bot": False, "lane": "chat"}
        return (await self.parts.intake.submit(conversation, text, **defaults | options)).id

    async def get(self, message_id):
        return await self.store.read.message(message_id)

    async def all(self):
        return await self.store.read.page(MESSAGE_STATES, 0, 1_000)

    async def states(self):
        return [message.state for message in await self.all()]

    async def outcome(self, message_id, within_s=60):
        if not hasattr(self.clock, "until"):
            return await asyncio.wait_for(self.parts.wait(message_id), within_s)

        async def at_rest():
            return (await self.get(message_id)).state not in MOVING

        await self.clock.until(at_rest, within_s)
        return await self.get(message_id)

    async def ask(self, text, conversation="c", **options):
        return await self.outcome(await self.submit(text, conversation, **options))

    async def until_states(self, *states, within_s=60):
        async def reached():
            return await self.states() == list(states)

        try:
            await self.clock.until(reached, within_s)
        except AssertionError:
            assert await self.states() == list(states)
        return await self.all()

    async def problems(self):
        return [problem.code for problem in (await self.parts.health.status()).problems]

    async def events(self):
        return [entry.event for entry in (await self.store.read.journal("main", 0, 100_000))[1]]

    async def call(self, method, path, token=OPERATOR, headers=None, **options):
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        url = self.service.url + path
        async with self.http.request(method, url, headers=headers, **options) as response:
            is_json = response.content_type == "application/json"
            return response.status, await (response.json() if is_json else response.read())


def replies(message):
    return [part.text for part in message.replies]


def notices(message):
    return [part.text for part in message.notices]


async def for_ever(*_, **__):
    await asyncio.Event().wait()


def failing(*_):
    raise RuntimeError("the handler is broken")
