"""Keeps a channel listening, and says when it cannot hear."""

import asyncio
import logging
from collections.abc import Callable, Coroutine

from midwatch.core.clock import Clock, outage_backoff_s, spoken
from midwatch.core.errors import Unavailable, describe
from midwatch.core.logs import log
from midwatch.core.secrets import recordable
from midwatch.core.work import Problem

_BLIP_S = 10
_STEADY_S = 60  # a connection that ends sooner does not reset the backoff
_AFTER_REFUSAL_S = 300


class Refused(Unavailable):
    """The platform will not have our credentials or settings. Say which key to check."""


class Hearing:
    """A connection can be open and deaf, so only `heard` counts as proof that it works."""

    def __init__(self, channel: str, clock: Clock, quiet_s: float) -> None:
        """A working channel calls `heard` at least every `quiet_s`."""
        self._channel = channel
        self._clock = clock
        self._quiet_s = quiet_s
        self._heard_at: float | None = None
        self._began_at = clock.monotonic()
        self._trouble: tuple[float, Exception] | None = None  # since when, and the latest error

    def heard(self) -> None:
        """The platform has just answered, and whatever it had for us is stored."""
        if self._heard_at is None or self._trouble:
            log(logging.INFO, "channel.connected", channel=self._channel)
        self._heard_at, self._trouble = self._clock.monotonic(), None

    async def keep(self, listen: Callable[[], Coroutine[None, None, None]]) -> None:
        """Run `listen` again whenever it ends, fails or falls silent. An error's `wait_s`, if it
        has one, is the least that is waited."""
        try:
            await self._keep(listen)
        finally:  # by the next run, another node will have done the hearing
            self._heard_at = self._trouble = None

    async def _keep(self, listen: Callable[[], Coroutine[None, None, None]]) -> None:
        tries, self._heard_at, self._trouble = 0, None, None
        while True:
            self._began_at, wait_s = self._clock.monotonic(), 0.0
            try:
                await self._attend(listen)
            except Exception as error:  # noqa: BLE001 (reported; no channel may end the gateway)
                wait_s = self._note(error)
            now = self._clock.monotonic()
            was_steady = (self._heard_at or 0) - self._began_at > _STEADY_S
            tries = 1 if was_steady else tries + 1
            outage_s = max(now - self._trouble[0] if self._trouble else 0, 8 * tries)
            await self._clock.sleep(max(wait_s, outage_backoff_s(tries, outage_s)))

    async def _attend(self, listen: Callable[[], Coroutine[None, None, None]]) -> None:
        task, ended = asyncio.create_task(listen()), asyncio.Event()
        task.add_done_callback(lambda _: ended.set())
        try:
            while not task.done():
                if (left_s := self._quiet_s - self._silent_s()) <= 0:
                    raise Unavailable(f"the platform was silent for {spoken(self._quiet_s)}")
                await self._clock.wait(ended, left_s + 0.001)
        finally:
            task.cancel()
            await asyncio.wait([task])
        if task.cancelled():
            raise Unavailable("its connection was cancelled")
        task.result()

    def _silent_s(self) -> float:
        return self._clock.monotonic() - max(self._heard_at or 0, self._began_at)

    def _note(self, error: Exception) -> float:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if self._trouble is None:
            log(logging.WARNING, "channel.failing", channel=self._channel, error=describe(error))
        self._trouble = (self._trouble[0] if self._trouble else self._clock.monotonic(), error)
        return _AFTER_REFUSAL_S if isinstance(error, Refused) else getattr(error, "wait_s", 0)

    def problems(self) -> list[Problem]:
        now, name = self._clock.monotonic(), self._channel
        if self._trouble:
            since, error = self._trouble
            if isinstance(error, Refused):
                return [Problem("channel-refused", recordable(f"{name}: {error}"))]
            if now - since > _BLIP_S or self._heard_at is None:
                detail = f"nothing could be received for {spoken(now - since)}: {describe(error)}"
                return [Problem("channel-down", recordable(f"{name}: {detail}"))]
        elif self._heard_at is not None and now - self._heard_at > self._quiet_s + _BLIP_S:
            detail = f"nothing has been heard for {spoken(now - self._heard_at)}"
            return [Problem("channel-down", f"{name}: {detail}")]
        return []
