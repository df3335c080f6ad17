"""An imitation of Discord on loopback, from its documents. test_fake.py holds it to discord.py."""

from aiohttp import web

from midwatch.conformance import Platform
from tests.channels.discord.fake_gateway import FakeGateway
from tests.channels.discord.fake_rest import FakeRest
from tests.channels.discord.world import (
    BOT,
    ECHO,
    GENERAL,
    PERSON,
    STRANGER,
    TOKENS,
    WITNESS,
    World,
)
from tests.support.server import FakeServer

_WHO = {"person": PERSON, "stranger": STRANGER, "bot": ECHO}


class FakeDiscord(FakeServer, World, Platform):
    chat = GENERAL

    def __init__(self, clock):
        FakeServer.__init__(self)
        World.__init__(self, clock)
        self.socket_url = f"ws://127.0.0.1:{self.port}"
        self.gateway = FakeGateway(self)
        self.rest = FakeRest(self, self.gateway)

    async def handle(self, request):
        if request.path == "/":
            return await self.gateway.serve(request)
        if request.path.startswith("/cdn/"):
            assert "Authorization" not in request.headers
            file = self.files.get(request.path.split("/")[2])
            return web.Response(body=file.data) if file else web.Response(status=404)
        return await self.rest.serve(request)

    def keys(self, who):
        return f'token = "{TOKENS[who]}"\napi_url = "{self.url}/api"\n'

    def table(self):
        return f'kind = "discord"\n{self.keys(BOT)}allow = [{PERSON}, {ECHO}]'

    def read_back(self):
        return self.keys(WITNESS)

    async def post(self, text, channel=GENERAL, who=PERSON, **more):
        message = self.write(channel, who, text, **more)
        await self.gateway.announce(message)
        return message

    async def ask(self, text, channel=GENERAL, who=PERSON, **more):
        return await self.post(f"<@{BOT}> {text}", channel, who, **more)

    async def say(self, text, by="person", file=None):
        await self.ask(text, self.chat, _WHO[by], file=file)

    async def redeliver(self):
        for message in self.messages[self.chat]:
            await self.gateway.announce(message)

    def written(self, channel=GENERAL, who=BOT):
        return [each for each in self.messages[channel] if each["author"]["id"] == who]

    def texts(self, channel=GENERAL, who=BOT):
        return [each["content"] for each in self.written(channel, who)]

    async def replies(self):
        return [
            self.files[files[0]["id"]] if (files := each["attachments"]) else each["content"]
            for each in self.written(self.chat)
        ]

    async def pings(self):
        kinds = ("mention_everyone", "mention_roles", "mentions")
        return [kind for each in self.written(self.chat) for kind in kinds if each[kind]]

    async def cut_off(self, is_cut):
        await (self.stop() if is_cut else self.start())
