"""Hermes's small files, and the several ways in which it writes an instant."""

import json
import stat
from datetime import datetime
from pathlib import Path
from typing import Any

from midwatch.core.errors import MidwatchError

MOST_BYTES = 32 * 1024 * 1024
_YEAR_9000_MS = 221_845_392_000_000


class Malformed(MidwatchError):
    """The file is there, and does not hold what it should."""


def read_bytes(path: Path) -> bytes | None:
    """None where there is no such file."""
    try:
        info = path.stat()
        if not stat.S_ISREG(info.st_mode):  # opening a pipe would never return
            raise Malformed(f"{path} is not a file")
        if info.st_size > MOST_BYTES:
            raise Malformed(f"{path} is larger than {MOST_BYTES >> 20} MB")
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_json(path: Path) -> Any:
    """None where there is no such file. As in Hermes, a BOM and control characters may pass."""
    if (raw := read_bytes(path)) is None:
        return None
    try:
        found = json.loads(raw, strict=False)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"{path} is not valid JSON ({error})") from None
    if found is None:
        raise Malformed(f"{path} holds only null")
    return found


def moment(value: object) -> datetime | None:
    """From ISO text. One with no zone is in local time, as Hermes takes it."""
    try:
        found = datetime.fromisoformat(str(value))
        found = found if found.tzinfo else found.astimezone()
    except (ValueError, OverflowError, OSError):
        return None
    return found if 1970 <= found.year < 9000 else None


def instant_ms(value: object) -> int | None:
    """From epoch seconds or milliseconds, or ISO text. None if it is none of them."""
    if not isinstance(value, str | int | float):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return round(found.timestamp() * 1000) if (found := moment(value)) else None
    ms = number if number > 1e11 else number * 1000
    return round(ms) if 0 <= ms < _YEAR_9000_MS else None


def whole(value: object) -> int | None:
    return value if type(value) is int else None


def text(value: object) -> str:
    """Columns of text are selected as bytes, because one bad byte would fail the whole query."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)
