"""The witness's own bugs, and a config that it has refused, as findings."""

import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator

from midwatch.core.clock import Clock
from midwatch.core.errors import describe
from midwatch.core.logs import log
from midwatch.core.secrets import recordable
from midwatch.witness.results import Finding

_AFTER_A_FAULT_S = 5
_FAULT_S = 60

Job = Callable[[], Awaitable[None]]


class OwnTroubles:
    def __init__(self, clock: Clock) -> None:
        self.config_error: str | None = None
        self._clock = clock
        self._faults: dict[str, tuple[float, str]] = {}

    async def tended(self, name: str, job: Job) -> None:
        """A bug in one part must not end the others, which can still tell somebody of it."""
        while True:
            try:
                return await job()
            except Exception as error:  # noqa: BLE001 (it becomes a finding)
                log(logging.CRITICAL, "witness.fault", part=name, traceback=traceback.format_exc())
                self._faults[name] = (self._clock.monotonic(), recordable(describe(error)))
                await self._clock.sleep(_AFTER_A_FAULT_S)

    def faults(self) -> list[str]:
        now, faults = self._clock.monotonic(), self._faults.items()
        return [f"its {name} failed: {said}" for name, (at, said) in faults if now - at < _FAULT_S]

    def findings(self) -> Iterator[Finding]:
        if faults := self.faults():
            yield Finding(
                code="witness-fault",
                subject="the witness",
                detail="a part of it has run into a bug, and is being started again",
                evidence="; ".join(faults),
                action="Report it, with the traceback from its log.",
                confirm_s=0,
            )
        if self.config_error:
            yield Finding(
                code="config-invalid",
                subject="the witness's config",
                detail="it cannot be used as it is now, so the last good one still runs",
                evidence=self.config_error,
                action="Mend it. The witness would refuse to start with it.",
                confirm_s=120,  # someone may be in the middle of editing it
            )
