"""A room on a real Synapse, behind a proxy that injects faults."""

import asyncio
import re

import aiohttp
from aiohttp import web
from yarl import URL

from midwatch import Attachment
from midwatch.conformance import FastClock, Platform
from tests.channels.matrix.synapse import User
from tests.support.server import FakeServer, drop

SPEED = 12
_STAMP = re.compile(rb'(?<="origin_server_ts":)\d+')


def error(status, code, **more):
    return web.json_response({"errcode": code, "error": "injected"} | more, status=status)


class Proxy(FakeServer, Platform):
    """Synapse keeps real time, so its stamps and its long polls are put into the fast clock's."""

    def __init__(self, upstream):
        super().__init__()
        self.session = aiohttp.ClientSession(upstream)
        self.clock = FastClock(SPEED)
        self._began_ms = self.clock.now_ms()
        self.requests = []
        self.meddle = lambda request, body: None  # may answer in Synapse's place
        self.rewinds = False

    async def handle(self, request):
        body, fault = await request.read(), self.fault if "/send/" in request.path else None
        self.requests.append(request)
        await self.notify()
        if (answer := self.meddle(request, body)) is not None:
            return answer
        if fault in ("lose", "limit"):
            self.fault = None
        if fault == "limit":
            return error(429, "M_LIMIT_EXCEEDED", retry_after_ms=1000 * self.limit_s)
        if fault == "reject":
            return error(400, "M_BAD_JSON")
        if fault == "outage":
            return web.Response(status=502, text="Bad Gateway")
        answer = await self._forward(request, body)
        return drop(request) if fault == "lose" else answer

    async def _forward(self, request, body):
        query = dict(request.query)
        if "timeout" in query:
            query["timeout"] = int(query["timeout"]) // SPEED
        if self.rewinds and query.pop("since", None):
            self.rewinds = False
            await self.notify()
        url = URL(request.rel_url.raw_path, encoded=True).with_query(query)
        names = ("Authorization", "Content-Type")
        headers = {name: request.headers[name] for name in names if name in request.headers}
        async with self.session.request(request.method, url, data=body, headers=headers) as got:
            answer = _STAMP.sub(self._hasten, await got.read())
            return web.Response(status=got.status, body=answer, content_type=got.content_type)

    def _hasten(self, stamp):
        return b"%d" % (self._began_ms + (int(stamp[0]) - self._began_ms) * SPEED)

    async def cut_off(self, is_cut):
        await (self.stop() if is_cut else self.start())

    async def __aexit__(self, *_):
        await super().__aexit__()
        await self.session.close()


class Room(Proxy):
    """At first, only the person and the agent are in it."""

    async def furnish(self):
        self.agent, self.person, self.stranger, self.bot = (
            User(self.session, role) for role in ("agent", "ada", "eve", "bot")
        )
        await asyncio.gather(self.agent.register(), self.person.register())
        self.chat = await self.person.create(self.agent)
        await self.agent.do(self.chat, "join")
        self.keys = 'groups = "all"'

    def table(self):
        return (
            f'kind = "matrix"\napi_url = "{self.url}"\ntoken = "{self.agent.token}"\n'
            f'allow = ["{self.person.id}", "{self.bot.id}"]\nbots = ["{self.bot.id}"]\n{self.keys}'
        )

    def read_back(self):
        return f'api_url = "{self.url}"\ntoken = "{self.agent.token}"'

    async def admit(self, user):
        if not user.token:
            await user.register()
            await self.person.do(self.chat, "invite", user_id=user.id)
            await user.do(self.chat, "join")

    async def say(self, text, by="person", file=None):
        await self.admit(user := getattr(self, by))
        if not file:
            return await user.say(self.chat, text)
        answer = await user.raw("POST", "/_matrix/media/v3/upload", data=file.data)
        more = {"msgtype": "m.file", "url": re.search(r'mxc://[^"]+', answer.decode())[0]}
        return await user.say(self.chat, text or file.name, more | {"filename": file.name})

    async def redeliver(self):
        self.rewinds = True
        await self.cut_off(True)
        await self.cut_off(False)
        await self.wait_for(lambda: not self.rewinds)

    async def sent(self, room=None):
        """The contents of the agent's messages, as a client shows them."""
        shown = {}
        for event in await self.person.events(room or self.chat):
            content = event["content"]
            if (event["sender"], event["type"]) != (self.agent.id, "m.room.message") or not content:
                continue
            if "m.new_content" not in content:
                shown[event["event_id"]] = content
            elif (edited := content["m.relates_to"]["event_id"]) in shown:
                shown[edited] = content["m.new_content"]
        return list(shown.values())

    async def replies(self):
        return [
            await self._file(each) if "url" in each else each["body"] for each in await self.sent()
        ]

    async def _file(self, content):
        path = "/_matrix/client/v1/media/download/" + content["url"].removeprefix("mxc://")
        return Attachment(content["filename"], await self.person.raw("GET", path))

    async def pings(self):
        """As Synapse's push rules judge it, and as an older server's would."""
        found = await self.person.call("GET", "/notifications", only="highlight")
        old = [each["body"] for each in await self.sent() if "@room" in each["body"]]
        return old + [each["event"]["content"]["body"] for each in found["notifications"]]
