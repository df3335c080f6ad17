"""The stated limits on input, and the checks that apply them."""

import re

from midwatch.core.errors import InvalidInput, TooLarge

NAME_CHARS = 256
TEXT_CHARS = 262_144
REPLY_CHARS = 1_048_576
NOTICE_CHARS = 1_000
ATTACHMENTS = 10
ATTACHMENT_BYTES = 50_000_000  # of one message or reply, together
REQUEST_BYTES = 8 * 1024 * 1024
CONFIG_BYTES = 1024 * 1024
PAGE_ROWS = 1_000

DEPTH = 3  # of agents that delegate to agents
FAN_OUT = 8  # errands of one turn
HOPS = 50  # errands that come of one message, at whatever remove
OWN_SCHEDULES = 20  # that one conversation's turns have set
SCHEDULES = 10_000
SUMMARY_CHARS = 2_000

# PostgreSQL cannot store NUL, and UTF-8 cannot hold half a surrogate pair.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def storable(text: str) -> str:
    """For text whose author we cannot ask for a correction: mark what no store can hold."""
    return _UNSTORABLE.sub("\ufffd", text)


def check_text(field: str, text: object, limit: int) -> None:
    if not isinstance(text, str):
        raise InvalidInput(f"{field} must be a string, not {type(text).__name__}")
    if len(text) > limit:
        raise TooLarge(f"{field} has {len(text):,} characters; the limit is {limit:,}")
    if found := _UNSTORABLE.search(text):
        if "\udc80" <= found[0] <= "\udcff":  # how Python keeps a byte that it could not decode
            raise InvalidInput(f"{field} is not valid UTF-8")
        raise InvalidInput(f"{field} holds U+{ord(found[0]):04X}, which is not text")


def check_name(field: str, name: str) -> None:
    check_text(field, name, NAME_CHARS)
    if not name.strip():
        raise InvalidInput(f"{field} is empty")
    if _CONTROL.search(name):
        raise InvalidInput(f"{field} holds a control character")
