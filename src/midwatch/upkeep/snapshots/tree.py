"""Listing a folder, and copying and hashing its files. No link is ever followed."""

import ctypes
import fnmatch
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

from midwatch.core.paths import exists
from midwatch.homes.backups import VAULT_SUFFIX
from midwatch.upkeep import disk
from midwatch.upkeep.disk import shown
from midwatch.upkeep.scratch.names import RESTORING
from midwatch.upkeep.snapshots.manifest import Entry

STAGING = RESTORING
_CHUNK_BYTES = 1 << 20
# Without O_NONBLOCK, a file that has just become a pipe would keep us waiting for ever.
_CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """A pattern with a / in it is a path from the top, and any other is a name at any depth.

    Both are compared as they are shown, which is how a snapshot records its patterns.
    """

    def compiled(found: Iterable[str]) -> re.Pattern[str]:
        return re.compile("|".join(fnmatch.translate(shown(each)) for each in found) or "(?!)")

    tidy = [each.removeprefix("." * each.startswith("./")).rstrip("/") for each in patterns]
    paths = compiled(each.lstrip("/") for each in tidy if "/" in each)
    names = compiled([f"*{VAULT_SUFFIX}", STAGING, *(each for each in tidy if "/" not in each)])
    return lambda path: bool(paths.match(at := shown(path)) or names.match(at.rpartition("/")[2]))


def walk(folder: Path, is_left_out: Callable[[str], bool]) -> Iterator[tuple[str, os.stat_result]]:
    """Each folder before what is in it. What vanishes meanwhile is passed over."""
    stack = [""]
    while stack:
        path = stack.pop()
        try:
            info = (folder / path).lstat()
            is_folder = stat.S_ISDIR(info.st_mode)
            names = [each.name for each in (folder / path).iterdir()] if is_folder else []
        except FileNotFoundError:
            if not path:
                raise
            continue
        yield path, info
        inside = (f"{path}/{name}" if path else name for name in sorted(names, reverse=True))
        stack += [each for each in inside if not is_left_out(each)]


def entry_for(folder: Path, path: str, info: os.stat_result) -> Entry | None:
    """None for a socket, a pipe or a device, which hold nothing."""
    entry = Entry(
        path, "file", stat.S_IMODE(info.st_mode), info.st_mtime_ns, info.st_uid, info.st_gid
    )
    if stat.S_ISDIR(info.st_mode):
        entry.kind = "folder"
    elif stat.S_ISLNK(info.st_mode):
        entry.kind, entry.target = "link", os.readlink(folder / path)  # noqa: PTH115 (which tidies)
    elif not stat.S_ISREG(info.st_mode):
        return None
    return entry


def reading(file: Path) -> BinaryIO:
    return open(
        file, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | _CAREFULLY)
    )


def begins(file: Path, start: bytes) -> bool:
    with reading(file) as source:
        return source.read(len(start)) == start


def creating(file: Path) -> BinaryIO:
    return open(file, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def pour(source: BinaryIO, size: int, target: BinaryIO | None = None) -> tuple[int, str]:
    """Its first `size` bytes: how many there were, and their hash."""
    source.seek(0)
    total, count = sha256(), 0
    while count < size and (chunk := source.read(min(size - count, _CHUNK_BYTES))):
        total.update(chunk)
        count += len(chunk)
        if target:
            target.write(chunk)
    return count, total.hexdigest()


def hashed(file: Path, *, from_disk: bool = False) -> tuple[int, str]:
    with reading(file) as source:
        if from_disk and hasattr(os, "posix_fadvise"):  # or we would only read our own cache
            os.posix_fadvise(source.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return pour(source, os.fstat(source.fileno()).st_size)


def is_intact(copy: Path, entry: Entry) -> bool:
    """Raises OSError if it cannot be read."""
    return hashed(copy, from_disk=True) == (entry.size, entry.sha256)


def clear_staging(folder: Path) -> None:
    if exists(folder / STAGING):
        shutil.rmtree(folder / STAGING)


def sync_all(place: Path, paths: Sequence[Path]) -> None:
    """Linux can do many files at one stroke, but then waits for every other writer's too."""
    if sys.platform == "linux" and len(paths) > 200:
        descriptor = os.open(place, os.O_RDONLY)
        try:
            if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
                raise OSError(number := ctypes.get_errno(), os.strerror(number), str(place))
        finally:
            os.close(descriptor)
    else:
        for path in paths:
            disk.sync(path)
