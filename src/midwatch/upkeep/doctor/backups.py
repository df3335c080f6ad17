"""What the backups know of a folder: its unfinished work, and where a file has a good copy."""

import os
import shlex
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from midwatch.upkeep.disk import shown
from midwatch.upkeep.doctor.findings import Finding
from midwatch.upkeep.layouts import Home
from midwatch.upkeep.snapshots import tree
from midwatch.upkeep.snapshots.manifest import BadSnapshot, Entry, Snapshot
from midwatch.upkeep.snapshots.vault import Vault


class Copy(NamedTuple):
    vault: Vault
    snapshot: Snapshot
    entry: Entry

    @property
    def file(self) -> Path:
        return self.vault.files(self.snapshot) / self.entry.path

    @property
    def is_intact(self) -> bool:
        return os.access(self.file, os.R_OK) and tree.is_intact(self.file, self.entry)


def command(name: str, vault: Vault, *more: str) -> str:
    """One that can be pasted into a shell."""
    elsewhere = ["--from", shown(vault.path)] * (vault.path != Vault(vault.folder).path)
    return f"`{shlex.join(['midwatch', name, shown(vault.folder), *more, *elsewhere])}`"


class Backups:
    """A home inside the folder may have backups of its own."""

    def __init__(self, vault: Vault, homes: list[Home]) -> None:
        self.notes: list[str] = []
        self._own = vault
        others = map(Vault, (vault.folder, *(home.path for home in homes)))
        self._vaults = list({each.path: each for each in (*others, vault)}.values())

    def unfinished(self) -> Iterator[Finding]:
        for vault in self._vaults:
            try:
                if why := vault.unfinished():
                    detail, _, action = why.rpartition(". ")
                    others = [vault.marked(work) for work in ("restore", "upgrade")]
                    ours = vault is self._own and others == [None, None]
                    yield Finding("unfinished", vault.folder, detail, f"{action}.", repairable=ours)
            except BadSnapshot as error:
                detail, _, action = str(error).rpartition(". ")
                yield Finding("unfinished", vault.folder, detail, f"{action}.")
            except PermissionError:
                yield Finding("unknown", vault.path, "this user may not read it")

    @cached_property
    def latest(self) -> dict[Path, Copy]:
        """Each file of the latest good snapshots, by its place in the folder."""
        found: dict[Path, Copy] = {}
        for vault in self._vaults:
            try:
                for snapshot in vault.good()[-1:]:
                    found |= {
                        vault.folder / path: Copy(vault, snapshot, entry)
                        for path, entry in vault.entries(snapshot).items()
                        if entry.kind == "file"
                    }
            except (BadSnapshot, PermissionError) as error:
                self.notes.append(f"Its latest backup is of no use: {shown(str(error))}")
        return found

    def stores_of(self, home: Home) -> list[Path]:
        """Those that it had then."""
        held = {copy.vault: copy.snapshot for copy in self.latest.values()}
        return [
            vault.folder / file.relative_to(top)
            for vault, top in ((vault, vault.files(each)) for vault, each in held.items())
            if home.path.is_relative_to(vault.folder)
            for file in Home(home.kind, top / home.path.relative_to(vault.folder)).stores()
        ]

    def way_back(self, file: Path) -> str:
        if copy := self.latest.get(file):
            at = f"{copy.snapshot.taken_at:%Y-%m-%d %H:%M} UTC"
            return f"Go back to the backup of {at}, with {command('restore', copy.vault)}."
        return (
            "No backup of it was found. If there is one elsewhere, use `midwatch restore` with "
            "--from; or move the whole folder away, to start afresh."
        )
