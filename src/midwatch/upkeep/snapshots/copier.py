"""Copies a folder's files into a snapshot that is being made."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from midwatch.core.paths import exists
from midwatch.homes import sqlite
from midwatch.upkeep import sidecars
from midwatch.upkeep.disk import Progress, shown, sized
from midwatch.upkeep.snapshots import databases, tree
from midwatch.upkeep.snapshots.manifest import BadSnapshot, Entry

_TRIES = 5
_SPARE_BYTES, _SPARE_SHARE = 200_000_000, 0.05
_LOOK_AT_ROOM_BYTES = 1_000_000
_BLOCK_BYTES = 4_096


class Copier:
    """With `exact`, a database is just a file, and nothing is kept spare on the disk."""

    def __init__(
        self, folder: Path, target: Path, earlier: Mapping[str, Entry], held: Path, *, exact: bool
    ) -> None:
        self.entries: dict[str, Entry] = {}
        self.written: list[Path] = []
        self.new_bytes = 0
        self._folder, self._target, self._exact = folder, target, exact
        self._earlier, self._held = earlier, held  # the last snapshot's entries, and its files
        self._absorbed: set[str] = set()  # sidecars, whose rows are in their database's copy
        self._since_look = _LOOK_AT_ROOM_BYTES

    def copy_all(self, is_left_out: Callable[[str], bool], progress: Progress) -> None:
        for path, info in tree.walk(self._folder, is_left_out):
            try:
                entry = None if path in self._absorbed else tree.entry_for(self._folder, path, info)
                if entry:
                    self._copy(entry)
                    self.entries[path] = entry
            except FileNotFoundError:
                if os.path.lexists(self._folder / path):
                    raise
            progress("Copying", 1)

    def _copy(self, entry: Entry) -> None:
        file, target = self._folder / entry.path, self._target / entry.path
        if entry.kind == "folder":
            target.mkdir(mode=0o700)
            self.written.append(target)
        elif entry.kind == "link":
            target.symlink_to(entry.target)
        else:
            with tree.reading(file) as source:
                is_database = source.read(len(databases.MAGIC)) == databases.MAGIC
                if self._exact or not is_database or not self._copy_database(entry, source):
                    self._copy_file(entry, source)

    def _copy_database(self, entry: Entry, source: BinaryIO) -> bool:
        """False if it must be kept as a plain file."""
        file, target = self._folder / entry.path, self._target / entry.path
        wal = Path(f"{file}-wal")
        self._need_room(file.stat().st_size + (wal.stat().st_size if exists(wal) else 0))
        try:
            sidecars.refuse_broken_wal(file)
            databases.copy(file, source, target)
            entry.rows = databases.count_rows(target)
        except (sqlite.Damaged, sqlite.Unreadable) as error:
            target.unlink(missing_ok=True)
            if isinstance(error, sqlite.Damaged):
                entry.damage = databases.why_damaged(error)
            elif not databases.is_cut_off(file):
                raise BadSnapshot(str(error)) from None
            return False
        entry.size, entry.sha256 = tree.hashed(target)
        self._absorbed.update(entry.path + suffix for suffix in databases.SIDECARS)
        if self._is_held(entry):
            target.unlink()
            if self._share(entry):
                return True
            shutil.copyfile(self._held / entry.path, target)
        self._keep(entry)
        return True

    def _copy_file(self, entry: Entry, source: BinaryIO) -> None:
        """A file that is written meanwhile counts if what we read is still there, as in a log."""
        target, earlier = self._target / entry.path, self._earlier.get(entry.path)
        for _ in range(_TRIES):
            before = os.fstat(source.fileno())
            entry.mtime_ns = before.st_mtime_ns
            if earlier and earlier.size == before.st_size:
                entry.size, entry.sha256 = tree.pour(source, before.st_size)
                if self._is_held(entry) and self._share(entry):
                    return
            self._need_room(before.st_size)
            with tree.creating(target) as copy:
                entry.size, entry.sha256 = read = tree.pour(source, before.st_size, copy)
            after = os.fstat(source.fileno())
            still = (after.st_size, after.st_ctime_ns) == (before.st_size, before.st_ctime_ns)
            if entry.size == before.st_size and (still or tree.pour(source, entry.size) == read):
                self._keep(entry)
                return
            target.unlink()
        raise BadSnapshot(f"{shown(self._folder / entry.path)} kept changing while it was copied")

    def _is_held(self, entry: Entry) -> bool:
        """A copy that has rotted is not shared: this snapshot gets a sound one of its own."""
        earlier = self._earlier.get(entry.path)
        if not earlier or earlier.sha256 != entry.sha256:
            return False
        try:
            return tree.is_intact(self._held / entry.path, entry)
        except OSError:
            return False

    def _share(self, entry: Entry) -> bool:
        try:
            os.link(self._held / entry.path, self._target / entry.path)
        except OSError:  # the file system has no hard links, or no more for this file
            return False
        return True

    def _keep(self, entry: Entry) -> None:
        (target := self._target / entry.path).chmod(
            0o400 | entry.mode & 0o100 | 0o200 * (os.name == "nt")
        )
        self.written.append(target)
        self.new_bytes += entry.size

    def _need_room(self, size: int) -> None:
        """A backup that filled the disk would stop the very agent that it protects."""
        self._since_look += size + _BLOCK_BYTES
        if self._since_look >= _LOOK_AT_ROOM_BYTES:
            self._since_look, usage = 0, shutil.disk_usage(self._target)
            spare = 0 if self._exact else min(_SPARE_BYTES, usage.total * _SPARE_SHARE)
            if usage.free - size < spare:
                raise BadSnapshot(
                    f"the disk of {shown(self._target.parents[1])} has {sized(usage.free)} free, "
                    f"which is too little for {sized(size)} more, with {sized(spare)} to spare"
                )
