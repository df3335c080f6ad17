"""What the kernel offers and Python's `os` does not."""

import ctypes
import errno
import os
import re
import stat
import struct
import sys
from functools import cache
from pathlib import Path

from midwatch.core.errors import InvalidInput

_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_STATX_BTIME_OFFSET = 80
_EXCLUSIVE_RENAMES = {"renameat2": 1, "renameatx_np": 4}  # Linux's and macOS's, with their flags
_NOT_OFFERED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def require_descriptors() -> None:
    if os.open not in os.supports_dir_fd:
        raise InvalidInput(
            "`midwatch scratch` needs Linux or macOS: on this system it could be led out of the "
            "folder by a link"
        )


def rename_new(source: int, name: str, target: int, new_name: str) -> None:
    """Between two open folders. Raises FileExistsError and never replaces."""
    sys.audit("os.rename", name, new_name, source, target)  # as `os.rename` would
    for function, flag in _EXCLUSIVE_RENAMES.items():
        if call := getattr(_libc(), function, None):
            if call(source, os.fsencode(name), target, os.fsencode(new_name), flag) == 0:
                return
            if (code := ctypes.get_errno()) not in _NOT_OFFERED:
                raise OSError(code, os.strerror(code), name)
    _claim_and_rename(source, name, target, new_name)


def _claim_and_rename(source: int, name: str, target: int, new_name: str) -> None:
    """For NFS and the like. `link` and `mkdir` refuse a name that is taken, and `rename` refuses
    a folder that has gained anything."""
    if not stat.S_ISDIR(os.lstat(name, dir_fd=source).st_mode):
        os.link(name, new_name, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False)
        os.unlink(name, dir_fd=source)
        return
    os.mkdir(new_name, 0o700, dir_fd=target)
    try:
        os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=target)
    except OSError:
        os.rmdir(new_name, dir_fd=target)
        raise


def born(descriptor: int) -> str | None:
    """When the inode was made, where that is recorded. No copying tool on Linux can set it."""
    if (seconds := getattr(os.fstat(descriptor), "st_birthtime", None)) is not None:
        return str(seconds)
    found = ctypes.create_string_buffer(_STATX_BYTES)
    statx = getattr(_libc(), "statx", None)
    if not statx or statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, found) != 0:
        return None
    if not struct.unpack_from("I", found)[0] & _STATX_BTIME:
        return None
    return "{}.{:09}".format(*struct.unpack_from("qI", found, _STATX_BTIME_OFFSET))


def mount_points() -> list[str]:
    """A bind mount can have its parent's device number, so only this table shows it."""
    try:
        table = Path("/proc/self/mountinfo").read_bytes()
    except FileNotFoundError:
        import psutil

        return [mount.mountpoint for mount in psutil.disk_partitions(all=True)]
    points = (line.split(b" ")[4] for line in table.split(b"\n") if line)
    return [
        os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), point))
        for point in points
    ]
