"""Slack's servers on loopback: tokens, the shapes of errors, and faults on demand."""

import html
import re

from aiohttp import web

from midwatch import Attachment
from midwatch.conformance import Platform
from tests.channels.slack.events import SECRET, Events
from tests.channels.slack.workspace import ANN, DM, EVE, OTHER_BOT, Refusal, Workspace, leaves
from tests.support.server import FakeServer, drop

TOKEN, APP_TOKEN, WITNESS_TOKEN = "xoxb-1-gateway", "xapp-1-socket", "xoxp-1-witness"
_SENDS = ("chat.postMessage", "files.completeUploadExternal")


class FakeSlack(FakeServer, Platform):
    chat = DM

    def __init__(self, clock, by_socket=True):
        super().__init__()
        self.clock, self.by_socket = clock, by_socket
        self.events = Events(clock)
        self.space = Workspace(clock, self.events, self.url)
        self.add = self.space.add
        self.calls = []
        self.faults = {}  # by method: a function of the arguments, giving a fault or an error

    async def __aexit__(self, *_):
        await self.events.close()
        await super().__aexit__()

    @property
    def hook_url(self):
        return self.events.hook_url

    @hook_url.setter
    def hook_url(self, url):
        self.events.hook_url = None if self.by_socket else url

    def once(self, method, *faults):
        waiting = iter(faults)
        self.faults[method] = lambda _: next(waiting, None)

    def _fault(self, method, arguments):
        if method in _SENDS and (fault := self.fault):
            self.fault = fault if fault in ("reject", "outage") else None
            return "restricted_action" if fault == "reject" else fault
        return self.faults.get(method, lambda _: None)(arguments)

    async def handle(self, request):
        _, area, name = request.path.split("/")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if area == "link":
            return await self.events.serve(request)
        if area == "upload":
            self.space.files[name]["data"] = await request.read()
            return web.Response(text="OK")
        if area == "files-pri":
            if token != TOKEN:
                raise web.HTTPFound("/signin/")
            return web.Response(body=self.space.files[name]["data"])
        arguments = dict(await request.post())
        self.calls.append(name)
        fault = self._fault(name, arguments)
        if isinstance(fault, web.Response):
            return fault
        if fault == "outage":
            return web.Response(status=503, text="<h1>Down</h1>", content_type="text/html")
        if fault == "limit":
            said, wait = {"ok": False, "error": "ratelimited"}, {"Retry-After": "3"}
            return web.json_response(said, status=429, headers=wait)
        said = self._answer(name, token, arguments, fault)
        return drop(request) if fault == "lose" else web.json_response(said)

    def _answer(self, method, token, arguments, fault):
        tokens = [APP_TOKEN] if method.startswith("apps.") else [TOKEN]
        tokens += [WITNESS_TOKEN] * method.startswith("conversations.")
        try:
            if token not in tokens:
                raise Refusal("invalid_auth")
            if fault not in (None, "lose"):
                raise Refusal(fault)
            return {"ok": True} | getattr(self.space, method.replace(".", "_"))(**arguments)
        except Refusal as error:
            needed = {"needed": "im:history"} if str(error) == "missing_scope" else {}
            return {"ok": False, "error": str(error)} | needed

    def table(self):
        way = f'app_token = "{APP_TOKEN}"' if self.by_socket else f'signing_secret = "{SECRET}"'
        keys = f'kind = "slack"\ntoken = "{TOKEN}"\napi_url = "{self.url}/api"\n{way}\n'
        return f'{keys}allow = ["{ANN}", "{OTHER_BOT}"]\n'

    def read_back(self):
        return f'token = "{WITNESS_TOKEN}"\napi_url = "{self.url}/api"'

    async def say(self, text, by="person", file=None):
        fields = {"user": {"person": ANN, "stranger": EVE}.get(by)}
        if by == "bot":
            fields |= {"subtype": "bot_message", "bot_id": OTHER_BOT}
        if file:
            fields |= {"subtype": "file_share", "files": [self.space.hold(file.name, file.data)]}
        self.add(DM, text, **fields)

    async def redeliver(self):
        for message in self.space.chats[DM]:
            self.space.announce(DM, message, first_try=1)

    async def replies(self, chat=DM):
        return [
            Attachment(files[0]["name"], self.space.files[files[0]["id"]]["data"])
            if (files := each.get("files"))
            else html.unescape(each["text"])
            for each in self.space.ours(chat)
        ]

    async def pings(self):
        ours = self.space.ours(DM)
        elements = [leaf["type"] for each in ours for leaf in leaves(each)]
        in_text = [found for each in ours for found in re.findall("<[!@][^>]*>", each["text"])]
        return in_text + [kind for kind in elements if kind not in ("text", "link")]

    async def cut_off(self, is_cut):
        self.events.is_on = not is_cut
        await (self.stop() if is_cut else self.start())
