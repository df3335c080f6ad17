"""A date and time as programs print them. Every word must be understood, or none is.

The standard library's readers pass over what they do not know, such as "PM" or "GMT+0100".
"""

import re
import time
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone, tzinfo

from midwatch.core import timing

_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_MAIL_ZONES_H = dict.fromkeys(("Z", "UT", "UTC", "GMT"), 0) | {
    "AST": -4,
    "EST": -5,
    "CST": -6,
    "MST": -7,
    "PST": -8,
    "ADT": -3,
    "EDT": -4,
    "CDT": -5,
    "MDT": -6,
    "PDT": -7,
}

_TOWARDS_ISO = (
    (r"^(\d{4})/(\d\d)/", r"\1-\2-"),
    (r"^(\d{4}-?(\d\d-?\d\d|W\d\d-?\d))-", r"\1T"),  # no program prints a bare date's offset
    (r" ?(UTC|GMT)?(?=[+-]\d\d[:\d]*$)", ""),
    ("GMT$", "Z"),
)
# A weekday, in any language if a comma follows; and the names that JavaScript, Java and Go add
# after an offset.
_ASIDES = re.compile(
    r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\.?,? ?|^[^\W\d]+\.?, "
    r"|(?<=[\dZTC])( ?\(.*\)|\[[\w/+-]+\])$|(?<=[+-]\d{4}) [A-Z+-][\w+-]*( M=\S+)?$"
)
_WINDOWS_ZONE = r"[A-Z][A-Z. ]+ (?:STANDARD|DAYLIGHT|SUMMER|UNIVERSAL) TIME"
_ZONE_NAME = rf"Z|UTC?|[A-Z]{{2,4}}[TK]|MES?Z|WIB|WITA|[A-Z]+/[A-Z_/-]+|LOCAL|{_WINDOWS_ZONE}"
_ZONE = (
    rf",?(?: ?(?P<zone>{_ZONE_NAME}))?"
    rf"(?: ?(?P<offset>[+-]\d\d?(?::?[0-5]\d)?)(?::00)?(?: (?:{_ZONE_NAME}))?)?"
)
_CLOCK = (
    r"(?:(?:,? |,? AT |[^\d+])(?P<hour>\d\d?)(?P<mark>[:.])(?P<minute>\d\d?)"
    r"(?:(?P=mark)(?P<second>\d\d?)(?:[.,:](?P<fraction>\d+))?)?(?: ?(?P<half>[AP])\.?M\.?)?)?"
)
_DAY, _NAME, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>[A-Z]{3,9})\.?", r"(?P<year>\d{4})"
_ANY_YEAR = r"(?P<year>\d{4}|\d\d(?![:.]))"  # and not the hour of a date that has no year
# 01/02/2027 is not among them: which is the month cannot be told.
_FORMS = [
    re.compile(form)
    for form in (
        rf"{_YEAR}[-/.年](?P<month>\d\d?)[-/.月]{_DAY}日?{_CLOCK}{_ZONE}",
        rf"{_DAY}\.(?P<month>\d\d?)\.{_YEAR}{_CLOCK}{_ZONE}",
        rf"{_DAY}[-/ ]{_NAME}[-/ ]{_ANY_YEAR}{_CLOCK}{_ZONE}",
        rf"{_NAME}[- ]{_DAY},?[- ]{_ANY_YEAR}{_CLOCK}{_ZONE}",
        rf"{_NAME} {_DAY}{_CLOCK}{_ZONE} {_ANY_YEAR}",
        rf"{_NAME} {_DAY}{_CLOCK} {_YEAR}{_ZONE}",
        rf"{_DAY} {_NAME}{_CLOCK}{_ZONE} {_YEAR}",
    )
]


def read(text: str) -> datetime:
    """Raises ValueError."""
    text = _ASIDES.sub("", " ".join(text.upper().split()))
    near = text
    for pattern, replacement in _TOWARDS_ISO:
        near = re.sub(pattern, replacement, near)
    with suppress(ValueError):
        return timing.iso(near)
    for form in _FORMS:
        if found := form.fullmatch(text):
            parts = found.groupdict("")
            midnight = datetime.combine(_date(parts), datetime.min.time(), _zone(parts))
            return midnight.replace(
                hour=_hour(int(parts["hour"] or 0), parts["half"]),
                minute=int(parts["minute"] or 0),
                second=int(parts["second"] or 0),
                microsecond=int(parts["fraction"][:6].ljust(6, "0")),
            )
    raise ValueError("it is in no known form")


def _date(parts: dict[str, str]) -> date:
    month, year = parts["month"], int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year > 68 else 2000
    named = (n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(month))
    return date(year, next(named, 0) or int(month), int(parts["day"]))


def _hour(hour: int, half: str) -> int:
    if half and not 1 <= hour <= 12:
        raise ValueError("that is no hour of a half day")
    return hour % 12 + 12 * (half == "P") if half else hour


def _zone(parts: dict[str, str]) -> tzinfo | None:
    """Abbreviations are not unique. This machine's own go first, then those that mail defines."""
    if offset := parts["offset"].replace(":", ""):
        hours, minutes = divmod(int(offset[1:]) * (100 if len(offset) < 4 else 1), 100)
        return timezone(timedelta(hours=hours, minutes=minutes) * (-1 if offset[0] == "-" else 1))
    if "/" in parts["zone"]:
        return timing.zone(parts["zone"])
    known = {name: ahead * 3_600 for name, ahead in _MAIL_ZONES_H.items()}
    known |= {time.tzname[1]: -time.altzone, time.tzname[0]: -time.timezone}
    return timezone(timedelta(seconds=known[parts["zone"]])) if parts["zone"] in known else None
