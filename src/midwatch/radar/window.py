"""The stretch of time whose events are counted, and the periods that it is cut into."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from midwatch.core import timing
from midwatch.core.errors import InvalidInput
from midwatch.radar.issues import Data

Step = Literal["day", "week", "month", "year"]

_LONGEST_DAYS: dict[Step, int] = {"day": 16, "week": 125, "month": 740}


class Window(NamedTuple):
    since: datetime
    until: datetime

    def holds(self, at: datetime | None) -> bool:
        return at is not None and self.since <= at < self.until


def asked(
    since: str | None, until: str | None, now: datetime
) -> tuple[datetime | None, datetime | None]:
    start, end = (
        None if text is None else timing.bound(flag, text, now.replace(microsecond=0))
        for flag, text in (("--since", since), ("--until", until))
    )
    if start and end and start >= end:
        raise InvalidInput("--since must be before --until, which is itself left out")
    return start, end


def just_after(at: datetime) -> datetime:
    return at.replace(microsecond=0) + timedelta(seconds=1)


def extent(sources: Sequence[Data], now: datetime) -> Window:
    """From the first event of any source until the last was taken."""
    starts = (at for data in sources for row in data.rows for at in (row.created_at, row.closed_at))
    last = max((data.taken_at for data in sources if data.taken_at), default=now)
    return Window(min(filter(None, starts), default=last), just_after(last))


def step_for(span: Window) -> Step:
    days = (span.until - span.since).days
    return next((step for step, longest in _LONGEST_DAYS.items() if days <= longest), "year")


def periods(span: Window, step: Step) -> list[Window]:
    """By the calendar, so the first and the last may be short. A week starts on Monday."""
    found, start = [], span.since
    while start < span.until:
        found.append(Window(start, start := min(_next_start(start, step), span.until)))
    return found


def _next_start(at: datetime, step: Step) -> datetime:
    day = at.replace(hour=0, minute=0, second=0, microsecond=0)
    if step == "year":
        return day.replace(year=at.year + 1, month=1, day=1)
    if step == "month":
        return (day.replace(day=1) + timedelta(days=31)).replace(day=1)
    return day + timedelta(days=7 - at.weekday() if step == "week" else 1)
