"""What model calls cost, and what rewrote the cache, day by day."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from midwatch.console.gateway.sources import Sources
from midwatch.console.visits import Page, Visit
from midwatch.core.clock import instant
from midwatch.core.usage import dollars
from midwatch.store import browsing
from midwatch.store.meter import views

_DAYS = 14
_HOUR_MS = 3_600_000


class Bar(NamedTuple):
    day: str
    share: float  # of the tallest
    value: str
    is_known: bool


async def show(sources: Sources, visit: Visit) -> Page:
    from midwatch.meter import report as reports

    read = sources.store.read
    history = await read.view(views.history, _DAYS, read.now_ms())
    report = reports.of_account("this gateway", history.account)
    days, missed = history.charged_nano, history.missed_tokens
    rewritten = {day: sum(missed.get((day, c), 0) for c in reports.REWRITES) for day in days}
    unpriced = {row.name for row in report.by_day if row.unknown_price}
    if history.cut_at:  # the report says nothing of the days before that
        earlier = await read.view(browsing.unpriced_days, min(days) // _HOUR_MS)
        starts = (day * 24 * _HOUR_MS for day in earlier)
        unpriced |= {f"{instant(start):%Y-%m-%d}" for start in starts if start < history.cut_at}
    return Page(
        "gateway/spend",
        days=_DAYS,
        report=report,
        charged=sum(days.values()),
        is_whole=not unpriced,
        cut_at=history.cut_at,
        spend=_bars(days, dollars, lambda day: f"{instant(day):%Y-%m-%d}" not in unpriced),
        rewrites=_bars(rewritten, "{:,}".format, lambda day: day >= (history.cut_at or 0)),
    )


def _bars(
    days: Mapping[int, int], written: Callable[[int], str], is_whole: Callable[[int], bool]
) -> list[Bar]:
    def value(day: int) -> str:
        if is_whole(day):
            return written(days[day])
        return f"over {written(days[day])}" if days[day] else "unknown"

    most = max(*days.values(), 1)
    return [Bar(f"{instant(d):%b %d}", days[d] / most, value(d), is_whole(d)) for d in days]
