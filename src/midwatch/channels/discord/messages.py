"""Turns Discord's message into one to store. One that cannot be read is stored too, as rejected."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from midwatch.channels import base
from midwatch.channels.discord import guilds, ids
from midwatch.channels.discord.guilds import Json
from midwatch.core.errors import describe
from midwatch.core.limits import storable
from midwatch.core.work import Address, Envelope, Inbound, RemoteFile, Verdict

MALFORMED = (AttributeError, IndexError, KeyError, TypeError, ValueError)
_WRITTEN = (0, 19, 20, 23)  # plain, a reply, and the answers to commands; the rest are notices
_EXCERPT_CHARS = 200
_MENTION = re.compile(r"<@[!&]?([0-9]+)>")


class Place(NamedTuple):
    chat: str
    thread: str = ""
    owner: str = ""  # of the thread
    is_direct: bool = False


def place_of(channel: Json) -> Place:
    if channel["type"] in guilds.THREADS:
        return Place(channel["parent_id"], channel["id"], channel.get("owner_id", ""))
    return Place(channel["id"], is_direct=channel["type"] == guilds.DIRECT)


def is_notice(message: Json) -> bool:
    return message.get("type", 0) not in _WRITTEN or bool(message["author"].get("system"))


def is_by_bot(message: Json) -> bool:
    return bool(message["author"].get("bot") or message.get("webhook_id"))


def mentioned(message: Json) -> frozenset[str]:
    """A person's reply addresses whom it answers. A bot's does not, or two would never stop."""
    users = list(message.get("mentions") or ())
    if (replied := message.get("referenced_message")) and not is_by_bot(message):
        users.append(replied["author"])
    return frozenset(user["id"] for user in users)


class Reader:
    def __init__(self, name: str, me: str, *, answers_all: bool) -> None:
        self.me = me
        self.own_roles: set[str] = set()
        self._name = name
        self._answers_all = answers_all

    def read(self, messages: list[Any], place: Place | None) -> list[Inbound]:
        found = []
        for message in messages:
            try:
                if message["author"]["id"] != self.me and not is_notice(message):
                    found.append(self._inbound(message, place))
            except MALFORMED as error:
                found.append(self._unreadable(message, error))
        return found

    def _inbound(self, message: Json, place: Place | None) -> Inbound:
        if place is None:
            raise ValueError("it names no channel")
        key, author = ids.checked(message["id"]), message["author"]
        text, files = self._text(message), tuple(_files(message))
        verdict = None
        if not self._is_addressed(message, place, text):
            verdict = Verdict("silent", "not addressed to the bot")
        elif not text and not files:
            verdict = Verdict("silent", "no text or file")
        quoted = (message.get("referenced_message") or {}).get("content") or ""
        return Inbound(
            address=base.address(self._name, place.chat, place.thread),
            text=text[:_EXCERPT_CHARS] if verdict else text,
            key=key,
            origin="bot" if is_by_bot(message) else "person",
            sender=ids.checked(author["id"]),
            # Replies point at it in a direct chat too: that is how reading back knows them.
            envelope=Envelope(_name(author), place.is_direct, "" if verdict else str(quoted), key),
            files=() if verdict else files,
            sent_at_ms=ids.time_ms(key),
            verdict=verdict,
        )

    def _is_addressed(self, message: Json, place: Place, text: str) -> bool:
        if self._answers_all or place.is_direct or self.me in mentioned(message):
            return True
        if self.own_roles.intersection(message.get("mention_roles") or ()):
            return True
        return not is_by_bot(message) and (place.owner == self.me or text.lower() == "/stop")

    def _text(self, message: Json) -> str:
        names = {user["id"]: f"@{_name(user)}" for user in message.get("mentions") or ()}
        content = rest = message["content"].strip()
        if (first := _MENTION.match(content)) and first[1] in {self.me, *self.own_roles}:
            rest = content[first.end() :].lstrip()
        said = _MENTION.sub(lambda found: names.get(found[1], found[0]), rest or content)
        return "\n".join(filter(None, (said, *_described(message))))

    def _unreadable(self, message: Any, error: Exception) -> Inbound:
        raw, conversation = json.dumps(message, sort_keys=True), f"{self._name}:events"
        return Inbound(
            address=Address(self._name, conversation, conversation),
            text=raw,
            key=str(ids.number(message) or sha256(raw.encode()).hexdigest()[:32]),
            origin="bot",
            verdict=Verdict("rejected", storable(f"it cannot be read: {describe(error)}")[:200]),
        )


def _name(user: Json) -> str:
    return str(user.get("global_name") or user.get("username") or "")


def _forwarded(message: Json) -> list[Json]:
    return [each["message"] for each in message.get("message_snapshots") or ()]


def _described(message: Json) -> Iterator[str]:
    for each in _forwarded(message):
        yield f"[forwarded: {each.get('content', '')}]"
    for sticker in message.get("sticker_items") or ():
        yield f"[sticker {sticker.get('name', '')}]"
    if poll := message.get("poll"):
        answers = " / ".join(each["poll_media"].get("text") or "" for each in poll["answers"])
        yield f"[poll: {poll['question'].get('text')} {answers}]"
    for embed in message.get("embeds") or ():
        if embed.get("type", "rich") == "rich":  # the others are previews of links
            fields = (f"{each['name']}: {each['value']}" for each in embed.get("fields") or ())
            yield from filter(None, (embed.get("title"), embed.get("description"), *fields))


def attachments(message: Json) -> list[Json]:
    holders = (message, *_forwarded(message))
    return [file for each in holders for file in each.get("attachments") or ()]


def _files(message: Json) -> Iterator[RemoteFile]:
    for file in attachments(message):
        name = str(file["filename"])
        if title := file.get("title"):  # the name as it was, before Discord made it ASCII
            name = title.removesuffix(suffix := PurePosixPath(name).suffix) + suffix
        where = map(ids.checked, (message["channel_id"], message["id"], file["id"]))
        media_type = (file.get("content_type") or "").partition(";")[0]
        yield RemoteFile(name, media_type, storable(" ".join((*where, file["url"]))))
