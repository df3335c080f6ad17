"""Walking trees of any depth by descriptor, so that no link is followed and no path is too long."""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

_OPEN_LEVELS = 32


def open_unseen(name: str | Path, flags: int, parent: int | None = None) -> int:
    """To read, and not through a link. The access time stays, where we own the file."""
    flags |= os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        return os.open(name, flags | getattr(os, "O_NOATIME", 0), dir_fd=parent)
    except PermissionError:
        return os.open(name, flags, dir_fd=parent)


@contextmanager
def opened(name: str | Path, parent: int | None = None) -> Iterator[int]:
    folder = open_unseen(name, os.O_DIRECTORY, parent)
    try:
        yield folder
    finally:
        os.close(folder)


def reading(name: str, parent: int) -> BinaryIO:
    return os.fdopen(open_unseen(name, 0, parent), "rb")


def exists(name: str, parent: int) -> bool:
    return os.access(name, os.F_OK, dir_fd=parent, follow_symlinks=False)


def look(name: str, parent: int) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        return None


def read_small(name: str, parent: int, limit_bytes: int = 65_536) -> bytes:
    if not stat.S_ISREG(os.lstat(name, dir_fd=parent).st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    with reading(name, parent) as file:
        return file.read(limit_bytes)


class Cursor:
    """A place below a folder that the caller holds open. It keeps few descriptors, however deep."""

    def __init__(self, top: int) -> None:
        self.fd = top
        self.names: list[str] = []
        self._above: list[int | os.stat_result] = []  # a descriptor, or how to know it again

    def path(self, *more: str) -> str:
        return "/".join(name for name in (*self.names, *more) if name != ".")

    def down(self, name: str) -> None:
        below = open_unseen(name, os.O_DIRECTORY, self.fd)
        self._above.append(self.fd)
        self.names.append(name)
        self.fd = below
        if len(self._above) > _OPEN_LEVELS and isinstance(far := self._above[-_OPEN_LEVELS], int):
            self._above[-_OPEN_LEVELS] = os.fstat(far)
            os.close(far)

    def up(self) -> str:
        if not isinstance(above := self._above[-1], int):
            expected, above = above, open_unseen("..", os.O_DIRECTORY, self.fd)
            if not os.path.samestat(expected, os.fstat(above)):
                os.close(above)
                raise OSError(errno.ESTALE, "a folder was moved while it was being read")
        os.close(self.fd)
        self.fd = above
        self._above.pop()
        return self.names.pop()

    def close(self) -> None:
        for each in [*self._above, self.fd][1:]:
            if isinstance(each, int):
                os.close(each)


def walk(
    cursors: Sequence[Cursor],
    start: str,
    left: Callable[[str], None] | None = None,
    barred: Callable[[str, OSError], None] | None = None,
) -> Iterator[list[str]]:
    """Takes the cursors in step to `start` and below. At each folder it yields a list, to which
    the caller adds the subfolders to visit. Without `barred`, one that will not open raises."""
    pending = [[start]]
    while pending[-1] or len(pending) > 1:
        if not pending[-1]:
            pending.pop()
            for cursor in cursors:
                name = cursor.up()
            if left:
                left(name)
            continue
        name = pending[-1].pop()
        try:
            _enter(cursors, name)
        except OSError as error:
            if not barred:
                raise
            barred(name, error)
        else:
            pending.append([])
            yield pending[-1]


def _enter(cursors: Sequence[Cursor], name: str) -> None:
    for number, cursor in enumerate(cursors):
        try:
            cursor.down(name)
        except OSError:
            for entered in cursors[:number]:
                entered.up()
            raise


def remove(name: str, parent: int) -> int:
    """Returns the bytes that the disk gets back: none for a file that has another name."""
    if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        return _unlink(name, parent)
    freed, device = 0, os.fstat(parent).st_dev
    with closing(Cursor(parent)) as at:
        for below in walk([at], name, left=lambda done: os.rmdir(done, dir_fd=at.fd)):
            info = os.fstat(at.fd)
            if info.st_dev != device:
                raise OSError(errno.EBUSY, "another file system is mounted inside")
            if ~info.st_mode & stat.S_IRWXU:  # as Go's module cache is
                os.fchmod(at.fd, stat.S_IRWXU)
            freed += info.st_blocks * 512
            with os.scandir(at.fd) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        below.append(entry.name)
                    else:
                        freed += _unlink(entry.name, at.fd)
    return freed


def _unlink(name: str, parent: int) -> int:
    info = os.lstat(name, dir_fd=parent)
    os.unlink(name, dir_fd=parent)
    return info.st_blocks * 512 if info.st_nlink == 1 else 0
