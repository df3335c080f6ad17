"""One call to a model: what it reserves, and what it is found to have cost."""

import itertools
import secrets
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from midwatch.core.protocols import Labels
from midwatch.core.usage import Usage
from midwatch.meter import estimates, loose, misses, prompts
from midwatch.meter.linking import Parent, Search
from midwatch.meter.prices import Prices, Tariff
from midwatch.meter.replies import EMPTY, Reading
from midwatch.store.accept import id_prefix
from midwatch.store.meter.budgets import Charge
from midwatch.store.meter.calls import Earlier, Ending, Opening, Outcome, Trace

_ORDER = itertools.count()  # of calls that begin in the same millisecond
_NOTHING = Usage(input=0, output=0)
_TIMED_OUT = (408, 499, 504, 524)  # whoever said so gave up, and the model may have gone on
_MOST_NANO = 10**15  # so that sums fit in 64 bits


class Call:
    _search: Search

    def __init__(
        self, upstream: str, raw: bytes, labels: Labels, prices: Prices, output: int, at: int
    ) -> None:
        """`output` is the tokens that it is taken to write, if it sets no limit. With 0 it is an
        embedding, whose input no cache holds and no later call continues."""
        self.reading = Reading()
        self.status: int | None = None
        self.was_sent = False
        self.sameness = sha256(raw).digest() + repr((upstream, labels.conversation)).encode()
        self._body, self._named, self._prices = loose.decode(raw) or {}, labels.conversation, prices
        self._estimate = guess = estimates.read(self._body, raw, output)
        self._is_prompt = output > 0
        self._parent: Parent | None = None
        self._tariff = prices.of(guess.model, at=at, context=guess.context)
        self.opening = Opening(
            id=f"{id_prefix(at)}{next(_ORDER) % 16**5:05x}{secrets.token_hex(3)}",
            at=at,
            upstream=upstream,
            model=guess.model,
            lane=labels.lane,
            message=labels.message,
            request_bytes=len(raw),
            nano=min(self._tariff.at_most(guess), _MOST_NANO) if self._tariff else 0,
            tokens=guess.input_tokens + guess.output_tokens,
        )
        self.conversation = labels.conversation or f"~{self.opening.id}"
        self.charge: Charge = self.opening.charge(self.conversation)

    @property
    def has_price(self) -> bool:
        return self._tariff is not None

    @property
    def may_be_billed(self) -> bool:
        status = self.status or 200
        return self.was_sent and (status < 300 or status in _TIMED_OUT)

    def study(self) -> list[int]:
        """Gives the keys under which to look for the calls that it may follow."""
        body, self._body = self._body if self._is_prompt else {}, {}
        self._search = Search(prompts.read(self.opening.upstream, body), self._named)
        return self._search.wanted()

    def link(self, found: list[Earlier]) -> str:
        self._parent = self._search.parent(found)
        self.conversation = self._search.conversation(self._parent, f"~{self.opening.id}")
        return self.conversation

    def unknown(self, outcome: Outcome, error: str | None) -> Ending:
        """The provider may have billed it in full, so its reservation stands."""
        nano, tokens = self.opening.nano, self.opening.tokens
        return Ending(outcome=outcome, error=error, charged_nano=nano, charged_tokens=tokens)

    def ending(self, outcome: Outcome | None, why: str | None) -> Ending:
        """`outcome` and `why` are given where the reply did not come to its end."""
        reading, opening = self.reading, self.opening
        reading.end()
        outcome, error = self._judge(outcome, why)
        ending = Ending(outcome=outcome, error=error)
        if (usage := reading.usage) is None:
            if not self.may_be_billed:
                return replace(ending, usage=_NOTHING, nano=0)
            return self.unknown(outcome, error)
        context = self._estimate.context | reading.context
        names = (prompts.name(reading.model), opening.model)
        self._tariff = tariff = self._prices.of(*names, at=opening.at, context=context)
        nano = reading.billed_nano
        if nano is None or (tariff and tariff.configured):
            nano = _price(tariff, usage)
        whole = usage.output is not None
        at_most = usage if whole else replace(usage, output=self._estimate.output_tokens)
        return replace(
            ending,
            usage=usage,
            nano=nano,
            charged_nano=(nano if whole else _price(tariff, at_most)) or 0,
            charged_tokens=at_most.prompt + (at_most.output or 0),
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
        only_warms_the_cache = self._estimate.output_tokens <= 1 and reading.usage
        if reading.failure is None or (reading.failure == EMPTY and only_warms_the_cache):
            return "ok", None
        return "failed", reading.failure

    def explained(self, ending: Ending) -> tuple[str, Ending]:
        """With its conversation, and what it shows of the cache. Call it only after `link`."""
        usage = None if ending.usage is _NOTHING else ending.usage
        tariff, request = self._tariff, self._search.request
        if not self._is_prompt or (usage is None and ending.outcome != "ok"):
            return self.conversation, ending  # a retry follows the call before it
        if usage:
            miss = misses.find(self._parent, request, usage, self.opening.at, tariff)
            if miss and tariff:
                miss = replace(miss, nano=tariff.beyond_a_read(usage, miss.tokens))
            fresh = max(misses.added(usage, request.prompt, tariff), miss.tokens if miss else 0)
            ending = replace(ending, miss=miss, fresh=fresh)
        return self.conversation, replace(ending, trace=self._trace())

    def _trace(self) -> Trace:
        request, parent = self._search.request, self._parent
        request.prompt.reply = prompts.digest(self.reading.id) if self.reading.id else None
        has_moved_on = request.prompt.turns or request.follows
        continues = parent.call.id if parent and has_moved_on else None
        return Trace(msgspec.msgpack.encode(request.prompt), self._search.left(), continues)


def _price(tariff: Tariff | None, usage: Usage) -> int | None:
    return min(tariff.nano(usage), _MOST_NANO) if tariff else None
