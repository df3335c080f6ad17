"""Which channel a conversation belongs to, and how a reply is cut up for it."""

import asyncio
from collections.abc import Mapping

from midwatch.core.protocols import Channel
from midwatch.core.types import Reply
from midwatch.core.work import LOCAL, Address, Part

_SPLIT_INLINE_CHARS = 1_000


class Routes:
    """A platform's conversations are named `CHANNEL:...`. Every other name is the HTTP API's."""

    def __init__(self, channels: Mapping[str, Channel]) -> None:
        self.channels = channels

    def address(self, conversation: str) -> Address:
        prefix, colon, _ = conversation.partition(":")
        if colon and prefix in self.channels:
            return self.channels[prefix].address(conversation)
        return Address(LOCAL, conversation, conversation)

    async def split(self, address: Address, reply: Reply) -> tuple[Part, ...]:
        if address.channel == LOCAL:
            text = (Part(reply.text),) if reply.text.strip() else ()
            return text + tuple(Part(attachment=file) for file in reply.attachments)
        split = self.channels[address.channel].split
        if len(reply.text) <= _SPLIT_INLINE_CHARS:
            return split(reply)
        return await asyncio.to_thread(split, reply)
