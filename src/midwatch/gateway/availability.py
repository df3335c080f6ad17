"""Whether the agent can take a turn. While it cannot, nothing is leased and no attempt is spent."""

import asyncio
from collections.abc import Callable

from midwatch.core.clock import Clock, outage_backoff_s, spoken
from midwatch.core.errors import AgentBusy, AgentDown
from midwatch.core.protocols import Agent
from midwatch.core.secrets import recordable
from midwatch.core.work import Problem

_CHECK_WHILE_UP_S = 30
_BUSY_IS_NORMAL_S = 60
_LONGEST_PAUSE_S = 300  # one message's Retry-After holds up every chat


class Availability:
    def __init__(self, agent: Agent, clock: Clock) -> None:
        self.is_up = True
        self._agent = agent
        self._clock = clock
        self._check_now = asyncio.Event()
        self._error: AgentDown | None = None
        self._since: float | None = None
        self._refusals = 0
        self._pause_s = 0.0

    def refused(self, error: AgentDown) -> None:
        """A turn could not begin."""
        if self.is_up:
            self._refusals += 1
            self._go_down(error)
            asked_s = error.wait_s if isinstance(error, AgentBusy) else 0
            asked_s = min(asked_s, _LONGEST_PAUSE_S)
            self._pause_s = max(asked_s, outage_backoff_s(self._refusals, self._down_s()))
            self._check_now.set()

    def doubt(self) -> None:
        """The agent vanished during a turn. Look before spending anyone's next attempt."""
        self.is_up = False
        self._check_now.set()

    def worked(self) -> None:
        self._refusals = 0
        if self.is_up:
            self._since = None

    async def run(self, on_up: Callable[[], None]) -> None:
        while True:
            self._check_now.clear()
            if self._pause_s:
                await self._clock.sleep(self._pause_s)
                self._pause_s = 0
            try:
                await self._agent.check()
            except AgentDown as error:
                self._go_down(error)
                await self._clock.sleep(1 if self._down_s() < 300 else 5)
                continue
            if not self._pause_s:
                self.is_up, self._error = True, None
                if not self._refusals:
                    self._since = None
                on_up()
                await self._clock.wait(self._check_now, _CHECK_WHILE_UP_S)

    def _go_down(self, error: AgentDown) -> None:
        self.is_up, self._error = False, error
        if self._since is None:
            self._since = self._clock.monotonic()

    def _down_s(self) -> float:
        return 0 if self._since is None else self._clock.monotonic() - self._since

    def problems(self) -> list[Problem]:
        briefly_busy = isinstance(self._error, AgentBusy) and self._down_s() < _BUSY_IS_NORMAL_S
        if self._error is None or briefly_busy:
            return []
        detail = f"for {spoken(self._down_s())}: {recordable(str(self._error))}. Messages wait."
        return [Problem("agent-down", f"the agent has been unavailable {detail}")]
