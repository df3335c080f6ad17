"""When a schedule falls due. It depends only on its arguments, so the witness can ask too."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from msgspec import Struct

from midwatch.core import config
from midwatch.core.clock import instant, spoken
from midwatch.core.errors import InvalidInput

DAWN, DUSK = datetime(1970, 1, 1, tzinfo=UTC), datetime(3000, 1, 1, tzinfo=UTC)

_FIRST_WINDOW_MS = 60_000
# By itself, fromisoformat takes 09.30 for 09:00, and the offset after a date for a time of day.
_ISO = re.compile(
    r"\d{4}-?(\d\d-?\d\d|W\d\d(-?\d)?)"
    r"([^\d+-]\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)? ?(Z|[+-]\d\d(:?[0-5]\d){0,2})?)?"
)


class Timing(Struct, frozen=True, omit_defaults=True):
    """Just one of `cron`, `every_ms` and `at_ms`."""

    cron: str = ""
    timezone: str = "UTC"
    every_ms: int = 0
    at_ms: int | None = None

    def following(self, after_ms: int) -> int | None:
        """An interval counts from `after_ms`, which must then be an occurrence."""
        if self.every_ms:
            return after_ms + self.every_ms
        if self.at_ms is not None:
            return self.at_ms if self.at_ms > after_ms else None
        from cronsim import CronSim

        # Begun in an hour that autumn repeats, cronsim may first give a time that has passed.
        walls = CronSim(self.cron, instant(after_ms).astimezone(ZoneInfo(self.timezone)))
        return next((at for wall in walls if (at := int(wall.timestamp()) * 1000) > after_ms), None)

    def latest(self, first_ms: int, until_ms: int) -> int:
        """Of the occurrence `first_ms` and those after it, the last that is not after `until_ms`.

        It looks back in ever wider windows, so that a year's outage costs no more than an hour's.
        """
        if self.every_ms:
            return until_ms - (until_ms - first_ms) % self.every_ms
        window_ms = _FIRST_WINDOW_MS
        while True:
            last = start = max(until_ms - window_ms, first_ms)
            while (at := self.following(last)) is not None and at <= until_ms:
                last = at
            if last > start or start == first_ms:
                return last
            window_ms *= 4

    def __str__(self) -> str:
        if self.cron:
            return f"{self.cron} ({self.timezone})"
        return f"every {spoken(self.every_ms / 1000)}" if self.every_ms else "once"


def written(ms: int) -> str:
    return f"{instant(ms):%Y-%m-%d %H:%M:%S} UTC"


def cron(value: object) -> str:
    from cronsim import CronSim, CronSimError

    try:
        CronSim(text := config.text(value), instant(0))
    except CronSimError as error:
        raise ValueError(f'is not a cron expression such as "0 3 * * 0" ({error})') from None
    return text


def zone(value: object) -> ZoneInfo:
    try:
        return ZoneInfo(config.text(value))
    except (ZoneInfoNotFoundError, OSError, ValueError):
        typed = str(value).strip().lower().replace(" ", "_")
    if typed not in _zones():
        raise ValueError('is not a time zone such as "Europe/Paris" or "UTC"')
    return ZoneInfo(_zones()[typed])


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def iso(text: str) -> datetime:
    """A date or a time in ISO 8601, or as we write one. It has a zone only if it names one."""
    if _ISO.fullmatch(typed := text.strip().upper().replace("UTC", "Z")):
        with suppress(ValueError):
            return datetime.fromisoformat(typed.replace(" Z", "Z"))
    raise ValueError('is not a time such as "2027-03-01T09:00+01:00"')


def bound(flag: str, text: str, now: datetime) -> datetime:
    """One end of a report's window: a date, in UTC unless it names a zone, or a time ago.

    People write the year 1 or 9999 for no bound at all, so those become DAWN and DUSK.
    """
    try:
        at = iso(text)
    except ValueError:
        try:
            at = now - timedelta(seconds=config.duration()(text))
        except ValueError:
            raise InvalidInput(
                f"{flag} must be a date such as 2026-12-01, or a time ago such as 7d, not {text!r}"
            ) from None
    return min(max(at.replace(tzinfo=at.tzinfo or UTC), DAWN), DUSK).astimezone(UTC)


def moment(text: str, timezone: str | None) -> int:
    at = iso(text)
    if at.tzinfo is None and timezone is None:
        raise ValueError("does not say where. Add an offset such as +01:00 or Z, or a timezone")
    if not 2000 <= at.year < 3000:
        raise ValueError("must be in the years 2000 to 2999")
    return round((at if at.tzinfo else at.replace(tzinfo=zone(timezone))).timestamp() * 1000)
