"""Turns what was said into a message to store, and decides whether it is for the bot."""

import json
from collections.abc import Sequence
from hashlib import sha256

from midwatch.channels import base
from midwatch.channels.feishu import content
from midwatch.channels.feishu.api import Bot, is_lasting
from midwatch.channels.feishu.chats import Chat
from midwatch.channels.feishu.history import History
from midwatch.channels.feishu.messages import ODD, Said
from midwatch.channels.web import CallFailed
from midwatch.core.errors import describe
from midwatch.core.secrets import recordable
from midwatch.core.work import Address, Envelope, Inbound, RemoteFile, Verdict

_UNANSWERED_CHARS = 200


class Reader:
    def __init__(self, channel: str, history: History, answers_all: bool) -> None:
        self._channel = channel
        self._history = history
        self._answers_all = answers_all

    async def read(self, said: Said, chat: Chat, bot: Bot, joined_ms: int) -> Inbound:
        """It notes the message's thread in `chat`."""
        follows_on = chat.threads.get(said.thread, False)
        is_ours = follows_on or chat.direct or self._answers_all or said.names(bot.ids)
        parent = None if follows_on else await self._parent(said, is_needed=not is_ours)
        is_ours = is_ours or bool(parent and parent.sender in bot.ids)
        verdict = None if is_ours else Verdict("silent", "not addressed to the bot")
        files: tuple[RemoteFile, ...] = ()
        try:
            text, files = content.read(said, bot.ids)
        except ODD as error:
            text, verdict = said.content, _rejection(error)
        if said.at_ms < joined_ms:
            verdict = Verdict("silent", "written before the bot is known to have been there")
        elif not (text or files or verdict):
            verdict = Verdict("silent", "it has no text or file")
        if said.thread:
            chat.note_thread(said.thread, not verdict)
        quoted = _text(parent) if parent and not verdict else ""
        return Inbound(
            address=base.address(self._channel, said.chat, said.root),
            text=text[:_UNANSWERED_CHARS] if verdict else text,
            key=said.id,  # never the event's id, which can differ when it comes again
            origin="person" if said.by_person else "bot",
            sender=said.sender,
            envelope=Envelope("", chat.direct, quoted, said.id),
            files=() if verdict else files,
            sent_at_ms=said.at_ms,
            verdict=verdict,
        )

    async def _parent(self, said: Said, *, is_needed: bool) -> Said | None:
        """A quotation is a courtesy. Whether it answers the bot must not be guessed."""
        if not said.parent:
            return None
        try:
            return await self._history.message(said.parent)
        except CallFailed as error:
            if is_needed and not is_lasting(error):
                raise
            return None

    def unreadable(self, what: object, error: Exception) -> Inbound:
        raw, conversation = json.dumps(what, default=repr), f"{self._channel}:events"
        return Inbound(
            address=Address(self._channel, conversation, conversation),
            text=recordable(raw, 2_000),
            key=f"unreadable:{sha256(raw.encode()).hexdigest()[:32]}",
            origin="bot",
            verdict=_rejection(error),
        )


def _rejection(error: Exception) -> Verdict:
    return Verdict("rejected", recordable(f"it cannot be read ({describe(error)})", 200))


def _text(said: Said) -> str:
    try:
        text, files = content.read(said, frozenset())
    except ODD:
        return ""
    return text or " ".join(f"[{file.name}]" for file in files)


def joined_ms(history: Sequence[Said], bot: Bot) -> int | None:
    """Feishu does not say when a bot joined a group. The notice of its invitation shows it, and
    failing that the first mention of it, since only a member can be mentioned."""
    invited = [said.at_ms for said in history if said.kind == "system" and _invites(said, bot)]
    named = [said.at_ms for said in history if said.names(bot.ids)]
    return min(invited[-1:] + named[:1], default=None)


def _invites(notice: Said, bot: Bot) -> bool:
    try:
        return bot.name in json.loads(notice.content)["to_chatters"]
    except ODD:
        return False
