"""Turns a Slack message, from an event or from history, into one to store."""

import json
import re
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from midwatch.channels import base
from midwatch.channels.slack import names
from midwatch.channels.slack.api import Json, Me
from midwatch.core.errors import describe
from midwatch.core.secrets import excerpt
from midwatch.core.work import Address, Envelope, Inbound, RemoteFile, Verdict

# Every other subtype is Slack's own notice: of a join, a topic, an edit, a deletion...
_WRITTEN = (None, "bot_message", "file_share", "file_comment", "me_message", "thread_broadcast")
_MENTION = re.compile(r"<@([A-Z0-9]+)(?:\|[^<>]*)?>")
_MARKUP = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_UNANSWERED_CHARS = 200
_UNREADABLE_CHARS = 2_000


def is_written(message: Json) -> bool:
    return message.get("subtype") in _WRITTEN


def is_joining(message: Json) -> bool:
    return message.get("subtype") in ("channel_join", "group_join")


def is_by_bot(message: Json) -> bool:
    is_slack = message.get("user") in ("USLACKBOT", "USLACK")
    return bool(message.get("bot_id")) or message.get("subtype") == "bot_message" or is_slack


def is_stop(text: str) -> bool:
    return text.strip().lower() == "/stop"


def sender(message: Json) -> str:
    return str(message.get("user") or message.get("bot_id") or "")


def mentions(message: Json) -> frozenset[str]:
    return frozenset(_MENTION.findall(str(message.get("text"))))


def thread_of(message: Json) -> str | None:
    """A thread's first message gains a `thread_ts` too, once it has a reply."""
    thread = message.get("thread_ts")
    return str(thread) if names.micros(thread) and thread != message.get("ts") else None


class Reader(NamedTuple):
    channel: str
    me: Me
    only_when_mentioned: bool

    def read(self, chat: str, message: Json, our_threads: Sequence[str]) -> Inbound | None:
        """None for our own messages and Slack's notices. The latest of `our_threads` is last."""
        if not is_written(message) or self.me.wrote(message):
            return None
        if not (names.CHAT.fullmatch(chat) and names.micros(message.get("ts"))):
            return unreadable(self.channel, message, "it has no usable channel or ts")
        try:
            return self._read(chat, message, our_threads)
        except (AttributeError, KeyError, TypeError) as error:
            key = names.message_id(chat, message["ts"])
            return unreadable(self.channel, message, describe(error), key)

    def _read(self, chat: str, message: Json, our_threads: Sequence[str]) -> Inbound:
        ts, thread, direct = message["ts"], thread_of(message), names.is_direct(chat)
        files, described = _files(message)
        text, quoted = self._text(message), _attached(message)
        text = "\n".join(filter(None, (text or quoted, *described)))
        is_called = self.me.user in mentions(message)
        is_ours = thread in our_threads or message.get("parent_user_id") == self.me.user
        verdict = None
        if self.only_when_mentioned and not (direct or is_called or is_ours):
            verdict = Verdict("silent", "not addressed to the bot")
        elif not (text or files):
            verdict = Verdict("silent", "no text or file")
        elif not (direct or thread) and our_threads and is_stop(text):
            thread = our_threads[-1]  # a thread of its own would hold nothing to stop
        elif not (direct or is_by_bot(message)):  # a new thread each time would hide a bot loop
            thread = thread or ts  # so the reply opens a thread, and leaves the channel in peace
        profile = message.get("user_profile") or message.get("bot_profile") or {}
        name = profile.get("real_name") or profile.get("name") or message.get("username") or ""
        return Inbound(
            address=base.address(self.channel, chat, thread),
            text=text[:_UNANSWERED_CHARS] if verdict else text,
            key=names.message_id(chat, ts),
            origin="bot" if is_by_bot(message) else "person",
            sender=sender(message),
            envelope=Envelope(str(name), direct, "" if verdict or quoted == text else quoted),
            files=() if verdict else files,
            sent_at_ms=names.micros(ts) // 1000,
            verdict=verdict,
        )

    def _text(self, message: Json) -> str:
        """Without our name at its start, so that "@bot /stop" is a command."""
        text = (message.get("text") or "").strip()
        if (first := _MENTION.match(text)) and first[1] == self.me.user:
            text = text[first.end() :].lstrip(" :,\n\xa0") or text
        return _plain(text)


def unreadable(channel: str, what: object, cause: str, key: str | None = None) -> Inbound:
    raw, conversation = json.dumps(what, sort_keys=True), f"{channel}:events"
    return Inbound(
        address=Address(channel, conversation, conversation),
        text=raw[:_UNREADABLE_CHARS],
        key=key or f"event:{sha256(raw.encode()).hexdigest()[:32]}",
        origin="bot",
        verdict=Verdict("rejected", f"the event cannot be read: {excerpt(cause)}"),
    )


def _plain(text: str) -> str:
    text = _MARKUP.sub(_spelled, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _spelled(markup: re.Match[str]) -> str:
    target, label = markup[1], markup[2]
    if target[0] in "@#":
        return target[0] + (label or target[1:])
    if target[0] == "!":
        return label or f"@{target[1:]}"
    if not label:
        return target
    is_as_typed = target in (label, f"http://{label}", f"mailto:{label}", f"tel:{label}")
    return label if is_as_typed else f"[{label}]({target})"


def _attached(message: Json) -> str:
    """A forwarded message, or all that many bots say."""
    cards = message.get("attachments") or ()
    texts = (card.get("text") or card.get("fallback") for card in cards)
    return _plain("\n".join(filter(None, texts)))


def _files(message: Json) -> tuple[tuple[RemoteFile, ...], list[str]]:
    """Those that Slack holds, and a line about each of the others."""
    held, described = [], []
    for file in message.get("files") or ():
        name = str(file.get("name") or "file")
        if file.get("is_external"):
            described.append(f"[{name}]({file.get('url_private', '')})")
        elif file.get("mode") in ("tombstone", "hidden_by_limit"):
            described.append("[a file that Slack no longer has]")
        else:
            held.append(RemoteFile(name, str(file.get("mimetype") or ""), excerpt(file["id"])))
    return tuple(held), described
