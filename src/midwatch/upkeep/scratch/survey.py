"""One look at an entry's whole subtree: how big, how recent, and any reason to leave it alone."""

import math
import os
import stat
from contextlib import closing
from typing import NamedTuple

from msgspec import Struct

from midwatch.homes.backups import VAULT_SUFFIX
from midwatch.upkeep.disk import Progress
from midwatch.upkeep.scratch.keep import why_kept, why_kept_beside
from midwatch.upkeep.scratch.names import KEEP, QUARANTINE
from midwatch.upkeep.scratch.outcomes import cause
from midwatch.upkeep.scratch.tree import Cursor, exists, walk

_TELLING = (KEEP, QUARANTINE, VAULT_SUFFIX, ".git", "HEAD")


class Measure(NamedTuple):
    """`stamp` sums the mtimes, which a move leaves alone and any write does not."""

    files: int
    bytes: int
    stamp: int


class Survey(Struct, gc=False):
    """Complete only if there is no `obstacle` and nothing is newer than the cutoff."""

    files: int = 0
    bytes: int = 0
    stamp: int = 0
    newest_ns: int = 0
    identity: tuple[int, int] = (0, 0)
    obstacle: str | None = None
    repositories: tuple[tuple[str, bool], ...] = ()  # each place, and whether it is a checkout

    def measure(self) -> Measure:
        return Measure(self.files, self.bytes, self.stamp % 2**63)


class Surveyor:
    """Surveys the entries of one open folder. With `heed` off, it only measures."""

    def __init__(
        self,
        parent: int,
        now_s: float,
        in_use: dict[int, dict[int, str]],
        progress: Progress,
        doing: str,
        *,
        cutoff_ns: float = math.inf,
        heed: bool = True,
    ) -> None:
        self._parent, self._device = parent, os.fstat(parent).st_dev
        self._now_s, self._cutoff_ns, self._in_use, self._heed = now_s, cutoff_ns, in_use, heed
        self._progress, self._doing = progress, doing

    def survey(self, name: str) -> Survey:
        found, at = Survey(), Cursor(self._parent)
        try:
            info = os.lstat(name, dir_fd=self._parent)
            found.identity = (info.st_ino, info.st_mtime_ns)
            found.newest_ns = found.stamp = info.st_mtime_ns
            if info.st_ino in self._in_use or name.endswith(_TELLING):
                self._consider(found, at, name, info)
            self._look_beside(found, name)
            if stat.S_ISDIR(info.st_mode):
                with closing(at):
                    self._descend(found, at, name)
            else:
                found.files, found.bytes = 1, info.st_size
                self._progress(self._doing, 1)
        except OSError as error:
            found.obstacle = f"could not inspect {at.path() or name}: {cause(error)}"
        return found

    def _look_beside(self, found: Survey, name: str) -> None:
        if self._heed and not found.obstacle:
            found.obstacle = why_kept_beside(name, self._parent, self._now_s)

    def _descend(self, found: Survey, at: Cursor, name: str) -> None:
        def barred(folder: str, error: OSError) -> None:
            found.obstacle = f"could not inspect {at.path(folder)}: {cause(error)}"

        for below in walk([at], name, barred=barred):
            if os.fstat(at.fd).st_dev != self._device:
                found.obstacle = f"a file system is mounted at {at.path()}"
            if not found.obstacle:
                self._read(found, at, below)
            if found.obstacle or found.newest_ns > self._cutoff_ns:
                return

    def _read(self, found: Survey, at: Cursor, below: list[str]) -> None:
        """Nearly all of a sweep's time is spent in this loop."""
        files = size = stamp = 0
        newest_ns, in_use = found.newest_ns, self._in_use
        with os.scandir(at.fd) as entries:
            for entry in entries:
                info = entry.stat(follow_symlinks=False)
                mtime_ns = info.st_mtime_ns
                stamp += mtime_ns
                # Making a link dates its folder, and few tools can carry over a link's own date.
                if mtime_ns > newest_ns and not entry.is_symlink():
                    newest_ns = mtime_ns
                if entry.is_dir(follow_symlinks=False):
                    below.append(entry.name)
                else:
                    files += 1
                    size += info.st_size
                if info.st_ino in in_use or entry.name.endswith(_TELLING):
                    self._consider(found, at, entry.name, info)
        found.files += files
        found.bytes += size
        found.stamp += stamp
        found.newest_ns = newest_ns
        self._progress(self._doing, files)

    def _consider(self, found: Survey, at: Cursor, name: str, info: os.stat_result) -> None:
        if found.obstacle or not self._heed:
            return
        if use := self._in_use.get(info.st_ino, {}).get(info.st_dev):
            found.obstacle = f"{use} {at.path(name)}"
        elif name.endswith(KEEP):
            found.obstacle = why_kept(name, at.fd, at.path(name), self._now_s)
        elif name.endswith(QUARANTINE):
            found.obstacle = f"{at.path(name)} is another folder's quarantine"
        elif name.endswith(VAULT_SUFFIX):
            found.obstacle = f"{at.path(name)} holds a folder's backups"
        elif name == ".git":
            found.repositories += ((at.path(), True),)
        elif name == "HEAD" and exists("objects", at.fd) and exists("refs", at.fd):
            found.repositories += ((at.path(), False),)
