"""A model provider with three APIs and a prompt cache that follows the published rules.

It shares no code with the meter. A token is four characters of a block's JSON.
"""

import asyncio
import hashlib
import itertools
import json

from aiohttp import web

from tests.support.server import FakeServer

LOOKBACK, LEAST, STEP = 20, 1_024, 128
LIFETIMES_S = {"5m": 300, "1h": 3_600}


def sse(*events, named=False):
    def one(event):
        name = f"event: {event['type']}\n" if named else ""
        return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"

    return web.Response(text="".join(map(one, events)), content_type="text/event-stream")


def message(text, usage, model="claude-sonnet-4-5"):
    content = [{"type": "text", "text": text}]
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    return head | {"content": content, "stop_reason": "end_turn", "usage": usage}


def message_events(text, usage, model="claude-sonnet-4-5"):
    opening = message(text, usage | {"output_tokens": 1}, model)
    return [
        {"type": "message_start", "message": opening | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": usage["output_tokens"]},
        },
        {"type": "message_stop"},
    ]


def completion(text, usage, model="gpt-4o"):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}}
    head = {"id": "c", "object": "chat.completion", "created": 1, "model": model}
    return head | {"choices": [choice | {"finish_reason": "stop"}], "usage": usage}


def completion_events(text, usage, model="gpt-4o"):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": model}
    deltas = [{"delta": {"role": "assistant", "content": text}}, {"finish_reason": "stop"}]
    chunks = [head | {"choices": [{"index": 0, "delta": {}} | each]} for each in deltas]
    return [*chunks, *([head | {"choices": [], "usage": usage}] if usage else []), "[DONE]"]


def response(text, usage, model="gpt-4o", name="resp_1"):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": "m", "role": "assistant", "content": [part]}
    head = {"id": name, "object": "response", "model": model, "status": "completed"}
    return head | {"output": [item], "usage": usage, "error": None}


def response_events(*args):
    whole = response(*args)
    begun = whole | {"output": [], "usage": None, "status": "in_progress"}
    return [
        {"type": "response.created", "response": begun},
        {"type": "response.output_text.delta", "delta": args[0]},
        {"type": "response.completed", "response": whole},
    ]


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class Provider(FakeServer):
    """`answer(request, body)`, if set, gives the response. It may be async."""

    def __init__(self, clock):
        super().__init__()
        self.requests = []  # each with its raw body
        self.billed = []  # the usage that it gave
        self.answer = None
        self.output_tokens = 10
        self._clock = clock
        self._cache = {}  # by the hash of a prefix, when it expires
        self._histories = {}  # of stored responses
        self._names = itertools.count(1)

    def forget(self):
        self._cache.clear()

    async def handle(self, request):
        raw = await request.read()
        self.requests.append((request, raw))
        await self.notify()
        if self.answer:
            answer = self.answer(request, raw)
            return await answer if asyncio.iscoroutine(answer) else answer
        apis = {
            "messages": self._anthropic,
            "completions": self._chat,
            "responses": self._responses,
        }
        if api := apis.get(request.path.rpartition("/")[2]):
            return api(json.loads(raw))
        return web.json_response({"object": "list", "data": [{"id": "gpt-4o"}]})

    def _anthropic(self, body):
        blocks = [*body.get("tools", []), *_blocks(body.get("system"))]
        choice = {"choice": body.get("tool_choice")}
        for each in body["messages"]:
            blocks += [{"role": each["role"]} | choice | b for b in _blocks(each["content"])]
        markers = {n: b["cache_control"] for n, b in enumerate(blocks) if "cache_control" in b}
        state, hashes, sizes = hashlib.sha256(body["model"].encode()), [], []
        for block in blocks:
            text = json.dumps({k: v for k, v in block.items() if k != "cache_control"})
            state.update(text.encode())
            hashes.append(state.digest())
            sizes.append((sizes[-1] if sizes else 0) + len(text) // 4)
        now = self._clock.monotonic()
        near = {n for marker in markers for n in range(max(marker - LOOKBACK + 1, 0), marker + 1)}
        hit = max((n for n in near if self._cache.get(hashes[n], 0) > now), default=None)
        read, held = (0 if hit is None else sizes[hit],) * 2
        for n, marker in markers.items():
            if sizes[n] >= LEAST:
                self._cache[hashes[n]] = now + LIFETIMES_S[marker.get("ttl", "5m")]
                held = sizes[n]
        usage = {
            "input_tokens": sizes[-1] - held + 3,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": held - read,
            "output_tokens": self.output_tokens,
        }
        self.billed.append(usage)
        if body.get("stream"):
            return sse(*message_events("Done.", usage, body["model"]), named=True)
        return web.json_response(message("Done.", usage, body["model"]))

    def _automatic(self, model, parts):
        """The prompt's tokens, and how many of them were cached."""
        text, now = "".join(map(json.dumps, parts)).encode(), self._clock.monotonic()
        state, cached, missed = hashlib.sha256(model.encode()), 0, False
        for end in range(STEP, len(text) // 4 + 1, STEP):
            state.update(text[(end - STEP) * 4 : end * 4])
            missed = missed or self._cache.get(state.digest(), 0) <= now
            cached = cached if missed or end < LEAST else end
            self._cache[state.digest()] = now + 300
        return len(text) // 4, cached

    def _chat(self, body):
        tokens, cached = self._automatic(body["model"], [body.get("tools"), *body["messages"]])
        usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": cached}}
        usage["completion_tokens"] = self.output_tokens
        self.billed.append(usage)
        if body.get("stream"):
            wanted = body.get("stream_options", {}).get("include_usage")
            return sse(*completion_events("Done.", wanted and usage, body["model"]))
        return web.json_response(completion("Done.", usage, body["model"]))

    def _responses(self, body):
        given = body["input"] if isinstance(body["input"], list) else [body["input"]]
        history = [*self._histories.get(body.get("previous_response_id"), []), *given]
        name = f"resp_{next(self._names)}"
        self._histories[name] = history
        parts = [body.get("tools"), body.get("instructions"), *history]
        tokens, cached = self._automatic(body["model"], parts)
        usage = {"input_tokens": tokens, "input_tokens_details": {"cached_tokens": cached}}
        usage["output_tokens"] = self.output_tokens
        self.billed.append(usage)
        if body.get("stream"):
            return sse(*response_events("Done.", usage, body["model"], name), named=True)
        return web.json_response(response("Done.", usage, body["model"], name))
