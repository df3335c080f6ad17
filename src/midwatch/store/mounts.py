"""Recognises file systems on which SQLite's WAL corrupts data without any error."""

from collections.abc import Iterable
from pathlib import Path, PurePath

# WAL needs memory that is shared through a file, and locks that every opener sees. Network file
# systems and the folders that a virtual machine shares with its host promise neither.
_UNSAFE = frozenset({
    "9p", "afpfs", "afs", "ceph", "cifs", "davfs", "drvfs", "fakeowner", "gcsfuse", "glusterfs",
    "grpcfuse", "lustre", "nfs", "nfs4", "osxfs", "prl_fs", "rclone", "remote", "s3fs", "smb2",
    "smb3", "smbfs", "sshfs", "vboxsf", "virtiofs", "vmhgfs", "vmhgfs-fuse", "webdav",
})  # fmt: skip


def mount_table() -> list[tuple[str, str]]:
    """(mount point, type), in the order of mounting."""
    import psutil

    return [
        (mount.mountpoint, "remote" if "remote" in mount.opts.split(",") else mount.fstype)
        for mount in psutil.disk_partitions(all=True)
    ]


def unsafe_file_system(path: Path, mounts: Iterable[tuple[str, str]]) -> str | None:
    """The type of the file system that holds `path`, if WAL is unsafe on it."""
    real = path.resolve()
    if real.drive.startswith("\\\\"):
        return "a Windows share"
    depth, kind = -1, ""
    for point, mounted in mounts:
        if real.is_relative_to(point) and len(PurePath(point).parts) >= depth:
            depth, kind = len(PurePath(point).parts), mounted
    return kind if kind.lower().removeprefix("fuse.") in _UNSAFE else None
