"""A gateway that only meters, and conversations to send through it."""

import copy
import random

from midwatch.meter import report

SONNET, GPT = "claude-sonnet-4-5", "gpt-4o"
MESSAGES, CHAT, RESPONSES = "/v1/messages", "/v1/chat/completions", "/v1/responses"
MARKER = {"type": "ephemeral"}
_WORDS = "ash birch cedar elm fir hazel larch maple oak pine rowan spruce willow yew"


def prose(seed, words):
    return " ".join(random.Random(str(seed)).choices(_WORDS.split(), k=words))


def tool(name, said=""):
    return {
        "name": name,
        "description": prose(name, 120) + said,
        "input_schema": {"type": "object"},
    }


class Site:
    def __init__(self, rig, provider):
        self.rig, self.provider = rig, provider

    async def start(self, more="", top=""):
        await self.rig.start(f'{top}\n[models.up]\nupstream = "{self.provider.url}"\n{more}')
        return self

    async def restart(self):
        await self.rig.stop()
        await self.rig.start()

    @property
    def url(self):
        return f"{self.rig.service.url}/models/up"

    async def post(self, path, body, conversation=None, **headers):
        named = {"X-Midwatch-Conversation": conversation} if conversation else {}
        headers = named | {name.replace("_", "-"): value for name, value in headers.items()}
        return await self.rig.call("POST", f"/models/up{path}", None, headers, json=body)

    async def ask(self, text="Hello", conversation=None, headers=None, **more):
        body = {"model": SONNET, "max_tokens": 100, "messages": [{"role": "user", "content": text}]}
        return await self.post(MESSAGES, body | more, conversation, **headers or {})

    async def report(self):
        await self.rig.parts.metered.meter.drain()
        return report.of_account("", await self.rig.store.read.account(0))

    async def misses(self):
        """All but the new conversations."""
        await self.rig.parts.metered.meter.drain()
        found = (await self.rig.store.read.account(0)).misses
        return [miss for _, miss in found if miss.cause != "new"]


class Talk:
    """A conversation in Anthropic's shapes, with markers where agents put them."""

    def __init__(self, site, seed="a", named=None, api=MESSAGES):
        self.site, self.seed, self.named, self.api = site, seed, named, api
        self.model = SONNET if api == MESSAGES else GPT
        self.tools = [tool(name) for name in ("read", "write", "search")]
        self.system = [prose("rules", 1_200), prose("memory", 400)]
        self.messages = []
        self.options = {}
        self.marker = MARKER

    def fork(self, turns, seed):
        other = copy.copy(self)
        other.seed, other.messages = seed, copy.deepcopy(self.messages[: 2 * turns - 1])
        other.tools, other.system = list(self.tools), list(self.system)
        return other

    def add(self, text=None, *blocks):
        """The assistant's reply to the last message, and then the user's next."""
        number = len(self.messages)
        if self.messages:
            reply = {"type": "text", "text": prose((self.seed, number, "reply"), 30)}
            self.messages.append({"role": "assistant", "content": [reply]})
        said = {"type": "text", "text": text or prose((self.seed, number), 150)}
        self.messages.append({"role": "user", "content": [*blocks, said]})
        return self

    async def turns(self, count=1):
        for _ in range(count):
            await self.add().send()
        return self

    async def send(self):
        body = self._anthropic() if self.api == MESSAGES else self._openai()
        body |= {"model": self.model} | self.options
        status, said = await self.site.post(self.api, body, self.named)
        assert status == 200, said

    def _anthropic(self):
        system = [{"type": "text", "text": text} for text in self.system]
        system[-1]["cache_control"] = self.marker or MARKER
        *earlier, last = self.messages
        if self.marker:
            marked = last["content"][-1] | {"cache_control": self.marker}
            last = last | {"content": [*last["content"][:-1], marked]}
        messages = [*map(_as_a_string, earlier), last]
        return {"max_tokens": 100, "tools": self.tools, "system": system, "messages": messages}

    def _openai(self):
        if self.api == RESPONSES:
            instructions = "\n".join(self.system)
            return {"tools": self.tools, "instructions": instructions, "input": self.messages}
        system = [{"role": "system", "content": text} for text in self.system]
        tools = [{"type": "function", "function": each} for each in self.tools]
        return {"tools": tools, "messages": system + self.messages}


def _as_a_string(message):
    first, *more = message["content"]
    return message if more or first["type"] != "text" else message | {"content": first["text"]}


def result(seed, words=600):
    return {"type": "tool_result", "tool_use_id": f"t{seed}", "content": prose(seed, words)}


def image(seed):
    source = {"type": "base64", "media_type": "image/png", "data": prose(seed, 500)}
    return {"type": "image", "source": source}
