"""Admits each model call against the budgets, and sees that its outcome is stored."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from hashlib import sha256

from midwatch.core import http
from midwatch.core.clock import Clock
from midwatch.core.errors import CallRefused, CommitUnknown, StoreRefused, Unavailable, describe
from midwatch.core.logs import log
from midwatch.core.protocols import Labels
from midwatch.meter import loose, prompts
from midwatch.meter.breaker import Breaker
from midwatch.meter.call import Call
from midwatch.meter.prices import Prices
from midwatch.meter.settings import MeterSettings, Upstream
from midwatch.meter.totals import Totals
from midwatch.store.meter.budgets import ALL, EACH_CONVERSATION, Cap, Refusal
from midwatch.store.meter.calls import Ending, Opening, Outcome
from midwatch.store.store import Store

_PARSE_INLINE_BYTES = 500_000
_STORE_WITHIN_S = 10
_MOST_UNRECORDED = 1_000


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
            record(self._call.ending(outcome, why))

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
        self, upstreams: Mapping[str, Upstream], settings: MeterSettings, store: Store, clock: Clock
    ) -> None:
        self.upstreams = upstreams
        self.totals = Totals()
        self._settings = settings
        self._caps = settings.all_caps(upstreams)
        self._prices = {name: Prices(up.upstream, up.prices) for name, up in upstreams.items()}
        self._breaker = Breaker(settings.breaker, clock)
        self._store = store
        self._clock = clock
        self._unrecorded: set[asyncio.Task[None]] = set()
        self._under_way = 0
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def call(
        self, upstream: str, body: bytes, labels: Labels, *, writes: bool = True
    ) -> AsyncIterator[Metered]:
        """Raises CallRefused, or Unavailable if a budget cannot be checked. A call that `writes`
        nothing, such as an embedding, reserves no output."""
        if len(body) > _PARSE_INLINE_BYTES:
            call, same = await asyncio.to_thread(self._read, upstream, body, labels, writes)
        else:
            call, same = self._read(upstream, body, labels, writes)
        caps = self._caps_on(call.opening)
        target = f"{call.opening.model or 'an unnamed model'} at {upstream}"
        # The gateway's own turns have their own limits, and no second retry layer.
        looping = None if labels.message else self._breaker.refusal(target, same)
        if refusal := looping or _unpriced(call, caps, target):
            await self._note(refusal)
            raise _error(refusal)

        def record(ending: Ending) -> None:
            self._record(call, ending)
            if call.was_sent and ending.outcome != "abandoned" and not labels.message:
                failed = ending.outcome == "failed"
                self._breaker.note(target, same, failed=failed, billed=call.may_be_billed)

        metered = Metered(call, record)
        self._under_way += 1
        try:
            await self._begin(call, caps)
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
            self._changed.set()

    def _read(self, upstream: str, body: bytes, labels: Labels, writes: bool) -> tuple[Call, bytes]:
        try:
            request = prompts.read(upstream, loose.decode(body) or {}, len(body))
        except RecursionError:  # the upstream will say what it thinks of that
            request = prompts.read(upstream, {}, len(body))
        most = request.max_tokens
        output = (self._settings.default_max_tokens if most is None else most) * request.choices
        prices, now = self._prices[upstream], self._clock.now_ms()
        same = sha256(body)
        same.update(repr((upstream, labels.conversation)).encode())
        return Call(request, len(body), labels, prices, output * writes, now), same.digest()

    def _caps_on(self, call: Opening) -> list[Cap]:
        scopes = (ALL, EACH_CONVERSATION, f"upstream {call.upstream}", f"lane {call.lane}")
        return [cap for cap in self._caps if cap.scope in scopes]

    async def _begin(self, call: Call, caps: list[Cap]) -> None:
        """With no budget to hold, a failing store stops no call. It is recorded later."""
        if len(self._unrecorded) >= _MOST_UNRECORDED:
            raise CallRefused("too many calls wait to be recorded: the store is failing", 503)
        try:
            async with asyncio.timeout(_STORE_WITHIN_S):
                keys = call.search.wanted()
                refusal = await self._store.meter.begin(call.opening, caps, keys, call.link)
        except (Unavailable, TimeoutError) as error:
            cause = str(error) or "the store does not answer"
            if caps:
                raise Unavailable(f"its budget cannot be checked: {cause}") from None
            log(logging.WARNING, "call.unrecorded", call=call.opening.id, error=cause)
            return
        if refusal:
            raise _error(refusal)

    async def _note(self, refusal: Refusal) -> None:
        with suppress(StoreRefused, CommitUnknown):  # which the store reports; the caller is told
            await self._store.meter.refuse(refusal)

    def _record(self, call: Call, ending: Ending) -> None:
        opening, conversation, store = call.opening, call.conversation, self._store

        def done(task: asyncio.Task[None]) -> None:
            self._unrecorded.discard(task)
            self._changed.set()
            if (
                error := Unavailable("the gateway stopped")
                if task.cancelled()
                else task.exception()
            ):
                why = describe(error)
                log(logging.ERROR, "call.lost", call=opening.id, nano=ending.nano, error=why)

        write = store.persist(lambda _: store.meter.end(opening, conversation, ending), None)
        self._unrecorded.add(task := asyncio.create_task(write))
        task.add_done_callback(done)
        self.totals.add(opening, ending)

    async def drain(self) -> None:
        """Until every call has ended, and is stored."""
        while self._under_way or self._unrecorded:
            await self._changed.wait()
            self._changed.clear()

    async def close(self) -> None:
        for task in self._unrecorded:
            task.cancel()
        await asyncio.gather(*self._unrecorded, return_exceptions=True)  # each logs its own end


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
