"""What processes and mounts are using at this moment. Nothing here sends a signal."""

import os
import re
from contextlib import suppress
from pathlib import Path

from midwatch.core.errors import Unavailable
from midwatch.core.paths import exists
from midwatch.upkeep.scratch.system import mount_points

_PROC = Path("/proc")
_LINKS = {"cwd": "is working in", "root": "has its root in", "exe": "is running"}
_MAPPED = re.compile(rb" (\w+):(\w+) (\d+) +(/.*)")
_BOUND = re.compile(rb" \d+ (/.*)")


class Activity:
    """Files are known by inode as well as by path, since a container sees them under another."""

    def __init__(self) -> None:
        self.inodes: dict[int, dict[int, str]] = {}  # by inode, then device: who does what
        self._paths: dict[str, str] = {}
        self._unseen: list[int] = []
        self._others_hidden = False
        if exists(_PROC / "self" / "fd"):
            self._read_proc()
        else:
            self._ask_psutil()
        self._paths |= dict.fromkeys(mount_points(), "a file system is mounted at")

    def below(self, folder: Path) -> dict[str, str]:
        """Why each of the folder's entries is in use, for those that are."""
        prefix = f"{folder}/"
        inside = ((p[len(prefix) :], use) for p, use in self._paths.items() if p.startswith(prefix))
        return {path.partition("/")[0]: f"{use} {path}" for path, use in inside}

    def blind_spot(self) -> str | None:
        if self._others_hidden:
            return "Other users' processes are hidden here, so their use of a file is not seen."
        if not self._unseen:
            return None
        pids = ", ".join(map(str, self._unseen[:5])) + ", ..." * (len(self._unseen) > 5)
        return (
            f"This user may not inspect {len(self._unseen):,} of the running processes ({pids}), "
            "so their use of a file is not seen."
        )

    def _read_proc(self) -> None:
        pids = [int(entry.name) for entry in _PROC.iterdir() if entry.name.isdigit()]
        self._others_hidden = 1 not in pids  # mounted with hidepid
        for pid in pids:
            try:
                self._read_process(pid)
            except (FileNotFoundError, ProcessLookupError):
                continue  # it has ended
            except PermissionError:
                self._unseen.append(pid)
        with suppress(FileNotFoundError):  # a kernel without such sockets
            for path in _BOUND.findall((_PROC / "net" / "unix").read_bytes()):
                self._paths.setdefault(os.fsdecode(path), "a process is listening on")

    def _read_process(self, pid: int) -> None:
        base = f"{_PROC}/{pid}"
        with open(f"{base}/maps", "rb") as file:  # noqa: PTH123
            mapped = set(_MAPPED.findall(file.read()))
        using = f"process {pid} is using"
        for major, minor, inode, path in mapped:
            self._paths[os.fsdecode(path)] = using
            device = os.makedev(int(major, 16), int(minor, 16))
            self.inodes.setdefault(int(inode), {})[device] = using
        for number in os.listdir(f"{base}/fd"):  # noqa: PTH208
            self._read_link(f"{base}/fd/{number}", using)
        for link, verb in _LINKS.items():
            self._read_link(f"{base}/{link}", f"process {pid} {verb}")

    def _read_link(self, link: str, use: str) -> None:
        try:
            if not (path := os.readlink(link)).startswith("/"):  # noqa: PTH115
                return  # a pipe or a socket
            self._paths[path] = use
        except FileNotFoundError:
            return  # closed meanwhile, or a kernel thread
        except PermissionError:
            raise
        except OSError:
            pass  # too deep to have a path, but it still has an inode
        with suppress(OSError):  # closed meanwhile, or on a file system that has failed
            info = os.stat(link)  # noqa: PTH116
            self.inodes.setdefault(info.st_ino, {})[info.st_dev] = use

    def _ask_psutil(self) -> None:
        import psutil

        try:
            processes = list(psutil.process_iter(["pid", "cwd", "exe", "open_files"]))
        except (OSError, psutil.Error) as error:
            raise Unavailable(
                f"the running processes cannot be listed ({error}), so anything might be in use"
            ) from None
        for found in (process.info for process in processes):
            if found["open_files"] is None:
                self._unseen.append(found["pid"])
            paths = [found["cwd"], found["exe"], *(file.path for file in found["open_files"] or ())]
            self._paths |= dict.fromkeys(filter(None, paths), f"process {found['pid']} is using")
