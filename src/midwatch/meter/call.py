"""One call to a model: what it reserves, and what it is found to have cost."""

import itertools
import secrets

import msgspec
from msgspec.structs import replace

from midwatch.core.protocols import Labels
from midwatch.core.usage import Usage
from midwatch.meter import misses, prompts
from midwatch.meter.linking import Parent, Search
from midwatch.meter.prices import Prices, Tariff
from midwatch.meter.prompts import Request
from midwatch.meter.replies import EMPTY, Reading
from midwatch.store.accept import id_prefix
from midwatch.store.meter.calls import Earlier, Ending, Miss, Opening, Outcome, Trace

_ORDER = itertools.count()  # of calls that begin in the same millisecond
_NOTHING = Usage(input=0, output=0)
_TIMED_OUT = (408, 499, 504, 524)  # whoever said so gave up, and the model may have gone on
_MOST_NANO = 10**15  # so that sums fit in 64 bits


class Call:
    def __init__(
        self, request: Request, size: int, labels: Labels, prices: Prices, output: int, at: int
    ) -> None:
        """`output` is the most tokens that it is taken to be able to write."""
        prompt = request.prompt
        self.reading = Reading()
        self.search = Search(request, labels.conversation)
        self.status: int | None = None
        self.was_sent = False
        self._request, self._prices, self._output = request, prices, output
        self._parent: Parent | None = None
        self._tariff = prices.of(prompt.model, at=at, context=request.context)
        self.opening = Opening(
            id=f"{id_prefix(at)}{next(_ORDER) % 16**5:05x}{secrets.token_hex(3)}",
            at=at,
            upstream=prompt.upstream,
            model=prompt.model,
            lane=labels.lane,
            message=labels.message,
            request_bytes=size,
            nano=self._reservation(),
            tokens=request.input_tokens + output,
        )
        self.conversation = self.search.conversation(None, f"~{self.opening.id}")

    @property
    def has_price(self) -> bool:
        return self._tariff is not None

    @property
    def may_be_billed(self) -> bool:
        status = self.status or 200
        return self.was_sent and (status < 300 or status in _TIMED_OUT)

    def _reservation(self) -> int:
        if self._tariff is None:
            return 0
        tokens, for_an_hour = self._request.input_tokens, self._request.prompt.lifetime_s == 3_600
        return min(self._tariff.at_most(tokens, self._output, for_an_hour=for_an_hour), _MOST_NANO)

    def link(self, found: list[Earlier]) -> str:
        self._parent = self.search.parent(found)
        self.conversation = self.search.conversation(self._parent, f"~{self.opening.id}")
        return self.conversation

    def ending(self, outcome: Outcome | None, why: str | None) -> Ending:
        """`outcome` and `why` are given where the reply did not come to its end."""
        reading, opening = self.reading, self.opening
        reading.end()
        outcome, error = self._judge(outcome, why)
        if (usage := reading.usage) is None:
            if not self.may_be_billed:
                return Ending(outcome=outcome, error=error, usage=_NOTHING, nano=0)
            return Ending(
                outcome=outcome,
                error=error,
                charged_nano=opening.nano,
                charged_tokens=opening.tokens,
                trace=self._trace() if outcome == "ok" else None,
            )
        context = self._request.context | reading.context
        names = (prompts.name(reading.model), opening.model)
        tariff = self._prices.of(*names, at=opening.at, context=context)
        nano = reading.billed_nano
        if nano is None or (tariff and tariff.configured):
            nano = _price(tariff, usage)
        at_most = replace(usage, output=self._output) if usage.output is None else usage
        return Ending(
            outcome=outcome,
            error=error,
            usage=usage,
            nano=nano,
            charged_nano=(nano if at_most is usage else _price(tariff, at_most)) or 0,
            charged_tokens=at_most.prompt + (at_most.output or 0),
            miss=self._miss(usage, tariff),
            trace=self._trace(),
        )

    def _judge(self, outcome: Outcome | None, why: str | None) -> tuple[Outcome, str | None]:
        reading, status = self.reading, self.status or 200
        if status >= 300:
            code = reading.error if reading.error != "error" else None
            return "failed", f"HTTP {status}" + (f": {code}" if code else "")
        if reading.error:
            return "failed", f"an error inside HTTP {status}: {reading.error}"
        if outcome and not reading.over:
            return outcome, why
        only_warms_the_cache = self._request.max_tokens in (0, 1) and reading.usage
        if reading.failure is None or (reading.failure == EMPTY and only_warms_the_cache):
            return "ok", None
        return "failed", reading.failure

    def _miss(self, usage: Usage, tariff: Tariff | None) -> Miss | None:
        hosted = bool(tariff and tariff.is_hosted)
        miss = misses.find(self._parent, self._request, usage, self.opening.at, hosted=hosted)
        if miss and tariff:
            return replace(miss, nano=tariff.beyond_a_read(usage, miss.tokens))
        return miss

    def _trace(self) -> Trace:
        prompt, parent = self._request.prompt, self._parent
        prompt.reply = prompts.digest(self.reading.id) if self.reading.id else None
        has_moved_on = parent and (prompt.turns or self._request.follows)
        continues = parent.call.id if parent and has_moved_on else None
        return Trace(msgspec.msgpack.encode(prompt), self.search.left(), continues)


def _price(tariff: Tariff | None, usage: Usage) -> int | None:
    return min(tariff.nano(usage), _MOST_NANO) if tariff else None
