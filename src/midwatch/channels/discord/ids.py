"""Discord's ids, which sort by time, and conversations: NAME:CHANNEL and NAME:CHANNEL:THREAD."""

import re
from typing import Any

from midwatch.channels.base import address
from midwatch.core.errors import InvalidInput
from midwatch.core.work import Address

_EPOCH_MS = 1_420_070_400_000
ID = "[1-9][0-9]{0,19}"


def is_id(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(ID, value) is not None


def checked(value: object) -> str:
    if not is_id(value):
        raise ValueError(f"{value!r:.40} is not an id")
    return str(value)


def number(thing: Any, field: str = "id") -> int:
    """0 if it has no such id."""
    return int(thing[field]) if isinstance(thing, dict) and is_id(thing.get(field)) else 0


def time_ms(snowflake: str) -> int:
    return (int(snowflake) >> 22) + _EPOCH_MS


def before(at_ms: int) -> int:
    """Lower than the id of anything made at or after that instant."""
    return max(((at_ms - _EPOCH_MS) << 22) - 1, 0)


def parse(conversation: str) -> Address:
    if not (found := re.fullmatch(f"([^:]+):({ID})(?::({ID}))?", conversation)):
        name = conversation.partition(":")[0]
        raise InvalidInput(
            f"{conversation!r} is not a Discord conversation. Write {name}:CHANNEL_ID, or "
            f"{name}:CHANNEL_ID:THREAD_ID, with numeric ids."
        )
    return address(found[1], found[2], found[3] or "")


def target(where: Address) -> str:
    """To Discord a thread is a channel."""
    return where.conversation.rpartition(":")[2]
