"""Making changes durable, and saying what is on a disk."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from midwatch.core.paths import is_dir

# Told what is being done, and that so many more files of it are.
Progress = Callable[[str, int], None]


def quietly(what: str, files: int) -> None:
    pass


def shown(name: str | os.PathLike[str]) -> str:
    """For people and for JSON: a byte that is not UTF-8 appears as \\xNN."""
    return os.fsencode(name).decode(errors="backslashreplace")


def sized(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:.0f} B"


def sync(path: Path) -> None:
    """A file's bytes, or a folder's names. Windows has no way to do the latter."""
    if os.name == "posix" or not is_dir(path):
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def append_rows(log: Path, *rows: Mapping[str, object]) -> None:
    """JSON Lines, on disk when this returns. A row that a crash cut short spoils no later one."""
    with open(log, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        cut_short = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * cut_short + "".join(json.dumps(row) + "\n" for row in rows).encode())
        file.flush()
        os.fsync(file.fileno())
    if not size:
        sync(log.parent)
