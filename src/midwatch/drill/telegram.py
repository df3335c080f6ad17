"""A Bot API that behaves as Telegram's does: an update is kept until a later poll confirms it."""

import itertools
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from aiohttp import web

from midwatch.drill.history import Ask, History, Said
from midwatch.drill.server import Fake

TOKEN = "7000000001:DRILL-not-a-real-token-0123456789abc"
BOT = {"id": 7_000_000_001, "is_bot": True, "first_name": "Drill", "username": "drill_bot"}
_WRITES = ("sendmessage", "editmessagetext", "sendphoto", "senddocument")
_HARMLESS = ("set", "delete", "answer", "pin", "unpin", "sendchataction", "sendmessagedraft")
_LONGEST_TEXT = 4_096
_LONGEST_POLL_S = 50

Update = dict[str, Any]
# Stands between the target and a write to a chat. It is given the means to let that take effect.
Fault = Callable[[web.Request, int, Callable[[], web.Response]], Awaitable[web.Response]]


def refusal(code: int, description: str, **more: object) -> web.Response:
    body = {"ok": False, "error_code": code, "description": description}
    return web.json_response(body | ({"parameters": more} if more else {}), status=code)


def _ok(result: object) -> web.Response:
    return web.json_response({"ok": True, "result": result})


class Telegram(Fake):
    def __init__(self, history: History, first_update_id: int) -> None:
        super().__init__()
        self.fault: Fault | None = None
        self.on_confirm: Callable[[], None] | None = None
        self.on_call: Callable[[str, dict[str, Any]], None] | None = None
        self.files: dict[str, bytes] = {}  # by their ids, which are also their paths
        self.polls = 0
        self.wants_webhook = False
        self._history = history
        self._updates: dict[str, Update] = {}  # by token
        self._pending: list[str] = []
        self._replays: list[Update] = []
        self._update_ids, self._message_ids = itertools.count(first_update_id), itertools.count(1)
        self._poller: object = None

    def deliver(self, ask: Ask, text: str, **more: object) -> None:
        sender = {"id": abs(ask.chat), "is_bot": False, "first_name": f"User {abs(ask.chat)}"}
        message = self._message(next(self._message_ids), ask.chat, text) | {"from": sender} | more
        if "photo" in message:
            message["caption"] = message.pop("text")
        self._updates[ask.token] = {"update_id": next(self._update_ids), "message": message}
        self._pending.append(ask.token)

    def replay(self, ask: Ask) -> None:
        """Offer its update once more, as if the confirmation had been lost."""
        self._replays.append(self._updates[ask.token])
        self._history.note("telegram", "offers the same update again", ask.chat, bad=True)

    @property
    def replaying(self) -> bool:
        return bool(self._replays)

    async def offers(self, asks: Sequence[Ask]) -> bool:
        """Whether a target that polled now would be given all of these."""
        return all(ask.token in self._pending for ask in asks)

    def _message(self, message_id: int, chat: int, text: str) -> dict[str, Any]:
        kind = {"type": "private", "first_name": "User"} if chat > 0 else {"type": "supergroup"}
        where = {"id": chat, **kind, **({"title": "Drill"} if chat < 0 else {})}
        return {"message_id": message_id, "date": int(time.time()), "chat": where, "text": text}

    async def handle(self, request: web.Request) -> web.StreamResponse:
        root, _, method = request.path.lower().rpartition("/")
        if root == f"/file/bot{TOKEN.lower()}" and method in self.files:
            return web.Response(body=self.files[method])
        if root != f"/bot{TOKEN.lower()}":
            if root.startswith("/bot"):
                self._refuse("a call whose token is not {telegram_token}")
                return refusal(401, "Unauthorized")
            self._refuse("a call that is not to {telegram_url}/bot{telegram_token}/METHOD")
            return refusal(404, "Not Found")
        try:
            params = await parameters(request)
            if self.on_call:
                self.on_call(method, params)
            if method == "getupdates":
                return await self._poll(params)
            if method in _WRITES:
                return await self._write(request, method, params)
            return self._other(method, params)
        except (KeyError, TypeError, ValueError) as error:
            self._refuse(f"{method}: {error!r}")
            return refusal(400, f"Bad Request: {error}")

    def _refuse(self, what: str) -> None:
        self.refused = what
        self._history.note("telegram", f"refused {what}", bad=True)

    async def _poll(self, params: dict[str, Any]) -> web.Response:
        self.polls += 1
        self._poller = me = object()
        if (offset := int(params.get("offset") or 0)) < 0:
            self._confirm(self._pending[:offset], "discarded")
        else:
            self._confirm([t for t in self._pending if self._updates[t]["update_id"] < offset])
        self._history.changed()
        await self._history.until(
            lambda: self._pending or self._replays or self._poller is not me,
            min(float(params.get("timeout") or 0), _LONGEST_POLL_S),
        )
        if self._poller is not me:
            return refusal(409, "Conflict: terminated by other getUpdates request")
        tokens = self._pending[: min(max(int(params.get("limit") or 100), 1), 100)]
        for ask in map(self._history.asks.__getitem__, tokens):
            ask.served_s = self._history.now_s() if ask.served_s is None else ask.served_s
        replays, self._replays = self._replays, []
        return _ok([*replays, *(self._updates[token] for token in tokens)])

    def _confirm(self, tokens: list[str], how: str = "confirmed") -> None:
        for ask in map(self._history.asks.__getitem__, tokens):
            self._pending.remove(ask.token)
            ask.confirmed_s = self._history.now_s()
            self._history.note("telegram", f"the update is {how}", ask.chat, bad=how != "confirmed")
        if tokens and self.on_confirm:
            self.on_confirm()

    async def _write(self, request: web.Request, method: str, params: Any) -> web.Response:
        chat, text = int(params["chat_id"]), str(params.get("text") or params.get("caption") or "")
        if method.endswith(("message", "text")) and not text.strip():
            self._history.note("telegram", "refused an empty message", chat, bad=True)
            return refusal(400, "Bad Request: message text is empty")
        if len(text) > _LONGEST_TEXT:
            return refusal(400, "Bad Request: message is too long")
        if not any(ask.chat == chat for ask in self._history.asks.values()):
            return refusal(400, "Bad Request: chat not found")
        edited = int(params["message_id"]) if method == "editmessagetext" else None

        def take_effect() -> web.Response:
            return self._show(chat, text, edited)

        return await self.fault(request, chat, take_effect) if self.fault else take_effect()

    def _show(self, chat: int, text: str, edited: int | None) -> web.Response:
        history, now_s = self._history, self._history.now_s()
        if edited is None:
            history.said[message_id := next(self._message_ids)] = Said(chat, text, now_s, now_s)
        elif (said := history.said.get(message_id := edited)) is None or said.chat != chat:
            return refusal(400, "Bad Request: message to edit not found")
        elif said.text == text:
            return refusal(400, "Bad Request: message is not modified")
        else:
            said.text, said.edited_s = text, now_s
        history.note("telegram", f"{'shows' if edited is None else 'edits to'}: {text}", chat)
        return _ok(self._message(message_id, chat, text) | {"from": BOT})

    def _other(self, method: str, params: dict[str, Any]) -> web.Response:
        if str(params.get("drop_pending_updates")).lower() in ("true", "1"):
            self._confirm(list(self._pending), "discarded")
        if method == "deletemessage" and int(params["message_id"]) in self._history.said:
            del self._history.said[int(params["message_id"])]
            self._history.note("telegram", "a message is deleted", int(params["chat_id"]))
        self.wants_webhook |= method == "setwebhook" and bool(params.get("url"))
        if method == "getchat":
            return _ok(self._message(0, int(params["chat_id"]), "")["chat"])
        if method == "getfile":
            size = len(self.files[name := params["file_id"]])
            return _ok(
                dict.fromkeys(("file_id", "file_unique_id", "file_path"), name)
                | {"file_size": size}
            )
        info = {"url": "", "has_custom_certificate": False}
        answers = {
            "getme": BOT | {"can_join_groups": True, "can_read_all_group_messages": True},
            "getwebhookinfo": info | {"pending_update_count": len(self._pending)},
            "getmycommands": [],
        }
        if method in answers or method.startswith(_HARMLESS):
            return _ok(answers.get(method, True))
        return refusal(404, "Not Found")


async def parameters(request: web.Request) -> dict[str, Any]:
    """Telegram takes them in the query, as a form or as JSON."""
    params: dict[str, Any] = dict(request.query)
    if request.content_type != "application/json":
        return params | dict(await request.post())
    body = await request.read()
    return params | dict(json.loads(body) or {} if body.strip() else {})
