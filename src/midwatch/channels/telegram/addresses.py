"""Conversations are named CHANNEL:CHAT, and CHANNEL:CHAT:TOPIC in a forum."""

import re

from midwatch.core.errors import InvalidInput

_NAME = re.compile(r"([^:]+):(-?[1-9][0-9]{0,18})(?::([1-9][0-9]{0,18}))?")


def parse(conversation: str) -> tuple[int, int | None]:
    if not (found := _NAME.fullmatch(conversation)):
        channel = conversation.partition(":")[0]
        raise InvalidInput(
            f"{conversation!r} is not a Telegram conversation. Write {channel}:CHAT_ID, or "
            f"{channel}:CHAT_ID:TOPIC_ID, with numeric ids."
        )
    return int(found[2]), int(found[3]) if found[3] else None


def target(conversation: str) -> dict[str, object]:
    chat_id, topic = parse(conversation)
    return {"chat_id": chat_id, "message_thread_id": topic} if topic else {"chat_id": chat_id}
