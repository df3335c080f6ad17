"""What tokens cost: by the config's own prices, or else by the table in `genai-prices`."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import product

from genai_prices import Usage as Counts
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice
from msgspec.structs import replace

from midwatch.core.clock import instant
from midwatch.core.usage import NANO, Usage
from midwatch.meter.estimates import Estimate
from midwatch.meter.settings import Price

_TIER_STEP_TOKENS = 8_000  # dearer rates for long prompts begin at multiples of this
_PRICE_STEP_MS = 900_000  # and those for a date or a time of day, on the quarter hour
_FITS: tuple[Callable[[str, str], bool], ...] = (  # the closest first
    lambda model, name: model == name,
    lambda model, name: model.lower() == name.lower(),
    lambda model, pattern: fnmatchcase(model.lower(), pattern.lower()),
)


class Tariff:
    """One model's prices, at one moment."""

    def __init__(self, prices: ModelPrice, *, configured: bool) -> None:
        self.configured = configured
        self._prices = prices
        self._rates: dict[tuple[int, bool], tuple[int, float, float]] = {}

    @property
    def is_hosted(self) -> bool:
        """As far as prices tell: it has a cache, and a provider's rules for it."""
        return self._prices.cache_read_mtok is not None

    @cached_property
    def charges_for_writes(self) -> bool:
        """Then the provider counts them, and a count of 0 means that it has cached nothing."""
        return self.nano(Usage(input=0, cache_write=1_000)) > self.nano(Usage(input=1_000))

    def nano(self, usage: Usage) -> int:
        counts = {
            "input_tokens": usage.prompt,
            "cache_read_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
            "cache_write_1h_tokens": usage.cache_write_1h,
            "output_tokens": usage.output,
            "web_searches": usage.web_searches,
        }
        given = Counts(**{name: count for name, count in counts.items() if count})
        return round(self._prices.calc_price(given)["total_price"] * NANO)

    def at_most(self, guess: Estimate) -> int:
        """With all of its input at the dearest rate. A caller waits for this, and `nano` is slow;
        so the rates are kept for each size of prompt."""
        tokens, output, for_an_hour = guess.input_tokens, guess.output_tokens, guess.for_an_hour
        size = -(-tokens // _TIER_STEP_TOKENS) * _TIER_STEP_TOKENS
        if (size, for_an_hour) not in self._rates:
            written = Usage(input=0, cache_write=size, cache_write_1h=size * for_an_hour)
            nano, dearest = max(
                ((self.nano(each), each) for each in (written, Usage(input=size))),
                key=lambda pair: pair[0],
            )
            fee, more = self.nano(Usage(input=0)), self.nano(replace(dearest, output=size)) - nano
            self._rates[size, for_an_hour] = (fee, (nano - fee) / size, more / size)
        fee, each_input, each_output = self._rates[size, for_an_hour]
        return fee + math.ceil(tokens * each_input + output * each_output)

    def beyond_a_read(self, usage: Usage, tokens: int) -> int:
        """How much less it would have cost, had `tokens` more come from the cache."""
        written = max((usage.cache_write or 0) - tokens, 0)
        had_it_hit = replace(
            usage,
            input=usage.input if usage.cache_write else usage.input - tokens,
            cache_read=(usage.cache_read or 0) + tokens,
            cache_write=written,
            cache_write_1h=min(usage.cache_write_1h, written),
        )
        return self.nano(usage) - self.nano(had_it_hit)


class Prices:
    """Making the first one loads the table, which takes a while."""

    def __init__(self, url: str = "", own: Mapping[str, Price] | None = None) -> None:
        self._url = url
        longest_first = sorted((own or {}).items(), key=lambda item: -len(item[0]))
        self._own = [(pattern, _configured(price)) for pattern, price in longest_first]
        get_snapshot()

    def of(self, *models: str, at: int, context: Mapping[str, str] | None = None) -> Tariff | None:
        """For the first of the model's names that has a price."""
        for model, fits in product(models, _FITS):
            for pattern, tariff in self._own:
                if fits(model, pattern):
                    return tariff
        given = tuple(sorted((context or {}).items()))
        found = (
            _tariff(self._url, name, at - at % _PRICE_STEP_MS, given) for name in models if name
        )
        return next(filter(None, found), None)


def _configured(price: Price) -> Tariff:
    given = {name: getattr(price, name) for name in price.__struct_fields__}
    rates = {f"{name}_mtok": Decimal(str(usd)) for name, usd in given.items() if usd is not None}
    return Tariff(ModelPrice(**rates), configured=True)


@lru_cache(maxsize=256)
def _tariff(url: str, model: str, at: int, context: tuple[tuple[str, str], ...]) -> Tariff | None:
    if (listed := _listed(url, model)) is None:
        return None
    return Tariff(listed.get_prices(instant(at), dict(context)), configured=False)


@lru_cache(maxsize=1_024)
def _listed(url: str, model: str) -> ModelInfo | None:
    for provider in _providers(url, model):
        with suppress(LookupError):  # the table has no such model
            return get_snapshot().find_provider_model(model, None, provider, None)[1]
    return None


def _providers(url: str, model: str) -> Iterator[str | None]:
    """A known provider has its own prices or none. Elsewhere the model's name must tell."""
    try:
        yield get_snapshot().find_provider(None, None, url).id
    except LookupError:
        yield from (None, "openrouter" if "/" in model else "openai")
