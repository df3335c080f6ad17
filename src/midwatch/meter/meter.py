"""Admits each model call against the budgets, and sees that its outcome is stored."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from midwatch.core import http
from midwatch.core.clock import Clock
from midwatch.core.errors import CallRefused, CommitUnknown, StoreRefused, Unavailable
from midwatch.core.protocols import Labels
from midwatch.meter.books import Books
from midwatch.meter.breaker import Breaker
from midwatch.meter.call import Call
from midwatch.meter.prices import Prices
from midwatch.meter.settings import MeterSettings, Upstream
from midwatch.meter.slate import Slate
from midwatch.store.meter import budgets
from midwatch.store.meter.budgets import Cap, Refusal
from midwatch.store.meter.calls import Ending, Outcome
from midwatch.store.store import Store

_PARSE_INLINE_BYTES = 500_000


class Metered:
    """A call that may now be made. Tell it what happens; it is recorded once, whatever does."""

    def __init__(self, call: Call, record: Callable[[Ending], None]) -> None:
        self._call = call
        self._record: Callable[[Ending], None] | None = record

    def answered(self, status: int) -> None:
        self._call.status = status

    def feed(self, chunk: bytes) -> None:
        """A stream's last word ends the call, so that it is stored ahead of the caller's next."""
        if self._record:
            self._call.reading.feed(chunk)
            if self._call.reading.over:
                self.end()

    def end(self, outcome: Outcome | None = None, why: str | None = None) -> None:
        if record := self._record:
            self._record = None
            ending = self._call.unknown("failed", "its reply could not be read")
            try:
                ending = self._call.ending(outcome, why)
            finally:
                record(ending)

    def broke(self, error: BaseException) -> None:
        if isinstance(error, http.NEVER_SENT):
            self._call.was_sent = False
            self.end("failed", "the upstream could not be reached")
        elif isinstance(error, asyncio.CancelledError):
            self.end("abandoned", "the caller went away")
        elif isinstance(error, TimeoutError):
            self.end("failed", "it ran out of time")
        else:
            self.end("failed", f"the connection broke ({type(error).__name__})")


class Meter:
    """Making one takes a while, and blocks."""

    def __init__(
        self,
        upstreams: Mapping[str, Upstream],
        settings: MeterSettings,
        state: Path,
        store: Store,
        clock: Clock,
    ) -> None:
        self.upstreams = upstreams
        self.books = Books(store, Slate(state))
        self._settings = settings
        self._caps = settings.all_caps(upstreams)
        self._prices = {name: Prices(up.upstream, up.prices) for name, up in upstreams.items()}
        self._breaker = Breaker(settings.breaker, clock)
        self._store = store
        self._under_way = 0
        self._ended = asyncio.Event()

    @asynccontextmanager
    async def call(
        self, upstream: str, body: bytes, labels: Labels, *, writes: bool = True
    ) -> AsyncIterator[Metered]:
        """Raises CallRefused, or Unavailable if a budget cannot be checked. A call that `writes`
        nothing, such as an embedding, reserves no output."""
        self.books.need_room()
        output = self._settings.default_max_tokens * writes
        now = self._store.read.now_ms()
        make = partial(Call, upstream, body, labels, self._prices[upstream], output, now)
        is_large = len(body) > _PARSE_INLINE_BYTES
        call = await asyncio.to_thread(make) if is_large else make()
        caps = [cap for cap in self._caps if cap.scope_of(call.charge)]
        target = f"{call.opening.model or 'an unnamed model'} at {upstream}"
        # The gateway's own turns have their own limits, and no second retry layer.
        looping = None if labels.message else self._breaker.refusal(target, call.sameness)
        if refusal := looping or _unpriced(call, caps, target):
            with suppress(StoreRefused, CommitUnknown):  # the store reports it; the caller is told
                await self._store.transact(budgets.refuse, refusal)
            raise _error(refusal)
        keys = await asyncio.to_thread(call.study) if is_large else None

        def record(ending: Ending) -> None:
            self.books.settle(call, ending)
            if call.was_sent and not labels.message:
                self._breaker.note(target, call.sameness, ending.outcome, billed=call.may_be_billed)

        metered = Metered(call, record)
        self._under_way += 1
        try:
            if is_large or not self.books.admit(call, caps):
                keys = call.study() if keys is None else keys
                if refusal := await self.books.reserve(call, caps, keys):
                    raise _error(refusal)
            call.was_sent = True
            yield metered
        except CallRefused:
            raise
        except Unavailable:
            metered.end("failed", "the store could not take its reservation")
            raise
        except BaseException as error:
            metered.broke(error)
            raise
        else:
            metered.end()
        finally:
            self._under_way -= 1
            self._ended.set()

    async def drain(self) -> None:
        """Until every call has ended, and is stored."""
        while self._under_way:
            await self._ended.wait()
            self._ended.clear()
        await self.books.drain()


def _unpriced(call: Call, caps: list[Cap], target: str) -> Refusal | None:
    cap = next((cap for cap in caps if cap.unit == "usd"), None)
    if cap is None or call.has_price:
        return None
    model = json.dumps(call.opening.model or "*", ensure_ascii=False)
    return Refusal(
        "no-price",
        target,
        f"{target} has no known price, so {cap.key} could not be held. Give it one in the "
        "gateway's config, in dollars for a million tokens: under "
        f"[models.{call.opening.upstream}] write prices.{model} = {{ input = 3, output = 15 }}",
    )


def _error(refusal: Refusal) -> CallRefused:
    status = 429 if refusal.code == "loop" else 402
    return CallRefused(refusal.detail, status, refusal.code, refusal.wait_s)
