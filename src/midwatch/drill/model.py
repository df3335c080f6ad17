"""A model that answers each open question by its token, unless a scenario has it misbehave."""

import asyncio
import json
from typing import Any, Literal

from aiohttp import web

from midwatch.drill.dialects import TOOL, Anthropic, OpenAI, Reply
from midwatch.drill.history import ANSWER, QUESTION, Ask, History
from midwatch.drill.server import Fake

SMALL_TALK = "Nothing to add"  # for a call that holds no open question

Mood = Literal["answers", "empty", "tool-then-empty", "down"]


class Model(Fake):
    def __init__(self, history: History) -> None:
        super().__init__()
        self.mood: Mood = "answers"
        self.called = False
        self.lead, self.piece_s = "Here you are: ", 0.01  # how long an answer is, and how slow
        self.held: set[str] = set()  # a call about one of these tokens waits until it is taken out
        self.recalled: dict[str, set[str]] = {}  # by token: the others that were in its prompt
        self._history = history

    async def handle(self, request: web.Request) -> web.StreamResponse:
        path, self.called = request.path.rstrip("/"), True
        if path.endswith("/v1/models") and self.mood != "down":
            return web.json_response(
                {"object": "list", "data": [{"id": "drill", "object": "model"}]}
            )
        dialect = Anthropic() if path.endswith("/messages") else OpenAI()
        if request.method != "POST" or not path.endswith(("/messages", "/chat/completions")):
            if request.method == "POST":
                self.refused = f"POST {path}: it has only /chat/completions and /messages"
            status = 503 if self.mood == "down" else 404
            return web.json_response(dialect.error("no such route"), status=status)
        try:
            body = json.loads(await request.read())
            turns = [(turn["role"], json.dumps(turn)) for turn in body["messages"]]
        except (KeyError, TypeError, ValueError) as error:
            self.refused = f"a call: {error!r}"
            self._history.note("model", f"refused {self.refused}", bad=True)
            return web.json_response(dialect.error(f"bad request: {error!r}"), status=400)
        reply = await self._reply(self._open(turns), turns)
        if reply is None:
            return web.json_response(dialect.error("the model is overloaded"), status=503)
        return await _respond(request, dialect, reply, body, self.piece_s)

    def _open(self, turns: list[tuple[str, str]]) -> list[Ask]:
        """The newest question, and any other that has been answered nowhere. Some agents quote
        old messages in a new prompt, and a repeat of our making must not count against them."""
        latest: list[str] = []
        earlier: list[str] = []
        for role, text in turns:
            answered = ANSWER.findall(text)
            if role == "user" and (
                asked := [t for t in QUESTION.findall(text) if t not in answered]
            ):
                earlier, latest = earlier + latest, asked
            elif role == "assistant":
                earlier = [token for token in earlier if token not in answered]
                latest = [token for token in latest if token not in answered]
        known = self._history.asks
        newest = [token for token in known if any(token in text for _, text in turns)][-1:]
        asks = (known[token] for token in dict.fromkeys([*earlier, *latest]) if token in known)
        return [ask for ask in asks if ask.token in newest or not self._history.answers(ask)]

    async def _reply(self, asks: list[Ask], turns: list[tuple[str, str]]) -> Reply | None:
        if not asks:
            return None if self.mood == "down" else Reply(f"{SMALL_TALK}.")
        for ask in asks:
            ask.model_calls += 1
            self.recalled[ask.token] = set(QUESTION.findall(" ".join(text for _, text in turns)))
            self._history.note("model", "is asked", ask.chat)
        while not await self._history.until(
            lambda: self.held.isdisjoint(a.token for a in asks), 60
        ):
            pass
        if self.mood == "answers":
            # At its end, so that half a streamed preview does not pass for an answer.
            return Reply(self.lead + " ".join(f"REPLY{ask.token}" for ask in asks))
        used_tool = any(TOOL in text for _, text in turns)
        for ask in asks:
            ask.model_failed_s = ask.model_failed_s or self._history.now_s()
            self._history.note("model", f"fails ({self.mood})", ask.chat, bad=True)
        if self.mood == "down":
            return None
        return Reply(calls_tool=self.mood == "tool-then-empty" and not used_tool)


async def _respond(
    request: web.Request,
    dialect: OpenAI | Anthropic,
    reply: Reply,
    body: dict[str, Any],
    piece_s: float,
) -> web.StreamResponse:
    name = str(body.get("model", "drill"))
    if not body.get("stream"):
        return web.json_response(dialect.whole(reply, name))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    try:
        await response.prepare(request)
        for event in dialect.events(reply, name, body):
            await response.write(event.encode())
            await asyncio.sleep(piece_s)
    except ConnectionError:  # the target has been killed, as like as not by us
        pass
    return response
