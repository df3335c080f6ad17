"""Plain reads of someone's file, which never block on a FIFO or cost a database its locks."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from midwatch.homes import sqlite
from midwatch.witness.checks.base import CannotTell
from midwatch.witness.checks.probe import Fault

_CHUNK_BYTES = 256 * 1024


@contextmanager
def _reaching(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        how = "is a link to nothing" if path.is_symlink() else "does not exist"
        raise Fault("missing", f"it {how}", f"{path} {how}") from None
    except OSError as error:
        raise CannotTell(f"{path} cannot be read: {error.strerror}") from None


def status(path: Path) -> os.stat_result:
    with _reaching(path):
        return path.stat()


def require_regular(path: Path, info: os.stat_result) -> None:
    if not stat.S_ISREG(info.st_mode):
        raise CannotTell(f"{path} is a folder, pipe, socket or device, and not a regular file")


def chunks(path: Path, limit_bytes: int) -> Iterator[bytes]:
    """It blocks. Read it to its end, since it holds other checks off the file until then."""
    too_large = CannotTell(f"{path} is larger than the limit of {limit_bytes:,} bytes")
    require_regular(path, info := status(path))  # merely opening a device can act on it
    if info.st_size > limit_bytes:
        raise too_large
    with _reaching(path), sqlite.undisturbed(path), open(path, "rb", opener=_at_once) as file:
        require_regular(path, os.fstat(file.fileno()))
        while chunk := file.read(_CHUNK_BYTES):
            if (limit_bytes := limit_bytes - len(chunk)) < 0:
                raise too_large
            yield chunk


def read(path: Path, limit_bytes: int) -> bytes:
    return b"".join(chunks(path, limit_bytes))


def _at_once(name: str, flags: int) -> int:
    return os.open(name, flags | getattr(os, "O_NONBLOCK", 0))
