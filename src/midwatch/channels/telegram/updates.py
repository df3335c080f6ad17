"""Turns any update into a message to store. One that cannot be read is stored too, as rejected."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from msgspec import Struct

from midwatch.channels.base import address
from midwatch.core import limits
from midwatch.core.limits import storable
from midwatch.core.work import Address, Envelope, Inbound, RemoteFile, Verdict

_MESSAGE_KINDS = ("message", "edited_message", "channel_post", "edited_channel_post")
# An animation also comes as a document, so order matters: the first match is taken.
_FILE_KINDS = {
    "animation": ("animation.mp4", "video/mp4"),
    "document": ("document", "application/octet-stream"),
    "audio": ("audio.mp3", "audio/mpeg"),
    "voice": ("voice.ogg", "audio/ogg"),
    "video": ("video.mp4", "video/mp4"),
    "video_note": ("video.mp4", "video/mp4"),
}
_DESCRIBED_KINDS = ("venue", "location", "contact", "poll", "dice", "checklist", "story")
_COMMAND = re.compile(r"(/\w+)@(\w+)")


class Bot(Struct, frozen=True):
    channel: str
    id: int
    username: str
    only_when_mentioned: bool


def read_update(update: dict[str, Any], bot: Bot) -> Inbound:
    kind = next((key for key in update if key != "update_id"), "empty")
    kind = next((key for key in _MESSAGE_KINDS if key in update), kind)
    if kind not in _MESSAGE_KINDS:
        return _unusable(update, bot, Verdict("silent", f"not a message: {storable(kind)[:60]}"))
    try:
        return _read_message(update[kind], bot, edited=kind.startswith("edited"))
    except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
        reason = storable(f"the update cannot be read ({type(error).__name__}: {error})")
        return _unusable(update, bot, Verdict("rejected", reason[:200]))


def _unusable(update: dict[str, Any], bot: Bot, verdict: Verdict) -> Inbound:
    raw, conversation = json.dumps(update, sort_keys=True), f"{bot.channel}:updates"
    return Inbound(
        address=Address(bot.channel, conversation, conversation),
        text=raw[: limits.TEXT_CHARS],
        key=f"{bot.id}:update:{fingerprint(raw)}",
        origin="bot",
        verdict=verdict,
    )


def _read_message(message: dict[str, Any], bot: Bot, *, edited: bool) -> Inbound:
    chat_id, message_id = _number(message["chat"]["id"]), _number(message["message_id"])
    direct = message["chat"].get("type", "private" if chat_id > 0 else "group") == "private"
    # An anonymous admin or a channel speaks as a chat; `from` is then a placeholder bot.
    sender = message.get("sender_chat") or message.get("from") or message["chat"]
    text, files = _text(message), tuple(_files(message))
    date = int(message.get("edit_date") or message.get("date") or 0)
    replied = message.get("reply_to_message") or {}
    if "forum_topic_created" in replied:  # every message in a topic "replies" to its first
        replied = {}
    quoted = (message.get("quote") or replied).get("text") or replied.get("caption") or ""
    name = " ".join(filter(None, (sender.get(key) for key in ("first_name", "last_name", "title"))))
    album = None if edited else message.get("media_group_id")
    return Inbound(
        address=address(bot.channel, chat_id, _topic(message)),
        text=_without_our_name(text, bot),
        # Not update_id: it restarts at random after a quiet week. An edit is a new message, but
        # only if it changed what was said: Telegram also reports a link's preview as one.
        key=f"{bot.id}:{chat_id}:{message_id}:{fingerprint(_content(message, text))}",
        origin="bot" if sender.get("is_bot") or _may_be_automatic(message) else "person",
        sender=str(_number(sender["id"])),
        envelope=Envelope(_name(name), direct, storable(quoted), "" if direct else str(message_id)),
        files=files,
        album=_name(str(album)) if album else None,
        sent_at_ms=date * 1000,
        verdict=_verdict(message, text, bot, sender=sender["id"], replied=replied, direct=direct)
        or _nothing_to_answer(message, text, files, edited=edited),
    )


def _content(message: dict[str, Any], text: str) -> str:
    files = [*message.get("photo", ()), *(message[kind] for kind in _FILE_KINDS if kind in message)]
    return json.dumps([message.get("date"), text, *(file.get("file_unique_id") for file in files)])


def _may_be_automatic(message: dict[str, Any]) -> bool:
    """A channel's posts name no author, so another bot's look like anyone's."""
    return bool(message.get("is_automatic_forward")) or message["chat"].get("type") == "channel"


def _topic(message: dict[str, Any]) -> int | None:
    """Outside forums a thread id marks only a chain of replies, and sending to it fails."""
    thread = message.get("message_thread_id")
    in_topic = message.get("is_topic_message") or "reply_to_message" not in message
    return abs(_number(thread)) if thread and in_topic else None


def _text(message: dict[str, Any]) -> str:
    if text := message.get("text") or message.get("caption"):
        entities = message.get("entities") or message.get("caption_entities") or ()
        links = [entity["url"] for entity in entities if entity.get("type") == "text_link"]
        text = "\n".join((text, *(f"[link: {url}]" for url in links)))  # else they are invisible
    elif "sticker" in message:
        text = f"[sticker {message['sticker'].get('emoji', '')}]"
    elif kind := next((key for key in _DESCRIBED_KINDS if key in message), None):
        text = f"[{kind}: {json.dumps(message[kind], ensure_ascii=False)}]"
    if len(text := text or "") > limits.TEXT_CHARS:
        raise ValueError(f"its text is over {limits.TEXT_CHARS:,} characters")
    return storable(text)


def _files(message: dict[str, Any]) -> Iterator[RemoteFile]:
    if sizes := message.get("photo"):
        largest = max(
            reversed(sizes), key=lambda size: size.get("width", 0) * size.get("height", 0)
        )
        yield RemoteFile(
            f"photo-{message['message_id']}.jpg", "image/jpeg", storable(largest["file_id"])
        )
    elif kind := next((key for key in _FILE_KINDS if key in message), None):
        file, (name, media_type) = message[kind], _FILE_KINDS[kind]
        yield RemoteFile(
            _name(file.get("file_name", "")) or name,
            _name(file.get("mime_type", "")) or media_type,
            storable(file["file_id"]),
        )


def _verdict(
    message: dict[str, Any], text: str, bot: Bot, *, sender: int, replied: Any, direct: bool
) -> Verdict | None:
    if sender == bot.id and (message.get("from") or {}).get("is_bot"):
        return Verdict("silent", "our own message")
    command = _COMMAND.match(text)
    if command and bot.username and command[2].lower() != bot.username.lower():
        return Verdict("silent", f"a command for @{command[2][:64]}")
    addressed = (
        text.startswith("/")
        or re.search(rf"@{re.escape(bot.username)}\b", text, re.I)
        or (replied.get("from") or {}).get("id") == bot.id
    )
    if bot.only_when_mentioned and not direct and not addressed:
        return Verdict("silent", "not addressed to the bot", unless_album=True)
    return None


def _nothing_to_answer(
    message: dict[str, Any], text: str, files: tuple[RemoteFile, ...], *, edited: bool
) -> Verdict | None:
    if edited and "location" in message:
        return Verdict("silent", "a live location moved")
    if not text and not files:
        fields = sorted(message.keys() - {"message_id", "from", "chat", "date"})
        return Verdict("silent", storable(f"no text or file, only: {', '.join(fields)}")[:200])
    return None


def _without_our_name(text: str, bot: Bot) -> str:
    command = _COMMAND.match(text)
    ours = command and command[2].lower() == bot.username.lower()
    return command[1] + text[command.end() :] if command and ours else text


def _number(value: object) -> int:
    if type(value) not in (int, str) or not 0 < abs(number := int(str(value))) < 2**62:
        raise ValueError(f"{value!r} is not an id")
    return number


def _name(text: str) -> str:
    return re.sub("[\x00-\x1f\x7f]", " ", storable(text))[: limits.NAME_CHARS].strip()


def fingerprint(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]
