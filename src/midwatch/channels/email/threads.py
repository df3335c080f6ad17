"""Which thread a mail is in, and what our mail must say to stay in it."""

import re
from collections.abc import Mapping
from hashlib import sha256

import msgspec

from midwatch.channels.email.addresses import THREAD, domain

# Ours name their thread, since some mail programs refer only to the mail that they answer.
OUR_ID = re.compile(rf"<midwatch\.(?:({THREAD})\.)?[0-9a-f]{{24}}@([a-z0-9.-]+)>")
REMEMBERED = 500
_ID = re.compile(r"<[!-;=?-~]{1,500}>")
_REFERENCES = 10
_CURSOR = "thread/"


class Parent(msgspec.Struct, frozen=True):
    """The mail that ours answers. As JSON it is the `reply_to` of an envelope."""

    subject: str
    references: tuple[str, ...]  # its own id is the last
    at_ms: int

    def dump(self) -> str:
        return msgspec.json.encode(self).decode()


def load(parent: str) -> Parent:
    return msgspec.json.decode(parent, type=Parent)


def our_id(own: str, thread: str, key: str) -> str:
    unique = sha256(key.encode()).hexdigest()[:24]
    return f"<midwatch.{f'{thread}.' if thread else ''}{unique}@{domain(own)}>"


def ids(header: str) -> list[str]:
    return _ID.findall(header)


def thread_of(references: list[str], key: str) -> str:
    """Nothing, for an answer to a post that was in no thread."""
    for each in reversed(references):
        if ours := OUR_ID.fullmatch(each):
            return ours[1] or ""
    return sha256((references[0] if references else key).encode()).hexdigest()[:12]


def shortened(references: list[str]) -> tuple[str, ...]:
    return (*references[:1], *references[1:][1 - _REFERENCES :])


def remember(cursors: Mapping[str, str], conversation: str, parent: str) -> dict[str, str | None]:
    """Moves that keep a thread's latest mail, for the sends that come with no `reply_to`."""
    name = _CURSOR + conversation
    others = [each for each in cursors if each.startswith(_CURSOR) and each != name]
    if len(others) < REMEMBERED:
        return {name: parent}
    return {name: parent, min(others, key=lambda each: load(cursors[each]).at_ms): None}


def recall(cursors: Mapping[str, str], conversation: str) -> str:
    return cursors.get(_CURSOR + conversation, "")
