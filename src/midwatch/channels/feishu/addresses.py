"""Conversations are named CHANNEL:CHAT, and CHANNEL:CHAT:ROOT in a thread.

A thread goes by its first message and not by its `thread_id`, because only a reply to a message
can be sent into one.
"""

import re

from midwatch.core.errors import InvalidInput

CHAT = r"oc_[\w-]{1,80}"
MESSAGE = r"om_[\w-]{1,80}"
_NAME = re.compile(rf"[^:]+:({CHAT})(?::({MESSAGE}))?", re.A)


def parse(conversation: str) -> tuple[str, str]:
    if not (found := _NAME.fullmatch(conversation)):
        channel = conversation.partition(":")[0]
        raise InvalidInput(
            f"{conversation!r} is not a Feishu conversation. Write {channel}:oc_... with the "
            f"chat's id, or {channel}:oc_...:om_... with the id of a thread's first message."
        )
    return found[1], found[2] or ""
