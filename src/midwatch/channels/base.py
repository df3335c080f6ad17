"""What every channel has: its table in the config, and the shape of its addresses."""

import re
from typing import Annotated, ClassVar, Literal

from midwatch.core.clock import Clock
from midwatch.core.config import Settings
from midwatch.core.protocols import Channel, ReadBack
from midwatch.core.work import Address, Seen, Send
from midwatch.store.accept import id_time


def _senders(value: object) -> frozenset[str]:
    if not isinstance(value, list) or not all(type(item) in (int, str) for item in value):
        raise ValueError('must be a list of sender ids, such as [12345], or ["*"] for everyone')
    typed = frozenset(str(item).strip() for item in value)
    # A mail's sender is known in lower case, to the gateway and the witness alike.
    return typed | {each.lower() for each in typed if re.fullmatch("[^@]+@[^@]+", each)}


Senders = Annotated[frozenset[str], _senders]
HOW_TO_FIND_AN_ID = "Write to the bot once: the gateway's log then shows your id."
NUMERIC_IDS = f"numeric user ids, since names can change hands. {HOW_TO_FIND_AN_ID}"


def check_senders(senders: frozenset[str], shape: str, wanted: str, key: str = "allow") -> None:
    """One that is mistyped would match nobody. `shape` is a regular expression."""
    for sender in sorted(senders):
        if not (re.fullmatch(shape, sender) or (sender, key) == ("*", "allow")):
            raise ValueError(f"{key} holds {sender!r}, but takes {wanted}")


def address(channel: str, chat: int | str, thread: int | str | None = None) -> Address:
    whole = f"{channel}:{chat}"
    return Address(channel, f"{whole}:{thread}" if thread else whole, whole)


class Arrival(Seen, frozen=True, kw_only=True):
    """No message: `sender` joined the chat, or was invited. A channel takes nothing earlier."""

    by_person: bool = False


class ReadBackSettings(Settings, frozen=True, kw_only=True):
    """How the witness reaches the platform, with a credential of its own."""

    def url(self) -> str:
        """Of the server that it asks."""
        raise NotImplementedError

    def build(self, clock: Clock) -> ReadBack:
        raise NotImplementedError


class ChannelSettings(Settings, frozen=True, kw_only=True):
    read_back: ClassVar[type[ReadBackSettings] | None] = None

    allow: Senders = frozenset()
    on_unknown: Literal["resend", "hold"] = "resend"
    preview: bool = True

    def needs_hooks(self) -> bool:
        """Whether the platform calls us, and so needs `hooks_listen`."""
        return False

    def build(self, name: str, clock: Clock) -> Channel:
        """It must not touch the network: `Channel.open` is for that."""
        raise NotImplementedError


def first_try_ms(send: Send) -> int:
    """No try was made before this. `doubt_since_ms` may be much later: a crash is recorded only
    at the next start."""
    return id_time(send.message)
