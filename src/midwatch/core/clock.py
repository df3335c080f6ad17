"""The one source of time. Durations are monotonic; stored instants are UTC milliseconds."""

import asyncio
import time
from datetime import UTC, datetime


class Clock:
    """The real clock. Tests inject a subclass that they move by hand."""

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic(self) -> float:
        return time.monotonic()

    def agreed_ms(self, server_ms: int) -> int:
        """The time by which machines that share a database go: its server's."""
        return server_ms

    def call_later(self, delay_s: float, event: asyncio.Event) -> asyncio.Handle:
        """Set `event` after `delay_s`, unless the handle is cancelled first."""
        return asyncio.get_running_loop().call_later(delay_s, event.set)

    async def wait(self, event: asyncio.Event, at_most_s: float) -> None:
        """Wait until someone sets `event` or the time is up, and leave it clear."""
        if not event.is_set():
            timer = self.call_later(at_most_s, event)
            try:
                await event.wait()
            finally:
                timer.cancel()
        event.clear()

    async def sleep(self, delay_s: float) -> None:
        await self.wait(asyncio.Event(), delay_s)


def instant(ms: int) -> datetime:
    return datetime.fromtimestamp(ms / 1000, UTC)


def spoken(seconds: float) -> str:
    """A duration for a person: 45 s, 12 min, 3 h, 7 d."""
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if abs(seconds) >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def outage_backoff_s(tries: int, outage_s: float) -> float:
    """1, 2, 4 s, at most 8 s in an outage's first minute, and never more than a minute."""
    return min(2.0 ** min(tries - 1, 6), max(8.0, outage_s / 8), 60.0)
