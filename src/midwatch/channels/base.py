"""What every channel's table in the config has."""

from typing import Annotated, Literal

from midwatch.core.clock import Clock
from midwatch.core.config import Settings
from midwatch.core.protocols import Channel


def _senders(value: object) -> frozenset[str]:
    if not isinstance(value, list) or not all(type(item) in (int, str) for item in value):
        raise ValueError('must be a list of sender ids, such as [12345], or ["*"] for everyone')
    return frozenset(str(item).strip() for item in value)


class ChannelSettings(Settings, frozen=True, kw_only=True):
    allow: Annotated[frozenset[str], _senders] = frozenset()
    on_unknown: Literal["resend", "hold"] = "resend"

    def needs_hooks(self) -> bool:
        """Whether the platform calls us, and so needs `hooks_listen`."""
        return False

    def build(self, name: str, clock: Clock) -> Channel:
        raise NotImplementedError
