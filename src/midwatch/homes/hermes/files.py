"""Hermes's small files."""

import stat
from pathlib import Path
from typing import Any

from midwatch.core.errors import MidwatchError
from midwatch.homes.values import loads

MOST_BYTES = 32 * 1024 * 1024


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
        found = loads(raw)
    except ValueError as error:
        raise Malformed(f"{path} is not valid JSON ({error})") from None
    if found is None:
        raise Malformed(f"{path} holds only null")
    return found
