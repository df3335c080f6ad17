"""Instants, text and JSON as other programs write them. No bad character may cost a record."""

import json
from datetime import datetime, tzinfo
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_YEAR_9000_MS = 221_845_392_000_000


def moment(value: object, zone: tzinfo | None = None) -> datetime | None:
    """From ISO text. One that names no zone is in `zone`, or else in local time."""
    try:
        found = datetime.fromisoformat(str(value))
        if not found.tzinfo:
            found = found.replace(tzinfo=zone) if zone else found.astimezone()
    except (ValueError, OverflowError, OSError):
        return None
    return found if 1970 <= found.year < 9000 else None


def instant_ms(value: object, zone: tzinfo | None = None) -> int | None:
    """From epoch seconds or milliseconds, or ISO text. None if it is none of them."""
    if not isinstance(value, str | int | float):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return round(found.timestamp() * 1000) if (found := moment(value, zone)) else None
    ms = number if number > 1e11 else number * 1000
    return round(ms) if 0 <= ms < _YEAR_9000_MS else None


def whole(value: object) -> int | None:
    return value if type(value) is int else None


def text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def loads(raw: str | bytes) -> Any:
    """Control characters pass, and a bad byte or half an emoji is replaced. Raises ValueError."""
    if isinstance(raw, bytes):
        raw = raw.decode(json.detect_encoding(raw), errors="replace")
    try:
        written = json.dumps(json.loads(raw, strict=False), ensure_ascii=False)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return json.loads(written.encode(errors="replace"))


def decode(decoder: msgspec.json.Decoder[T], raw: object) -> T:
    """msgspec refuses the lone surrogates that JavaScript leaves when it cuts a string.

    Raises ValueError.
    """
    if not isinstance(raw, str | bytes):
        raise ValueError("it is not text")
    try:
        return decoder.decode(raw)
    except (ValueError, RecursionError):
        found: T = msgspec.convert(loads(raw), decoder.type, strict=decoder.strict)
        return found
