"""Finds out what became of a send whose answer never came.

Discord knows a nonce for "a few minutes", and history does not show it. So after that a send is
looked for by what it says. The same words may be another send's, and then nothing is claimed.
"""

import re
from typing import Any, Literal

from midwatch.channels.base import first_try_ms
from midwatch.channels.discord import guilds, history, ids
from midwatch.channels.discord.api import Api
from midwatch.channels.discord.guilds import Json
from midwatch.channels.web import CallFailed
from midwatch.core.clock import Clock
from midwatch.core.work import Delivered, Part, Send

PREVIEW_FLAG = 1 << 12  # notifies nobody. Every preview has it, and no final text
_NONCE_MS = 60_000
_SLACK_MS = 60_000
_MOST_REMEMBERED = 10_000


class Doubts:
    def __init__(self, api: Api, clock: Clock) -> None:
        self._api = api
        self._clock = clock
        self._first_tries: dict[str, int] = {}  # those that this process made, by our clock
        self._receipts: dict[str, None] = {}

    def trying(self, send: Send) -> None:
        if send.doubt_since_ms is None:  # so any earlier try certainly sent nothing
            _remember(self._first_tries, send.key, self._clock.now_ms())

    def settled(self, send: Send, receipt: str) -> None:
        self._first_tries.pop(send.key, None)
        _remember(self._receipts, receipt, None)

    async def resolve(self, send: Send) -> Delivered | Literal["safe", "unknown"]:
        tried_ms = self._first_tries.get(send.key) or first_try_ms(send)
        # An upload may take so long that the nonce is forgotten by its end.
        if 0 <= self._clock.now_ms() - tried_ms < _NONCE_MS and not send.part.attachment:
            return "safe"
        try:
            channel = await self._api.get(f"/channels/{ids.target(send.address)}")
            tried_ms += self._api.now_ms() - self._clock.now_ms()
            alike = await self._alike(send, channel, tried_ms - _SLACK_MS)
        except CallFailed as error:
            if error.kind == "rejected":
                return "unknown"
            raise
        for message in alike:
            is_placed = send.key in self._first_tries and ids.time_ms(message["id"]) >= tried_ms
            if _is_same(send.part, message) and (_replies_to(message) or is_placed):
                self.settled(send, message["id"])
                return Delivered(message["id"])
        return "unknown" if alike else "safe"  # the nonce covers a try that is still on its way

    async def _alike(self, send: Send, channel: Json, since_ms: int) -> list[Json]:
        """The bot's messages that may be this send."""
        me, found, is_readable = await self._api.me(), list[Json](), "guild_id" not in channel
        async for page in history.pages(self._api, channel["id"], since_ms):
            is_readable = True
            found += (
                each for each in page if each["author"]["id"] == me and self._may_be(send, each)
            )
        if not is_readable:
            guild = await guilds.load(self._api, channel["guild_id"])
            if channel["type"] in guilds.THREADS:
                channel = await self._api.get(f"/channels/{channel['parent_id']}")
            history.require_history(guild, channel)
        return found

    def _may_be(self, send: Send, message: Json) -> bool:
        if message["id"] in self._receipts or message.get("flags", 0) & PREVIEW_FLAG:
            return False
        if _replies_to(message) not in ("", send.reply_to):
            return False
        if send.part.attachment or message["attachments"]:
            return bool(send.part.attachment and message["attachments"])
        wanted = _letters(send.part.text)
        return any(_letters(form) == wanted for form in _forms(message))


def _replies_to(message: Json) -> str:
    return str((message.get("message_reference") or {}).get("message_id", ""))


def _forms(message: Json) -> tuple[str, ...]:
    """Its text, and what is left if it begins with a repeat mark, which may have several lines."""
    text: str = message["content"]
    return (text, *(text[found.end() :] for found in re.finditer("\n", text[:200])))


def _letters(text: str) -> str:
    """What is left alone when Discord tidies white space and rewrites emoji."""
    return "".join(filter(str.isalnum, re.sub(r"<a?(:\w+:)[0-9]+>", r"\1", text)))


def _is_same(part: Part, message: Json) -> bool:
    if part.attachment:
        return bool(message["attachments"][0]["size"] == len(part.attachment.data))
    # Without a reference, a longer text that ends in these words is just another message.
    forms = _forms(message) if _replies_to(message) else (message["content"],)
    return any(form.split() == part.text.split() for form in forms)


def _remember(latest: dict[str, Any], key: str, value: object) -> None:
    latest[key] = value
    if len(latest) > _MOST_REMEMBERED:
        del latest[next(iter(latest))]
