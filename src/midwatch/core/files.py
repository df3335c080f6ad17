"""Reading and writing plain files without harm."""

import io
import os
import stat
from pathlib import Path

from midwatch.core.errors import InvalidInput, TooLarge
from midwatch.core.paths import exists

# Closing any descriptor of a file drops all of this process's POSIX locks on it, which lets
# another process corrupt a live SQLite database. The store lists its files here while it is open.
in_use: set[Path] = set()


def read_bounded(path: Path, limit_bytes: int) -> bytes:
    info = path.stat()
    if not stat.S_ISREG(info.st_mode):
        raise InvalidInput(f"{path} is not a regular file")
    if any(exists(other) and path.samefile(other) for other in tuple(in_use)):
        raise InvalidInput(f"{path} belongs to the open store; reading it here could corrupt it")
    if info.st_size <= limit_bytes:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
        if len(data) <= limit_bytes:
            return data
    raise TooLarge(f"{path} is larger than the limit of {limit_bytes:,} bytes")


def open_stream(path: Path, limit_bytes: int) -> io.BufferedReader:
    """A file, or a pipe such as /dev/stdin. A pipe's size is for the caller to count."""
    if path.stat().st_size > limit_bytes:
        raise TooLarge(f"{path} is larger than the limit of {limit_bytes:,} bytes")
    return path.open("rb")


def write_private(path: Path, data: bytes) -> None:
    """Replace `path` whole or not at all, readable by its owner only."""
    draft = path.with_name(path.name + ".new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    replace_durably(draft, path)


def replace_durably(source: Path, target: Path) -> None:
    source.replace(target)
    if os.name == "posix":
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
