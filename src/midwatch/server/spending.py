"""Prices what agents have recorded for themselves, and sums it by day, model and conversation."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from midwatch.core.clock import instant
from midwatch.core.usage import NANO, Line, Tally, Usage
from midwatch.homes.usage import Spent
from midwatch.meter.prices import Prices, Tariff

_SMALL_CALL_TOKENS = 10_000  # below every price's first step
_NAME_CHARS = 200


def lines(records: Iterable[Spent], since: int) -> list[Line]:
    sums: defaultdict[tuple[str, str, str], Tally] = defaultdict(Tally)
    for spent in records:
        if spent.at_ms >= since:
            day = instant(spent.at_ms).date().isoformat()
            sums[day, spent.model[:_NAME_CHARS], spent.conversation[:_NAME_CHARS]].add(
                _tally(spent)
            )
    return [Line(*key, tally) for key, tally in sums.items()]


def _tally(spent: Spent) -> Tally:
    calls = spent.calls or 1
    failed = calls * spent.failed
    if not (usage := spent.usage):
        return Tally(calls=calls, failed=failed, unknown_usage=calls)
    nano = _nano(spent, usage)
    return Tally(
        calls=calls,
        failed=failed,
        unknown_usage=calls * (usage.output is None),
        unknown_price=calls * (nano is None),
        input=usage.input,
        cache_read=usage.cache_read or 0,
        cache_write=usage.cache_write or 0,
        output=usage.output or 0,
        nano=nano or 0,
    )


def _nano(spent: Spent, usage: Usage) -> int | None:
    if spent.billed_usd:
        return round(spent.billed_usd * NANO)
    if tariff := _prices(spent.url).of(spent.model[:_NAME_CHARS], at=spent.at_ms):
        return _in_parts(tariff, usage, spent.calls or usage.prompt // _SMALL_CALL_TOKENS + 1)
    return round(spent.estimated_usd * NANO) or None


def _in_parts(tariff: Tariff, usage: Usage, calls: int) -> int:
    """A long prompt is dearer by the token, and the sum of many short ones is no long one."""
    if calls == 1:
        return tariff.nano(usage)
    names = ("input", "cache_read", "cache_write", "output")
    parts = {name: divmod(getattr(usage, name) or 0, calls) for name in names}
    each = Usage(**{name: share for name, (share, _) in parts.items()})
    left = Usage(**{name: rest for name, (_, rest) in parts.items()})
    return tariff.nano(each) * calls + tariff.nano(left)


@lru_cache(maxsize=64)
def _prices(url: str) -> Prices:
    return Prices(url)
