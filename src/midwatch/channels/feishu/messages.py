"""One form for a message, which Feishu gives in one shape as an event and another as history."""

import re
from typing import Any

from msgspec import Struct

from midwatch.channels.feishu import addresses

ODD = (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError)


class Mention(Struct, frozen=True):
    key: str  # what stands for it in the text
    id: str
    name: str


class Said(Struct, frozen=True, kw_only=True):
    id: str
    chat: str
    at_ms: int
    sender: str
    by_person: bool
    kind: str
    content: str
    mentions: tuple[Mention, ...]
    parent: str
    thread: str
    root: str  # the first message of its thread, if it is in one
    recalled: bool

    @property
    def is_notice(self) -> bool:
        return self.kind == "system" or self.recalled

    def names(self, ids: frozenset[str]) -> bool:
        return any(each.id in ids for each in self.mentions)


def from_event(event: Any) -> Said:
    message, sender = event["message"], event["sender"]
    who = (sender.get("sender_id") or {}).get("open_id")
    return _said(message, who, sender, message["message_type"], message.get("content"))


def from_history(item: Any) -> Said:
    sender, content = item.get("sender") or {}, (item.get("body") or {}).get("content")
    who = sender.get("open_bot_id") or sender.get("id")
    return _said(item, who, sender, item["msg_type"], content)


def _said(message: Any, who: object, sender: Any, kind: object, content: object) -> Said:
    own = _id(message["message_id"], addresses.MESSAGE)
    thread = _id(message["thread_id"], r"[\w-]{1,80}") if message.get("thread_id") else ""
    if not 0 < (at_ms := int(message["create_time"])) < 2**48:
        raise ValueError(f"{at_ms} is not a time")
    return Said(
        id=own,
        chat=_id(message["chat_id"], addresses.CHAT),
        at_ms=at_ms,
        sender=str(who or ""),
        by_person=sender.get("sender_type") in ("user", "anonymous"),
        kind=str(kind),
        content=str(content or ""),
        mentions=tuple(_mention(each) for each in message.get("mentions") or ()),
        parent=_id(message["parent_id"], addresses.MESSAGE) if message.get("parent_id") else "",
        thread=thread,
        root=thread and _id(message.get("root_id") or own, addresses.MESSAGE),
        recalled=bool(message.get("deleted")),
    )


def _mention(mention: Any) -> Mention:
    who = mention.get("id")
    who = who.get("open_id") if isinstance(who, dict) else who
    return Mention(str(mention.get("key")), str(who), str(mention.get("name") or ""))


def _id(value: object, shape: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(shape, value, re.A):
        raise ValueError(f"{value!r:.60} is not an id")
    return value
