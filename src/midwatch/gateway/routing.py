"""Which channel a conversation belongs to, and how a reply is cut up for it."""

import asyncio
import re
from collections.abc import Mapping

from midwatch.core import limits
from midwatch.core.errors import InvalidInput
from midwatch.core.protocols import Channel
from midwatch.core.types import Reply
from midwatch.core.work import LOCAL, OURS, Address, Part

_SPLIT_INLINE_CHARS = 1_000
_CHAT_ID = re.compile(r"-?[0-9]+")


class Routes:
    """A platform's conversations are named `CHANNEL:...`. Every other name is the HTTP API's."""

    def __init__(self, channels: Mapping[str, Channel]) -> None:
        self.channels = channels

    def address(self, conversation: str) -> Address:
        prefix, colon, _ = conversation.partition(":")
        if colon and prefix in self.channels:
            return self.channels[prefix].address(conversation)
        return Address(LOCAL, conversation, conversation)

    def destination(self, conversation: str) -> Address:
        """For what is sent unasked, where a mistyped name would be "delivered" to nobody."""
        limits.check_name("to", conversation)
        is_channel = conversation.casefold() in map(str.casefold, self.channels)
        address = self.address(conversation)
        if is_channel or conversation.startswith(OURS) or self.looks_mistyped(address):
            raise InvalidInput(
                f"to: {conversation!r} is on no channel. Write CHANNEL:CHAT, where the channels "
                f"are: {', '.join(self.channels) or 'none'}"
            )
        return address

    def looks_mistyped(self, address: Address) -> bool:
        name = address.conversation
        like_a_chat = ":" in name or bool(self.channels and _CHAT_ID.fullmatch(name))
        return address.channel == LOCAL and like_a_chat

    async def split(self, address: Address, reply: Reply) -> tuple[Part, ...]:
        if address.channel == LOCAL:
            text = (Part(reply.text),) if reply.text.strip() else ()
            return text + tuple(Part(attachment=file) for file in reply.attachments)
        split = self.channels[address.channel].split
        if len(reply.text) <= _SPLIT_INLINE_CHARS:
            return split(reply)
        return await asyncio.to_thread(split, reply)
