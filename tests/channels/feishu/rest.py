"""Feishu's REST API, with its limits and its shapes of error."""

import json
import re

from aiohttp import web

from tests.support.server import FakeServer, drop

APP, SECRET, BOT, BOT_NAME = "cli_agent", "app-secret-1", "ou_agent", "Owl"
DIRECT, GROUP = "oc_direct", "oc_group"
IM = "/open-apis/im/v1"


def ok(**data):
    return web.json_response({"code": 0, "msg": "success", "data": data})


def error(code, msg="", status=400, headers=None):
    return web.json_response({"code": code, "msg": msg}, status=status, headers=headers)


class Rest(FakeServer):
    fault = None
    limit_s = 3

    def __init__(self, clock):
        super().__init__()
        self.clock = clock
        self.items, self.files, self.tokens, self.uuids = {}, {}, {}, {}
        self.chats = {DIRECT, GROUP}
        self.calls = []
        self.broken = {}  # a pattern of "METHOD path?query", and what gives its answer
        self.secret = SECRET

    def add(self, chat, sender, kind, content, *, parent=None, in_thread=False, mentions=()):
        item = {
            "message_id": f"om_{len(self.items)}",
            "chat_id": chat,
            "create_time": str(self.clock.now_ms()),
            "msg_type": kind,
            "deleted": False,
            "sender": sender,
            "body": {"content": content if isinstance(content, str) else json.dumps(content)},
            "mentions": [
                {"key": f"@_user_{n}", "id": who, "id_type": "open_id", "name": who[3:]}
                for n, who in enumerate(mentions, 1)
            ],
        }
        if parent:
            above = self.items[parent]
            item |= {"parent_id": parent, "root_id": above.get("root_id", parent)}
            if in_thread or "thread_id" in above:
                item["thread_id"] = above.setdefault("thread_id", f"omt_{parent[3:]}")
                item["parent_id"] = item["root_id"]
        self.items[item["message_id"]] = item
        return item

    def recall(self, message_id):
        self.items[message_id] |= {"deleted": True, "body": {"content": "This was recalled"}}

    def ours(self):
        return [i for i in self.items.values() if i["sender"]["id"] == APP and not i["deleted"]]

    async def handle(self, request):
        self.calls.append(call := f"{request.method} {request.path_qs}")
        for pattern, answer in self.broken.items():
            if re.search(pattern, call):
                return answer()
        if request.path == "/open-apis/auth/v3/tenant_access_token/internal":
            if await request.json() != {"app_id": APP, "app_secret": self.secret}:
                return error(10014, "app secret invalid", 200)
            self.tokens[token := f"t-token-{len(self.calls)}"] = self.clock.now_ms() + 7_200_000
            return web.json_response({"code": 0, "tenant_access_token": token, "expire": 7200})
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.tokens.get(token, 0) <= self.clock.now_ms():
            return error(99991663, "Invalid access token for authorization.")
        return await self._route(request)

    async def _route(self, request):
        match request.method, *request.path.removeprefix(IM).split("/")[1:]:
            case "GET", "open-apis", "bot", "v3", "info":
                return web.json_response({"code": 0, "bot": {"open_id": BOT, "app_name": BOT_NAME}})
            case "GET", "chats":
                groups = sorted(each for each in self.chats if not each.startswith(DIRECT))
                return _page([{"chat_id": each} for each in groups], request.query, 100)
            case "GET", "messages":
                return self._history(request.query)
            case "GET", "messages", message_id:
                return ok(items=[_as_read(self.items[message_id], request.query)])
            case "GET", "messages", _, "resources", key:
                if key not in self.files or key.startswith("img") != (
                    request.query["type"] == "image"
                ):
                    return error(234003, "File not in msg.")
                return web.Response(body=self.files[key][1])
            case "POST", "files" | "images" as kinds:
                form, kind = await request.post(), kinds[:-1]
                data = form[kind].file.read()
                if kind == "image" and not data.startswith(b"\x89PNG"):
                    return error(234011, "Can't recognize image format.")
                self.files[key := f"{kind}_{len(self.files)}"] = (form.get("file_name"), data)
                return ok(**{f"{kind}_key": key})
            case "POST", "messages":
                assert request.query["receive_id_type"] == "chat_id"
                return await self._send(request, None)
            case "POST", "messages", parent, "reply":
                return await self._send(request, parent)
            case "PATCH" | "DELETE", "messages", message_id:
                if (item := self.items[message_id])["deleted"]:
                    return error(230011, "The message was withdrawn.")
                if request.method == "DELETE":
                    self.recall(message_id)
                else:
                    assert json.loads(item["body"]["content"])["config"]["update_multi"]
                    item["body"] = {"content": (await request.json())["content"]}
                return ok()
        return web.Response(status=404, text="404 page not found")

    def _history(self, query):
        where, items = query["container_id"], list(self.items.values())
        if query["container_id_type"] == "thread":
            found = [i for i in items if i.get("thread_id") == where]
        elif where not in self.chats:
            return error(230002, "Bot/User can NOT be out of the chat.")
        else:
            found = [i for i in items if i["chat_id"] == where]
            found = [i for i in found if not ("thread_id" in i and "root_id" in i)]
        if query.get("sort_type") == "ByCreateTimeDesc":
            found.reverse()
        return _page([_as_read(each, query) for each in found], query, 50)

    async def _send(self, request, parent):
        body, fault = await request.json(), self.fault
        self.fault = fault if fault in ("reject", "outage") else None
        if fault == "limit":
            reset = {"x-ogw-ratelimit-reset": str(self.limit_s)}
            return error(230020, "This operation triggers the frequency limit.", headers=reset)
        if fault == "reject":
            return error(230028, "The messages do NOT pass the audit.")
        if fault == "outage":
            return web.Response(status=503, text="<html>Service Unavailable</html>")
        chat = self.items[parent]["chat_id"] if parent else body["receive_id"]
        if chat not in self.chats:
            return error(230002, "Bot/User can NOT be out of the chat.")
        if parent and self.items[parent]["deleted"]:
            return error(230011, "The message was withdrawn.")
        if refusal := _refusal(body, request.content_length):
            return refusal
        until_ms, item = self.uuids.get(body.get("uuid"), (0, None))
        if until_ms <= self.clock.now_ms():
            sender = {"id": APP, "id_type": "app_id", "sender_type": "app"}
            where = {"parent": parent, "in_thread": body.get("reply_in_thread")}
            item = self.add(chat, sender, body["msg_type"], body["content"], **where)
            if "uuid" in body:
                self.uuids[body["uuid"]] = (self.clock.now_ms() + 3_600_000, item)
        return drop(request) if fault == "lose" else ok(**item)


def _refusal(body, size):
    if len(body.get("uuid", "")) > 50:
        return error(99992402, "field validation failed")
    if size > (150_000 if body["msg_type"] == "text" else 30_000):
        return error(230025, "The length of the message content reaches its limit.")
    if body["msg_type"] == "interactive":
        (element,) = json.loads(body["content"])["body"]["elements"]
        assert re.fullmatch(r"[a-zA-Z]\w{0,19}", element["element_id"])
        if len(re.findall(r"^\|[-| ]+\|$", element["content"], re.M)) > 5:
            why = "ext=ErrCode: 11310; ErrMsg: card table number over limit; ErrorValue: table;"
            return error(230099, f"Failed to create card content, {why}")
    return None


def _as_read(item, query):
    if item["msg_type"] == "interactive" and "card_msg_content_type" not in query:
        return item | {"body": {"content": '{"elements": [[{"text": "Please upgrade"}]]}'}}
    return item


def _page(items, query, most):
    if (size := int(query.get("page_size", 20))) > most:
        return error(99992402, "field validation failed")
    end = (start := int(query.get("page_token", 0))) + size
    more = {"page_token": str(end)} if end < len(items) else {}
    return ok(items=items[start:end], has_more=bool(more), **more)
