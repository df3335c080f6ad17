"""Comparing a shielded folder with the shield's mirror of it, one subfolder at a time."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from midwatch.upkeep.scratch.copies import same_content
from midwatch.upkeep.scratch.names import ADOPTED, RESTORING
from midwatch.upkeep.scratch.quarantine import Quarantine
from midwatch.upkeep.scratch.tree import Cursor, opened, walk

_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)  # a socket or a pipe holds nothing
_DELETED = "deleted by another program"
_REPLACED = "replaced by another program"


class Difference(NamedTuple):
    """Of the one subfolder at which both cursors stand."""

    live: Cursor
    mirror: Cursor
    gone: dict[str, str]  # and why
    new: dict[str, os.stat_result]
    below: list[str]  # the caller adds the subfolders that it makes in the mirror


def differences(
    quarantine: Quarantine, unreadable: Callable[[str, OSError], None]
) -> Iterator[Difference]:
    """What cannot be read is reported, and never taken for gone."""
    with opened(quarantine.mirror) as copies, closing(Cursor(copies)) as mirror:
        if not os.path.lexists(quarantine.folder):
            yield Difference(mirror, mirror, dict.fromkeys(_listing(copies), _DELETED), {}, [])
            return
        with opened(quarantine.folder) as top, closing(Cursor(top)) as live:

            def barred(name: str, error: OSError) -> None:
                if not isinstance(error, FileNotFoundError):  # which the next pass will notice
                    unreadable(live.path(name) or ".", error)

            for below in walk([live, mirror], ".", barred=barred):
                try:
                    yield _compare(live, mirror, below)
                except OSError as error:
                    barred(".", error)


def _compare(live: Cursor, mirror: Cursor, below: list[str]) -> Difference:
    present, gone = _listing(live.fd), {}
    for name, copy in _listing(mirror.fd).items():
        if name not in present:
            gone[name] = _DELETED
        elif not _is_current(name, present[name], copy, live, mirror):
            gone[name] = _REPLACED
        elif stat.S_ISDIR(present.pop(name).st_mode):
            below.append(name)
    return Difference(live, mirror, gone, present, below)


def _listing(folder: int) -> dict[str, os.stat_result]:
    found = {}
    for name in os.listdir(folder):
        with suppress(FileNotFoundError):
            info = os.lstat(name, dir_fd=folder)
            if stat.S_IFMT(info.st_mode) in _KINDS and name not in (ADOPTED, RESTORING):
                found[name] = info
    return found


def _is_current(
    name: str, original: os.stat_result, copy: os.stat_result, live: Cursor, mirror: Cursor
) -> bool:
    if stat.S_IFMT(original.st_mode) != stat.S_IFMT(copy.st_mode):
        return False
    if stat.S_ISDIR(copy.st_mode) or os.path.samestat(original, copy):
        return True
    if (original.st_size, original.st_mtime_ns) != (copy.st_size, copy.st_mtime_ns):
        return False
    # On one device this may be a link to an earlier file, whose successor was given its date.
    return original.st_dev != copy.st_dev or same_content(name, live.fd, mirror.fd)
