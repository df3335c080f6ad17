"""Conversations are CHANNEL:CHAT and CHANNEL:CHAT:THREAD. A message is CHAT:TS.

A `ts` is both a message's id and its time. As a float it would lose its last digits.
"""

import re

from midwatch.core.errors import InvalidInput

CHAT = re.compile(r"[CDG][A-Z0-9]{1,30}")
_TS = re.compile(r"[0-9]{1,11}\.[0-9]{6}")
_NAME = re.compile(rf"[^:]+:({CHAT.pattern})(?::({_TS.pattern}))?")


def parse(conversation: str) -> tuple[str, str | None]:
    if not (found := _NAME.fullmatch(conversation)):
        channel = conversation.partition(":")[0]
        raise InvalidInput(
            f"{conversation!r} is not a Slack conversation. Write {channel}:C0123ABCD with the "
            f"chat's id, or {channel}:C0123ABCD:1700000000.000100 for a thread."
        )
    return found[1], found[2]


def message_id(chat: str, ts: str) -> str:
    return f"{chat}:{ts}"


def is_direct(chat: str) -> bool:
    return chat.startswith("D")


def micros(ts: object) -> int:
    """0 for what is no `ts`."""
    return int(ts.replace(".", "")) if isinstance(ts, str) and _TS.fullmatch(ts) else 0


def as_ts(at_us: int) -> str:
    return "{}.{:06}".format(*divmod(max(at_us, 0), 1_000_000))
