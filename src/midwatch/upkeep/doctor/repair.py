"""A repair: a snapshot, and then one database after another. Only databases are ever replaced."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import msgspec

from midwatch.core.errors import Conflict
from midwatch.core.paths import exists
from midwatch.store import opening
from midwatch.store.lock import FolderLock
from midwatch.upkeep import layouts, owners, sidecars
from midwatch.upkeep.disk import Progress, quietly, shown
from midwatch.upkeep.doctor import draft, gateway, swap
from midwatch.upkeep.doctor.backups import Backups, Copy
from midwatch.upkeep.doctor.draft import Repaired
from midwatch.upkeep.doctor.examine import examine
from midwatch.upkeep.doctor.findings import Examination, Finding
from midwatch.upkeep.doctor.salvage.pages import Unsalvageable
from midwatch.upkeep.snapshots import tree
from midwatch.upkeep.snapshots.databases import SIDECARS
from midwatch.upkeep.snapshots.manifest import Entry, Snapshot
from midwatch.upkeep.snapshots.take import take
from midwatch.upkeep.snapshots.vault import Vault


class Step(msgspec.Struct, frozen=True):
    """In the marker, from just before a file is replaced until the whole repair is over."""

    path: str
    inode: int  # the new file's
    repaired: Repaired


class _Begun(msgspec.Struct):
    steps: list[Step] = []


class Outcome(NamedTuple):
    repaired: list[Repaired]
    after: Examination


def plan(vault: Vault, found: Examination) -> list[Finding]:
    """What a repair would take on. Raises Conflict where there is some, and it may not."""
    if todo := [each for each in found.findings if each.repairable]:
        for each in found.findings:
            if each.code == "unfinished" and not each.repairable:
                raise Conflict(f"nothing was repaired: {each.detail}. {each.action}")
        owners.refuse_if_owned(vault.folder)
        owners.refuse_if_callers(vault.folder)
    return todo


def repair(vault: Vault, progress: Progress = quietly) -> Outcome:
    """It examines the folder again, since a person may have taken long to agree."""
    with vault.locked():
        todo = plan(vault, examine(vault, progress))
        work = _Work(vault, progress)
        if work.resume():
            todo = plan(vault, examine(vault, progress))
        work.carry_out([each.path for each in todo if each.code != "unfinished"])
        after = examine(vault, progress)
        vault.mark("repair", None)  # last, so that a kill cannot hide what was lost
    findings = [work.explained(each) for each in after.findings if each.code != "unfinished"]
    return Outcome([step.repaired for step in work.steps], after._replace(findings=findings))


class _Work:
    def __init__(self, vault: Vault, progress: Progress) -> None:
        self.steps: list[Step] = []
        self._vault, self._progress = vault, progress
        self._backups = Backups(vault, layouts.homes_in(vault.folder))
        self._failed: dict[Path, str] = {}

    def resume(self) -> bool:
        """Keep the swaps that were made, and undo one that is halfway. True if it undid any."""
        is_changed = False
        for step in (self._vault.marked_as("repair", _Begun) or _Begun()).steps:
            if swap.is_halfway(file := self._vault.folder / step.path):
                snapshot = self._vault.find(step.repaired.snapshot)
                entries = _belonging(self._vault.entries(snapshot), step.path)
                self._vault.log("unrepairing", file=shown(step.path), snapshot=snapshot.id)
                swap.undo(file, self._vault.files(snapshot), entries)
                is_changed = True
            elif exists(file) and file.stat().st_ino == step.inode:
                self.steps.append(step)
            tree.clear_staging(file.parent)
        return is_changed

    def carry_out(self, damaged: list[Path]) -> None:
        if not damaged:
            return
        seen = {file: sidecars.fingerprint(file) for file in damaged}
        snapshot = take(self._vault, "before-repair", progress=self._progress)
        for file in damaged:
            try:
                self._repair(file, snapshot, seen[file])
            except Unsalvageable as error:
                self._failed[file] = shown(str(error))
                self._vault.log("not-repaired", file=shown(file), why=self._failed[file])

    def _repair(self, file: Path, snapshot: Snapshot, seen: object) -> None:
        path = file.relative_to(self._vault.folder).as_posix()
        entries = self._vault.entries(snapshot)
        if not (found := entries.get(path) or entries.get(f"{path}-wal")):
            raise Unsalvageable("snapshots leave it out, so there would be no way back")
        entry = msgspec.structs.replace(found, path=path)
        was, earlier = Copy(self._vault, snapshot, entry), self._backups.latest.get(file)
        with swap.staging(file) as place, ExitStack() as locks:
            repaired = draft.make(file, was, earlier, new := place / "new", self._progress)
            owners.refuse_if_owned(self._vault.folder)
            if gateway.is_store(file):
                (lock := FolderLock(file.parent)).acquire()
                locks.callback(lock.release)
            if sidecars.fingerprint(file) != seen:
                raise Conflict(f"{shown(file)} was not repaired: something is writing to it")
            self.steps.append(Step(path, new.stat().st_ino, repaired))
            self._vault.log("repairing", **msgspec.to_builtins(repaired))
            self._vault.mark("repair", msgspec.to_builtins(_Begun(self.steps)))
            swap.swap(file, new, entry, _marker(file, repaired))
        self._vault.log("repaired", subject=repaired.subject)

    def explained(self, finding: Finding) -> Finding:
        if (why := self._failed.get(finding.path)) is None:
            return finding
        detail = f"{finding.detail}. It cannot be repaired, and is as it was: {why}"
        action = self._backups.way_back(finding.path)
        return finding._replace(detail=detail, action=action, repairable=False)


def _belonging(entries: dict[str, Entry], path: str) -> list[Entry]:
    """A database, and all that a swap changes with it."""
    paths = [path + suffix for suffix in ("", *SIDECARS)]
    paths += [Path(path).with_name(opening.MARKER).as_posix()] * gateway.is_store(Path(path))
    return [entries[each] for each in paths if each in entries]


def _marker(file: Path, repaired: Repaired) -> dict[Path, bytes]:
    """A gateway refuses a store that is behind it."""
    if not repaired.gateway or not repaired.gateway.went_back:
        return {}
    return {file.with_name(opening.MARKER): msgspec.json.encode(repaired.gateway.marker) + b"\n"}
