"""Takes each stored part to a receipt, or to a recorded reason why it has none."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Protocol

from midwatch.core.clock import Clock
from midwatch.core.errors import describe
from midwatch.core.protocols import Sender
from midwatch.core.secrets import recordable
from midwatch.core.work import Delivered, Send, SendResult, Undelivered
from midwatch.store.sends import SendLease

SLOTS_PER_CHANNEL = 16
_LOOK_AGAIN_S = 5
_WORTH_STAYING_S = 2  # when draining, a part that falls due this soon is still sent


class Ledger(Protocol):
    """Where the parts are kept: the gateway's replies, or the witness's pages."""

    def on_work(self, wake: Callable[[], None]) -> None:
        """Call `wake` whenever there may be something new to lease."""

    async def lease(self, free: Mapping[str, int]) -> SendLease:
        """Record that these are being sent, up to so many for each sender."""

    async def settle(self, send: Send, result: SendResult) -> None: ...

    def holds(self, send: Send) -> bool:
        """False if another process may have taken it over, as after a freeze."""


class Outbox:
    """The only layer that retries a send. Every wait is in the ledger, and outlasts a restart."""

    def __init__(
        self, ledger: Ledger, senders: Mapping[str, Sender], repeat_mark: str, clock: Clock
    ) -> None:
        self._ledger = ledger
        self._senders = senders
        self._repeat_mark = repeat_mark
        self._clock = clock
        self._busy: Counter[str] = Counter()
        self._wake = asyncio.Event()
        self._draining = False
        ledger.on_work(self._wake.set)

    def drain(self) -> None:
        """Make `run` return once nothing more can be sent soon."""
        self._draining = True
        self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while self._senders:
                last_look = self._draining and not self._busy.total()
                free = {name: SLOTS_PER_CHANNEL - self._busy[name] for name in self._senders}
                lease = await self._ledger.lease(free)
                for send in lease.sends:
                    self._busy[send.address.channel] += 1
                    tasks.create_task(self._deliver(send))
                wait_s = _LOOK_AGAIN_S if lease.next_due_s is None else lease.next_due_s
                if last_look and not lease.sends and wait_s > _WORTH_STAYING_S:
                    return
                await self._clock.wait(self._wake, min(wait_s, _LOOK_AGAIN_S))

    async def _deliver(self, send: Send) -> None:
        try:
            result = await self._try(send, self._senders[send.address.channel])
        except Exception as error:  # noqa: BLE001 (it becomes the send's recorded outcome)
            result = Undelivered("unknown", describe(error))
        if isinstance(result, Undelivered):
            result = Undelivered(result.kind, recordable(result.error), result.wait_s)
        await self._ledger.settle(send, result)
        self._busy[send.address.channel] -= 1
        self._wake.set()

    async def _try(self, send: Send, sender: Sender) -> SendResult:
        found = "safe" if send.doubt_since_ms is None else await sender.resolve(send)
        if isinstance(found, Delivered):
            return found
        if not self._ledger.holds(send):
            return Undelivered("refused", "its lease lapsed before it could be sent")
        if found == "safe":
            return await sender.send(send, None)
        if sender.on_unknown == "hold" and not send.insist:
            return Undelivered("held", "the reply may or may not have arrived, and was not resent")
        return await sender.send(send, self._repeat_mark)
