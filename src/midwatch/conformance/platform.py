"""What the suite needs of the other side: a real server, or an imitation of one."""

import asyncio
import time
from typing import Literal

from midwatch.core.clock import Clock
from midwatch.core.types import Attachment

Who = Literal["person", "stranger", "bot"]
Fault = Literal["lose", "limit", "reject", "outage"]


class FastClock(Clock):
    """For an imitation that shares it: waits then take a fraction of the time."""

    def __init__(self, speed: float = 20) -> None:
        self._speed = speed
        self._began, self._began_ms = time.monotonic(), super().now_ms()

    def monotonic(self) -> float:
        return self._began + (time.monotonic() - self._began) * self._speed

    def now_ms(self) -> int:
        return self._began_ms + round(1000 * (self.monotonic() - self._began))

    def agreed_ms(self, server_ms: int) -> int:
        return self.now_ms()

    def call_later(self, delay_s: float, event: asyncio.Event) -> asyncio.Handle:
        return super().call_later(delay_s / self._speed, event)


class Platform:
    """One chat, in which a person, a stranger and a bot can write to the agent."""

    clock: Clock = Clock()
    hook_url = ""  # where the gateway takes this channel's calls. The suite sets it first

    #: Whether a key or a read-back settles a send whose answer was lost, so that it shows once.
    settles_unknown = True
    #: Whether the gateway holds a connection or polls, and so can know that it is deaf.
    is_listened_to = True
    #: The chat's id for `read_back`.
    chat = ""
    #: How long the chat is left alone after a "limit".
    limit_s: float = 3
    #: What becomes of the agent's next send. After any but "outage" the platform sets it to None.
    #: lose: take it, and cut the line. limit: ask for a wait. reject: refuse it for good, in every
    #: form, until the suite sets None. outage: fail as a server that is down does.
    fault: Fault | None = None

    def table(self) -> str:
        """The channel's keys in TOML, with `kind`. It allows the person and the bot."""
        raise NotImplementedError

    def read_back(self) -> str | None:
        """The witness's keys in TOML, without `kind`; None if the platform has no read-back."""
        return None

    async def say(self, text: str, by: Who = "person", file: Attachment | None = None) -> None:
        """Do not wait for the gateway. Deliver as the platform does, with its retries."""
        raise NotImplementedError

    async def redeliver(self) -> None:
        """Offer again all that has been said, in whatever way the platform can repeat itself."""
        raise NotImplementedError

    async def replies(self) -> list[str | Attachment]:
        """The agent's messages that now show in the chat, oldest first."""
        raise NotImplementedError

    async def pings(self) -> list[str]:
        """Each group that the agent's messages have notified, or header that they have added."""
        return []

    async def cut_off(self, is_cut: bool) -> None:
        """Drop the gateway's connections, and refuse new ones; or end that."""
        raise NotImplementedError
