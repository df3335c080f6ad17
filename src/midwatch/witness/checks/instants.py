"""Reads an instant in the forms in which people store them."""

import re
import unicodedata
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal

from midwatch.core import config, timing
from midwatch.witness.checks import spellings

_JULIAN_DAY_OF_1970 = 2_440_587.5
_NUMBER = re.compile(r"\d{1,20}(\.\d*)?([eE]\+?\d{1,2})?")
_COMPACT = re.compile(r"((?:19|20)\d{6})(\d{4}|\d{6})?")


def zone(value: object) -> tzinfo:
    """UTC needs no database of zones, which a small container may lack."""
    return UTC if config.text(value).upper() == "UTC" else timing.zone(value)


def parse(value: object) -> datetime | None:
    """None if it is no instant. It has no zone where none was stored; a date is its midnight."""
    try:
        found = _parse(value)
    except (ValueError, OverflowError):
        return None
    return found if found and 1 < found.year < 9999 else None  # a zone could push those over


def _parse(value: object) -> datetime | None:
    match value:
        case datetime():
            return value
        case date():
            return datetime.combine(value, time())
        case bool():
            return None
        case int() | float() | Decimal():
            return _from_digits(str(value))
        case bytes() if len(value) < 100:
            return _parse(value.decode())
        case str() if len(value) < 100:
            text = unicodedata.normalize("NFKC", value).strip().strip('"')
            return _from_digits(text) if _NUMBER.fullmatch(text) else spellings.read(text)
    return None


def _from_digits(digits: str) -> datetime | None:
    """The size of the number tells its unit. A small one is a count or an id, not 1970."""
    if compact := _COMPACT.fullmatch(digits):
        return datetime.fromisoformat(f"{compact[1]}T{compact[2] or '00'}")
    number = float(digits)
    if 2_400_000 < number < 2_500_000:
        return datetime.fromtimestamp(round((number - _JULIAN_DAY_OF_1970) * 86_400, 3), UTC)
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= number / per_second < 1e11:
            return datetime.fromtimestamp(number / per_second, UTC)
    return None


def readings_ms(found: datetime, assumed: tzinfo | None) -> list[int]:
    """Its milliseconds, in `assumed` (None is this machine's zone) if it has no zone of its own.

    There are two, in order, for the hour that is repeated when clocks go back.
    """
    if found.tzinfo:
        return [round(found.timestamp() * 1000)]
    folds = (found.replace(tzinfo=assumed, fold=fold) for fold in (0, 1))
    return sorted({round(fold.timestamp() * 1000) for fold in folds})
