"""What one row of a transcript means for the person who is waiting."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from midwatch.homes.openclaw.sessions import own_chat
from midwatch.homes.openclaw.tables import TEXT_CHARS, chat_name
from midwatch.homes.values import decode

Kind = Literal[
    "ask",  # a person's message, from a channel
    "resume",  # OpenClaw's prompt to go on with a turn that a restart cut short
    "prompt",  # any other: the heartbeat, a job, the web page or the HTTP API
    "work",  # a tool call, its result, or bookkeeping
    "told",  # the agent sent something by itself, outside its reply
    "reply",
    "silence",  # the model declined to reply
    "empty",
    "error",
    "aborted",
    "unreadable",
]

_TOKEN = "(?:NO_REPLY|HEARTBEAT_OK|ANNOUNCE_SKIP|REPLY_SKIP)"
_ONLY_TOKENS = re.compile(rf"\W*(?:action\W+)?(?:{_TOKEN}\W*)+", re.I)
_OPENS_WITH_TOKEN = re.compile(rf"\W*{_TOKEN} *\r?\n")
_ENDS_IN_TOKEN = re.compile(rf"[\s*]{_TOKEN}[\s*.]*$")
_BOOKKEEPING = (
    *("", "toolResult", "tool", "system", "developer", "custom", "hookMessage"),
    *("bashExecution", "branchSummary", "compactionSummary"),
)
_NOT_A_RESTART = re.compile(r"heartbeat|cron", re.I)


class Event(Struct, gc=False):
    rowid: int
    session_id: str
    seq: int
    at_ms: int
    session_key: str
    kind: Kind = "work"
    id: str = ""
    text: str = ""
    chat: str = ""
    sent_ms: int = 0  # when the platform says that it was sent


class _Transport(Struct, rename="camel"):
    channel: str | None = None
    conversation_ref: str | None = None


class _Origin(Struct, rename="camel"):
    transport: _Transport | None = None
    sender_id: str | int | None = None


class _Block(Struct):
    type: str = ""
    text: str | None = None
    name: str | None = None


class Message(Struct, rename="camel"):
    role: str = ""
    content: str | list[_Block | str] | None = None
    stop_reason: str | None = None
    error_message: str | None = None
    provider: str | None = None
    timestamp: Any = None
    idempotency_key: str | None = None
    provenance: dict[str, Any] | None = None
    origin: _Origin | None = msgspec.field(default=None, name="__openclaw")


class Entry(Struct):
    type: str = "message"
    id: str | int | None = None
    message: Message | str | None = None


class _Outline(Struct):
    navigation: Entry
    model: Entry | None = None


_ENTRY = msgspec.json.Decoder(Entry)
_OUTLINE = msgspec.json.Decoder(_Outline)


def parse(event_json: Any, navigation_json: Any) -> Entry | None:
    """A compressed row is read from the outline beside it, which has neither text nor sender."""
    try:
        if event_json is not None:
            return decode(_ENTRY, event_json)
        outline = decode(_OUTLINE, navigation_json)
    except ValueError:
        return None
    message, more = outline.navigation.message, outline.model and outline.model.message
    if isinstance(message, Message) and isinstance(more, Message):
        message.stop_reason, message.provider = more.stop_reason, more.provider
        message.timestamp, message.content = more.timestamp, more.content
    return outline.navigation


def describe(event: Event, message: Message, chats: dict[str, str], text: str | None) -> None:
    """Fill in `event`. `text` is given for a compressed row; empty where it could not be found."""
    said = _text(message) if text is None else text
    event.text = said[:TEXT_CHARS]
    if message.role == "user":
        _describe_prompt(event, message, chats)
    elif message.role == "assistant":
        event.kind = _ending(message, said, compressed=text is not None)
        if event.kind == "error":
            event.text = (message.error_message or said)[:TEXT_CHARS]
    elif message.role not in _BOOKKEEPING:
        event.kind = "unreadable"


def _describe_prompt(event: Event, message: Message, chats: dict[str, str]) -> None:
    origin = message.origin or _Origin()
    transport = origin.transport or _Transport()
    provenance, key = message.provenance or {}, message.idempotency_key or ""
    event.sent_ms = message.timestamp if isinstance(message.timestamp, int) else event.at_ms
    event.chat = chats.get(transport.conversation_ref or "") or own_chat(event.session_key)
    if provenance.get("kind") == "internal_system" or event.text.startswith("[System] Your prev"):
        other = _NOT_A_RESTART.search(f"{provenance.get('sourceTool')} {event.text[:40]}")
        event.kind = "prompt" if other else "resume"
    elif provenance.get("kind", "external_user") != "external_user":
        event.kind = "prompt"
    elif transport.channel not in (None, "webchat"):
        event.kind = "ask"
        event.chat = event.chat or chat_name(transport.channel, origin.sender_id)
    elif key or transport.channel:
        event.kind = (
            "ask" if key.startswith("channel-user:") and not transport.channel else "prompt"
        )
    else:
        event.kind = "ask" if event.chat and not event.text.startswith("[") else "prompt"


def _ending(message: Message, said: str, *, compressed: bool) -> Kind:
    blocks = message.content if isinstance(message.content, list) else []
    tools = [b.name for b in blocks if isinstance(b, _Block) and b.type == "toolCall"]
    if message.stop_reason == "aborted":
        return "error" if re.search("time(d )?out", message.error_message or "") else "aborted"
    if message.stop_reason == "error":
        return "error"
    if "message" in tools or message.provider == "openclaw":  # the latter mirrors a send
        return "told"
    if tools or message.stop_reason == "toolUse":
        return "work"
    if _is_silence(said):
        return "silence"
    media = any(isinstance(b, _Block) and b.type in ("image", "audio") for b in blocks)
    return "reply" if said.strip() or media or compressed else "empty"


def _is_silence(said: str) -> bool:
    """The token must stand apart: no_reply@example.com is an address."""
    if len(said) < 200 and _ONLY_TOKENS.fullmatch(said):
        return True
    return bool(_OPENS_WITH_TOKEN.match(said[:40]) or _ENDS_IN_TOKEN.search(said[-40:]))


def _text(message: Message) -> str:
    if not isinstance(message.content, list):
        return message.content or ""
    return "\n".join(b if isinstance(b, str) else b.text or "" for b in message.content).strip()
