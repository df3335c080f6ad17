"""The `[models.NAME]` and `[meter]` tables."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import field

from midwatch.core import config
from midwatch.core.config import Seconds, Settings, Url
from midwatch.core.usage import NANO, Period, Unit
from midwatch.store.meter.budgets import ALL, EACH_CONVERSATION, Cap

_MOST_USD = 10**9
_KEYS: dict[str, tuple[Period, Unit]] = {
    "daily_budget_usd": ("day", "usd"),
    "monthly_budget_usd": ("month", "usd"),
    "daily_budget_tokens": ("day", "tokens"),
    "monthly_budget_tokens": ("month", "tokens"),
}


def _usd(value: object) -> float:
    try:
        found = math.nan if isinstance(value, bool) else float(str(value))  # as ${NAME} gives it
    except ValueError:
        found = math.nan
    if not 0 <= found <= _MOST_USD:
        raise ValueError(f"must be a number of dollars from 0 to {_MOST_USD:,}, such as 20 or 0.5")
    return found


Usd = Annotated[float, _usd]
Tokens = Annotated[int, config.count(0, 10**15)]


class Price(Settings, frozen=True, kw_only=True):
    """Dollars for a million tokens. The cache's two are `input`'s unless they are given."""

    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None


class Budget(Settings, frozen=True, kw_only=True):
    daily_budget_usd: Usd | None = None
    monthly_budget_usd: Usd | None = None
    daily_budget_tokens: Tokens | None = None
    monthly_budget_tokens: Tokens | None = None

    def caps(self, scope: str, table: str) -> Iterator[Cap]:
        for key, (period, unit) in _KEYS.items():
            if (limit := getattr(self, key)) is not None:
                whole = round(limit * NANO) if unit == "usd" else limit
                yield Cap(scope, period, unit, whole, f"{table}.{key}")


class Upstream(Budget, frozen=True, kw_only=True):
    upstream: Url
    timeout_s: Seconds = field(default=1_800, name="timeout")
    prices: dict[str, Price] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if "@" in urlsplit(self.upstream).netloc:
            raise ValueError("upstream must hold no user or password: each caller sends its own")


class MeterSettings(Budget, frozen=True, kw_only=True):
    conversation: Budget = Budget()
    lanes: dict[str, Budget] = field(default_factory=dict)
    default_max_tokens: Annotated[int, config.count(1, 10**7)] = 4_096
    breaker: Annotated[int, config.count(0, 10**6)] = 20

    def all_caps(self, upstreams: Mapping[str, Upstream]) -> list[Cap]:
        found = [*self.caps(ALL, "meter")]
        for name, upstream in upstreams.items():
            found += upstream.caps(f"upstream {name}", f"models.{name}")
        for name, lane in self.lanes.items():
            found += lane.caps(f"lane {name}", f"meter.lanes.{name}")
        return [*found, *self.conversation.caps(EACH_CONVERSATION, "meter.conversation")]
