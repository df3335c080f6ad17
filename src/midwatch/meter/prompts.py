"""A request, reduced to hashes, sizes and tool names, in the order in which it is cached."""

import zlib
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from midwatch.core.limits import storable
from midwatch.meter.loose import Json, items, table, text

PIECE_BYTES = 256
_MOST_PIECES = 1_024
_NAME_CHARS = 128
_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_LIFETIMES_S = {"5m": 300, "30m": 1_800, "1h": 3_600, "12h": 43_200, "24h": 86_400}
# Parameters that are part of the prompt, though they are no text of it.
SYSTEM_OPTIONS = ("speed", "response_format", "text")
MESSAGE_OPTIONS = ("tool_choice", "thinking", "reasoning", "reasoning_effort", "prompt_cache_key")
_NOT_OF_THE_PROMPT = frozenset({"role", "content", "type", "id", "status", *_MARKERS})
_BARE = frozenset({"role", "content"})
_TEXTS = ("text", "input_text", "output_text")
TEXT, IMAGE, FILE, RESULT, CALL, THOUGHT = (
    "text",
    "image",
    "file",
    "tool result",
    "tool call",
    "thought",
)
KINDS = {
    **dict.fromkeys(("image", "image_url", "input_image"), IMAGE),
    **dict.fromkeys(("document", "file", "input_file", "input_audio"), FILE),
    **dict.fromkeys(("tool_result", "function_call_output", "custom_tool_call_output"), RESULT),
    **dict.fromkeys(("tool_use", "function_call", "custom_tool_call"), CALL),
    **dict.fromkeys(("thinking", "redacted_thinking", "reasoning"), THOUGHT),
}

_encode = msgspec.json.Encoder().encode


class Text(Struct, array_like=True, frozen=True, gc=False):
    """A block of the system prompt. Its pieces tell about where it differs from another."""

    digest: int
    size: int
    pieces: list[int]
    ending: int


class Block(Struct, array_like=True, frozen=True, gc=False):
    digest: int
    size: int
    message: int  # its place in the request's list, from 1
    kind: str
    images: int


class Prompt(Struct, array_like=True):
    """It is stored as it stands, so a new field goes at the end, with a default."""

    upstream: str
    model: str
    tools: list[tuple[str, int]] = []
    system: list[Text] = []
    options: dict[str, int] = {}
    blocks: list[Block] = []
    turns: list[int] = []  # how many blocks come before each of the assistant's turns
    markers: list[int] = []  # how many tools and blocks each cache marker covers
    lifetime_s: int | None = None  # where the request decides it
    reply: int | None = None  # by which a later request may name this one's reply

    @property
    def length(self) -> int:
        return len(self.tools) + len(self.system) + len(self.blocks)


class Request(Struct, frozen=True):
    prompt: Prompt
    follows: int | None  # the reply that it names, whose history the provider holds


def digest(value: object) -> int:
    return _digest(_encode(value))


def _digest(data: bytes) -> int:
    return int.from_bytes(sha256(data).digest()[:8], signed=True)


def name(value: object) -> str:
    return storable(text(value))[:_NAME_CHARS]


def read(upstream: str, body: Json) -> Request:
    bare = Prompt(upstream, name(body.get("model")))
    reader, follows = (
        _Reader(Prompt(bare.upstream, bare.model)),
        text(body.get("previous_response_id")),
    )
    try:
        reader.read(body)
    except RecursionError:  # the upstream will say what it thinks of that
        return Request(bare, None)
    return Request(reader.prompt, digest(follows) if follows else None)


class _Reader:
    """What does not reach the model is left out: cache markers, the order of a block's own keys,
    and whether a text is a string or a list of one. Agents change all three as they go."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self._images = 0
        self._assistant_speaks = False

    def read(self, body: Json) -> None:
        prompt = self.prompt
        for tool in map(table, items(body.get("tools"))):
            label = name(table(tool.get("function")).get("name") or tool.get("name"))
            prompt.tools.append((label or name(tool.get("type")), digest(self._plain(tool))))
        for block in items(body.get("system") or body.get("instructions")):
            self._system(block)
        said = body.get("messages") or body.get("input") or body.get("prompt")
        for number, message in enumerate(items(said), 1):
            self._message(number, message if isinstance(message, dict) else {"content": message})
        for option in (*SYSTEM_OPTIONS, *MESSAGE_OPTIONS):
            if body.get(option) is not None:
                prompt.options[option] = digest(body[option])
        self._mark(body, ahead=0)
        chosen = table(body.get("prompt_cache_options")).get("ttl")
        lifetime = text(chosen or body.get("prompt_cache_retention"))
        prompt.lifetime_s = _LIFETIMES_S.get(lifetime, prompt.lifetime_s)

    def _system(self, block: object) -> None:
        plain = self._plain(block)
        data = plain.encode() if isinstance(plain, str) else _encode(plain)
        starts = range(0, min(len(data), PIECE_BYTES * _MOST_PIECES), PIECE_BYTES)
        pieces = [zlib.crc32(data[start : start + PIECE_BYTES]) for start in starts]
        ending = zlib.crc32(data[-PIECE_BYTES:])
        self.prompt.system.append(Text(_digest(data), len(data), pieces, ending))

    def _message(self, number: int, message: Json) -> None:
        role, kind = text(message.get("role")), text(message.get("type"))
        if role in ("system", "developer") and not self.prompt.blocks:
            for block in items(message.get("content")):
                self._system(block)
        elif not role and kind:  # an item of the Responses API
            self._add(number, "tool" if kind.endswith("_output") else "assistant", message)
        else:
            for block in items(message.get("content")):
                self._add(number, role or "user", block)
            if message.keys() == _BARE:
                return
            if rest := {k: v for k, v in message.items() if v and k not in _NOT_OF_THE_PROMPT}:
                self._add(number, role, rest, CALL if "tool_calls" in rest else None)
        self._mark(message, ahead=0)

    def _add(self, number: int, role: str, block: object, kind: str | None = None) -> None:
        prompt = self.prompt
        if role == "assistant" and not self._assistant_speaks:
            prompt.turns.append(len(prompt.blocks))
        self._assistant_speaks, self._images = role == "assistant", 0
        if isinstance(block, dict):
            kind, block = kind or KINDS.get(text(block.get("type"))), self._plain(block)
        data, kind = _encode((role, block)), kind or (RESULT if role == "tool" else TEXT)
        prompt.blocks.append(Block(_digest(data), len(data), number, kind, self._images))

    def _plain(self, block: Any) -> object:
        if not isinstance(block, dict):
            return block
        self._mark(block, ahead=1)
        kind = text(block.get("type"))
        if kind in _TEXTS:
            return block.get("text")
        plain = {key: block[key] for key in sorted(block) if key not in _MARKERS}
        self._images += KINDS.get(kind) == IMAGE
        if KINDS.get(kind) == RESULT:
            for key in plain.keys() & {"content", "output"}:
                plain[key] = [self._plain(part) for part in items(plain[key])]
        return plain

    def _mark(self, holder: Json, ahead: int) -> None:
        prompt, anthropic = self.prompt, holder.get("cache_control")
        if anthropic or holder.get("prompt_cache_breakpoint"):
            prompt.markers.append(prompt.length + ahead)
        if anthropic:  # the last one covers the most
            prompt.lifetime_s = _LIFETIMES_S.get(text(table(anthropic).get("ttl")), 300)
