"""A Bot API that keeps updates until they are confirmed, and enforces Telegram's limits."""

import asyncio
import itertools
import json
from dataclasses import dataclass

from aiohttp import web

from tests.support.server import FakeServer, drop

TOKEN = "4242:test-token-for-the-fake-bot-api"
BOT = {"id": 4242, "is_bot": True, "first_name": "Test", "username": "test_bot"}
SENDS = ("sendMessage", "sendPhoto", "sendDocument")


def units(text):
    return len(text.encode("utf-16-le")) // 2


def error(code, description, **parameters):
    body = {"ok": False, "error_code": code, "description": description}
    return web.json_response(body | ({"parameters": parameters} if parameters else {}), status=code)


@dataclass
class Call:
    method: str
    params: dict
    at: float

    @property
    def chat(self):
        return int(self.params["chat_id"])

    @property
    def text(self):
        return self.params.get("text") or self.params.get("caption") or ""


class FakeTelegram(FakeServer):
    """`fault(call)` may return a response, "lose" (do it, then cut the line) or "hang" (do it,
    then never answer). It may be async."""

    def __init__(self, clock):
        super().__init__()
        self.clock = clock
        self.fault = lambda call: None
        self.pending = []
        self.calls = []
        self.sent = []
        self.files = {}
        self.webhook = {"url": ""}
        self.update_ids = itertools.count(10)
        self._message_ids = itertools.count(1)
        self._arrived = asyncio.Event()

    def message(self, text=None, chat=1, sender=None, **fields):
        return {
            "message_id": next(self._message_ids),
            "date": self.clock.now_ms() // 1000,
            "chat": {"id": chat, "type": "private" if chat > 0 else "supergroup"},
            "from": {"id": sender or abs(chat), "is_bot": False, "first_name": "User"},
            **({"text": text} if text is not None else {}),
            **fields,
        }

    def push(self, text=None, **fields):
        return self.push_update(message=self.message(text, **fields))

    def push_update(self, **fields):
        self.pending.append({"update_id": next(self.update_ids), **fields})
        self._arrived.set()
        return self.pending[-1]

    def texts(self, chat=None):
        return [call.text for call in self.sent if chat in (None, call.chat)]

    def tries(self, *methods):
        return [call for call in self.calls if call.method in (methods or SENDS)]

    async def handle(self, request):
        if request.path.startswith(f"/file/bot{TOKEN}/"):
            call = Call("download", {"file_id": request.path.rpartition("/")[2]}, 0)
        elif request.path.startswith(f"/bot{TOKEN}/"):
            call = Call(request.path.rpartition("/")[2], await _params(request), 0)
        else:
            return error(401, "Unauthorized")
        call.at = self.clock.monotonic()
        self.calls.append(call)
        await self.notify()
        fault = self.fault(call)
        fault = await fault if asyncio.iscoroutine(fault) else fault
        if isinstance(fault, web.Response):
            return fault
        result = await self._perform(call)
        await self.notify()
        if fault == "lose":
            return drop(request)
        if fault == "hang":
            await asyncio.Event().wait()
        if isinstance(result, web.Response):
            return result
        return web.json_response({"ok": True, "result": result})

    async def _perform(self, call):
        params = call.params
        match call.method:
            case "getMe":
                return BOT
            case "getUpdates":
                return await self._updates(params)
            case "setWebhook":
                self.webhook = params
            case "deleteWebhook":
                self.webhook = {"url": ""}
                if params.get("drop_pending_updates"):
                    self.pending.clear()
            case "getWebhookInfo":
                return self.webhook
            case "getFile" if params["file_id"] in self.files:
                ids = {"file_id": params["file_id"], "file_unique_id": params["file_id"]}
                return {**ids, "file_path": f"files/{params['file_id']}"}
            case "getFile":
                return error(400, "Bad Request: file is too big")
            case "download":
                return web.Response(body=self.files[params["file_id"]])
            case method if method in SENDS:
                return self._send(call)
        return True

    async def _updates(self, params):
        if self.webhook["url"]:
            return error(409, "Conflict: can't use getUpdates method while webhook is active")
        offset = params.get("offset", 0)
        self.pending = [update for update in self.pending if update["update_id"] >= offset]
        await self.notify()
        if not self.pending:
            self._arrived = asyncio.Event()
            await self.clock.wait(self._arrived, params.get("timeout", 0))
        return [update for update in self.pending if update["update_id"] >= offset][:100]

    def _send(self, call):
        if call.method == "sendMessage" and not call.text.strip():
            return error(400, "Bad Request: message text is empty")
        if units(call.text) > 4096:
            return error(400, "Bad Request: message is too long")
        if any(
            e["offset"] + e["length"] > units(call.text) for e in call.params.get("entities", ())
        ):
            return error(400, "Bad Request: can't parse entities")
        self.sent.append(call)
        return {"message_id": next(self._message_ids), "chat": {"id": call.chat}}


async def _params(request):
    if request.content_type == "application/json":
        return json.loads(await request.read())
    return {
        name: (value.filename, value.file.read()) if isinstance(value, web.FileField) else value
        for name, value in (await request.post()).items()
    }
