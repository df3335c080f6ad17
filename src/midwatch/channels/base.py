"""What every channel's table in the config has."""

from typing import Annotated, ClassVar, Literal

from midwatch.core.clock import Clock
from midwatch.core.config import Settings
from midwatch.core.protocols import Channel, ReadBack
from midwatch.core.work import Seen, Send
from midwatch.store.accept import id_time


def _senders(value: object) -> frozenset[str]:
    if not isinstance(value, list) or not all(type(item) in (int, str) for item in value):
        raise ValueError('must be a list of sender ids, such as [12345], or ["*"] for everyone')
    return frozenset(str(item).strip() for item in value)


Senders = Annotated[frozenset[str], _senders]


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
