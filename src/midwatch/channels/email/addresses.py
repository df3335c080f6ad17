"""Conversations are named CHANNEL:ADDRESS, and CHANNEL:ADDRESS:THREAD within a thread."""

import re

from midwatch.core.errors import InvalidInput

# Narrower than the standard: nothing that needs quoting, or that could be read as an encoded word.
_MAILBOX = re.compile(r"(?!.*=\?)[a-z0-9!#$%&'*+/=?^_`{|}~.-]{1,64}@[a-z0-9][a-z0-9.-]{0,126}")
THREAD = "[0-9a-f]{12}"


def normal(text: str) -> str:
    """The address in lower case, or nothing if it is not one that we can write to."""
    return text.lower() if text.isascii() and _MAILBOX.fullmatch(text.lower()) else ""


def domain(mailbox: str) -> str:
    return mailbox.rpartition("@")[2]


def parse(conversation: str) -> tuple[str, str]:
    channel, _, rest = conversation.partition(":")
    correspondent, colon, thread = rest.partition(":")
    if not normal(correspondent) or (colon and not re.fullmatch(THREAD, thread)):
        raise InvalidInput(
            f"{conversation!r} is not an e-mail conversation. Write {channel}:ann@example.org, "
            "or copy a thread's name from `midwatch messages list`."
        )
    return normal(correspondent), thread
