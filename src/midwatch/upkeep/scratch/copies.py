"""Real copies, for where a hard link or a rename is impossible."""

import errno
import os
import stat
from contextlib import closing

from midwatch.upkeep.scratch.tree import Cursor, opened, reading, walk

_CHUNK_BYTES = 1 << 20


def copy_file(source: int, name: str, target: int, new_name: str) -> None:
    """A regular file or a link, with its mode and times. It is on disk when this returns."""
    info = os.lstat(name, dir_fd=source)
    if stat.S_ISLNK(info.st_mode):
        os.symlink(os.readlink(name, dir_fd=source), new_name, dir_fd=target)
        times = (info.st_atime_ns, info.st_mtime_ns)
        os.utime(new_name, ns=times, dir_fd=target, follow_symlinks=False)
        return
    with reading(name, source) as original:
        if not stat.S_ISREG((info := os.fstat(original.fileno())).st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file")
        made = os.open(new_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=target)
        with os.fdopen(made, "wb") as copy:
            while chunk := original.read(_CHUNK_BYTES):
                copy.write(chunk)
            copy.flush()
            os.fchmod(made, info.st_mode & 0o777)  # not setuid: the copy may have another owner
            os.utime(made, ns=(info.st_atime_ns, info.st_mtime_ns))
            os.fsync(made)


def make_folder(name: str, parent: int, like: os.stat_result) -> None:
    os.mkdir(name, like.st_mode & 0o777 | stat.S_IRWXU, dir_fd=parent)


def copy_tree(source: int, name: str, target: int, new_name: str) -> None:
    if not stat.S_ISDIR((info := os.lstat(name, dir_fd=source)).st_mode):
        copy_file(source, name, target, new_name)
        return
    make_folder(new_name, target, info)
    with (
        opened(name, source) as original,
        opened(new_name, target) as copy,
        closing(Cursor(original)) as here,
        closing(Cursor(copy)) as there,
    ):
        for below in walk([here, there], "."):
            for each in os.listdir(here.fd):  # noqa: PTH208
                if stat.S_ISDIR((info := os.lstat(each, dir_fd=here.fd)).st_mode):
                    make_folder(each, there.fd, info)
                    below.append(each)
                else:
                    copy_file(here.fd, each, there.fd, each)
            os.fsync(there.fd)


def same_content(name: str, one: int, other: int) -> bool:
    """Of two links, or two regular files."""
    if stat.S_ISLNK(os.lstat(name, dir_fd=one).st_mode):
        return os.readlink(name, dir_fd=one) == os.readlink(name, dir_fd=other)
    with reading(name, one) as a, reading(name, other) as b:
        while (chunk := a.read(_CHUNK_BYTES)) == b.read(_CHUNK_BYTES):
            if not chunk:
                return True
    return False
