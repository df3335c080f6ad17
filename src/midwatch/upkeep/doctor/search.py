"""Finding the files in a folder that are databases, or were."""

import os
import re
import stat
from pathlib import Path

from midwatch.upkeep.disk import Progress, shown
from midwatch.upkeep.doctor import files
from midwatch.upkeep.doctor.backups import Backups
from midwatch.upkeep.doctor.findings import Finding
from midwatch.upkeep.scratch.names import QUARANTINE
from midwatch.upkeep.snapshots import databases, tree

# What an agent, or a person, calls a database that has been set aside.
_SET_ASIDE = (".bak", ".backup", ".corrupt", ".malformed", ".rescued", ".old")
_LOCK = re.compile(r"[._-](lock|generation-writer)\.\w+$")  # OpenClaw locks with empty databases


class Search:
    def __init__(
        self, folder: Path, stores: set[Path], backups: Backups, progress: Progress
    ) -> None:
        self.databases = set(stores)
        self.unreadable: list[Finding] = []
        self.notes: list[str] = []
        self._backups = backups
        is_left_out = tree.matcher([f"*{QUARANTINE}"])  # which must give back just what it took
        for place, folders, names in os.walk(folder, onerror=self._cannot_read):
            folders[:] = sorted(name for name in folders if not is_left_out(name))
            for file in (Path(place, name) for name in sorted(names)):
                try:
                    if file not in self.databases:
                        self._consider(file)
                except OSError as error:
                    self._cannot_read(error)
                progress("Looking", 1)

    def _cannot_read(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            self.unreadable.append(Finding("unknown", Path(error.filename), str(error.strerror)))

    def _consider(self, file: Path) -> None:
        info, owner = file.lstat(), Path(str(file).removesuffix("-wal"))
        if owner != file and owner.name.endswith(databases.NAMES) and info.st_size:
            self.databases.add(owner)
        elif stat.S_ISREG(info.st_mode) and self._is_database(file):
            if any(word in file.name for word in _SET_ASIDE) and not file.name.endswith(
                databases.NAMES
            ):
                self.notes.append(f"{shown(file)} seems to be an old copy, and was passed over")
            else:
                self.databases.add(file)
        elif _LOCK.search(file.name) and not info.st_size:
            return
        elif file.name.endswith(databases.NAMES) and not files.size_of(Path(f"{file}-wal")):
            what = "a link" if file.is_symlink() else "not SQLite" if info.st_size else "empty"
            self.notes.append(f"{shown(file)} is {what}, and was passed over")

    def _is_database(self, file: Path) -> bool:
        if (copy := self._backups.latest.get(file)) and copy.entry.rows is not None:
            return True
        is_named_so = file.name.endswith(databases.NAMES)
        return tree.begins(file, databases.MAGIC) or (is_named_so and files.was_a_database(file))
