"""What Linux offers for keeping a target in: namespaces, and orphans that stay our children."""

import ctypes
import os
import socket
import struct
import sys
from pathlib import Path

# A socket in the file system is no part of the network. Through these, a repair command could
# restart the user's real agent.
_SERVICE_MANAGERS = ("/run/user", "/run/dbus", "/run/systemd")
_NEW_MOUNTS, _NEW_USER, _NEW_NET = 0x0002_0000, 0x1000_0000, 0x4000_0000
_REMOUNT, _RECURSIVE, _PRIVATE = 0x20, 0x4000, 0x4_0000
_SET_CHILD_SUBREAPER = 36
_SET_INTERFACE_FLAGS, _UP_AND_RUNNING = 0x8914, 0x41


def _call(name: str, *args: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*args):
        raise OSError(number := ctypes.get_errno(), f"{name}: {os.strerror(number)}")


def adopt_orphans() -> None:
    """So that a process which detaches itself can still be found, and ended."""
    if sys.platform == "linux":
        _call("prctl", _SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def enter() -> str | None:
    """Leave this process, which must have one thread, with loopback only and mounts of its own.

    Gives the reason where the system does not allow that. Raises OSError if it went half way.
    """
    if sys.platform != "linux":
        return "this system has no network namespaces"
    import fcntl

    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _NEW_NET | _NEW_MOUNTS | (_NEW_USER if user else 0))
    except OSError as error:
        return f"this system does not allow a network namespace ({error.strerror})"
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _call("mount", None, b"/", None, ctypes.c_ulong(_RECURSIVE | _PRIVATE), None)
    for folder in filter(Path.is_dir, map(Path, _SERVICE_MANAGERS)):
        mount_disk(folder, 1024 * 1024)
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP_AND_RUNNING))
    return None


def mount_disk(folder: Path, size_bytes: int, *, again: bool = False) -> None:
    """A disk of its own, in memory. Only after `enter`."""
    flags, options = ctypes.c_ulong(_REMOUNT if again else 0), f"size={size_bytes}".encode()
    _call("mount", b"drill", os.fsencode(folder), b"tmpfs", flags, options)
