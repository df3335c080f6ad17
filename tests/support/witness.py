"""A whole witness in the test's own process, and a service that takes its pages."""

import asyncio
from typing import NamedTuple

import aiohttp
from aiohttp import web

from midwatch.server.witness.service import Service
from tests.support.rig import OPERATOR, READ
from tests.support.server import FakeServer, drop

HEAD = f'listen = "127.0.0.1:0"\napi_token = "{OPERATOR}"\nread_token = "{READ}"\n'


class Paged(NamedTuple):
    path: str
    title: str
    body: str
    at: float
    json: object

    @property
    def link(self):
        return self.json["alerts"][0]["generatorURL"]


class FakePager(FakeServer):
    """Takes Alertmanager's webhook and Apprise's JSON. A path in `down` is answered with 503."""

    def __init__(self, clock):
        super().__init__()
        self.clock, self.got, self.down, self.refused = clock, [], set(), 0
        self.lose = 0  # so many answers are cut off

    def route(self, path="me"):
        return f"alertmanager+{self.url}/{path}"

    def recipient(self, name="me", more=""):
        return f'[[recipients]]\nname = "{name}"\nurl = "{self.route(name)}"\n{more}\n'

    def pages(self, path=None):
        return [p for p in self.got if p.title != "Test page" and path in (None, p.path)]

    def titles(self, path=None):
        return [page.title for page in self.pages(path)]

    async def handle(self, request):
        if (path := request.path[1:]) in self.down:
            self.refused += 1
            return web.Response(status=503, text="try later")
        body = await request.json() if request.can_read_body else {}
        words = body.get("commonAnnotations", body) if isinstance(body, dict) else {}
        title = words.get("summary", words.get("title", ""))
        text = words.get("description", words.get("message", ""))
        self.got.append(Paged(path, title, text, self.clock.monotonic(), body))
        await self.notify()
        self.lose -= 1
        return drop(request) if self.lose >= 0 else web.Response(status=202)


class WitnessRig:
    def __init__(self, folder, clock):
        self.folder, self.clock, self.file = folder, clock, folder / "witness.toml"
        self.task = None

    def write(self, toml):
        self.file.write_text(HEAD + toml)

    async def start(self, toml=None):
        if toml is not None:
            self.write(toml)
        self.service, ready = Service(self.file, self.clock), asyncio.Event()
        self.task = asyncio.create_task(self.service.live(ready.set))
        self.task.add_done_callback(lambda _: ready.set())
        await ready.wait()
        if self.task.done():
            task, self.task = self.task, None
            task.result()
        self.witness = self.service.witness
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
        self.witness._keeper._records.save = lambda changes: None
        task.cancel()
        await asyncio.wait([task])

    async def close(self):
        if self.task:
            if self.task.done():
                self.task.result()
            await self.crash()

    async def call(self, method, path, token=OPERATOR, headers=None, **options):
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        url = path if "://" in path else self.service.url + path
        async with aiohttp.request(method, url, headers=headers, **options) as response:
            is_json = response.content_type == "application/json" and method != "HEAD"
            return response.status, await (response.json() if is_json else response.text())

    async def status(self):
        return (await self.call("GET", "/v1/status", READ))[1]

    async def verdicts(self):
        return {check["name"]: check["verdict"] for check in (await self.status())["checks"]}
