"""Taking a snapshot. It has its name, and so counts, only once it has been read back."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import apsw

from midwatch.core.errors import Conflict, NotFound, describe
from midwatch.core.paths import is_dir
from midwatch.upkeep import disk, layouts
from midwatch.upkeep.disk import Progress, quietly, shown
from midwatch.upkeep.scratch.names import QUARANTINE
from midwatch.upkeep.snapshots import databases, gateway, manifest, retention, tree
from midwatch.upkeep.snapshots.copier import Copier
from midwatch.upkeep.snapshots.manifest import BadSnapshot, Entry, Reason, Snapshot
from midwatch.upkeep.snapshots.vault import Vault

_FEW_ROWS = 20
_MOST_NOTES = 20


def back_up(
    vault: Vault, keep: int, exclude: Sequence[str] = (), progress: Progress = quietly
) -> Snapshot:
    """An ordinary backup, for which a folder in mid-change will not do."""
    _need_folder(vault)
    with vault.locked():
        if why := vault.unfinished() or Vault(vault.folder).unfinished():
            raise Conflict(why)
        vault.refuse_if_anothers()
        snapshot = take(vault, "backup", exclude=exclude, progress=progress)
        retention.thin_out(vault, snapshot, keep)
        return snapshot


def take(
    vault: Vault, reason: Reason, *, exclude: Sequence[str] = (), progress: Progress = quietly
) -> Snapshot:
    """Raises BadSnapshot unless every file was copied. It removes no other snapshot.

    A damaged database is kept as it is, and named in the snapshot's `damaged`. Before a restore
    or a repair every file is: the owner is stopped, and each byte may be evidence.
    """
    _need_folder(vault)
    with vault.locked():
        vault.clear_leftovers()
        at = datetime.now(UTC).replace(microsecond=0)
        draft = vault.path / f"{vault.next_id(at)}.partial"
        left_out = list(exclude)
        if reason != "before-restore":  # which must see just what the restored snapshot saw
            left_out += layouts.passing_files(vault.folder)
        try:
            draft.mkdir(mode=0o700)
            snapshot = _fill(vault, draft, reason, at, left_out, progress)
            if snapshot.shrunk:
                vault.spare(vault.good()[-1], "\n".join(snapshot.shrunk))
            draft.rename(vault.path / snapshot.id)
        except (OSError, apsw.Error, BadSnapshot) as error:
            vault.clear_leftovers()
            raise BadSnapshot(
                f"no snapshot of {shown(vault.folder)} was taken, and none was removed: "
                f"{shown(describe(error))}"
            ) from None
        disk.sync(vault.path)
        vault.log("taken", snapshot=snapshot.id, reason=reason, damaged=snapshot.damaged)
        return snapshot


def _need_folder(vault: Vault) -> None:
    if not is_dir(vault.folder):
        raise NotFound(f"there is no folder {shown(vault.folder)}")


def _fill(
    vault: Vault, draft: Path, reason: Reason, at: datetime, left_out: list[str], progress: Progress
) -> Snapshot:
    held, earlier = latest(vault, vault.snapshots())
    files, exact = draft / manifest.FILES, reason in ("before-restore", "before-repair")
    copier = Copier(vault.folder, files, earlier, held, exact=exact)
    copier.copy_all(_leaving_out(vault.folder, left_out), progress)
    entries, written = copier.entries, set(copier.written)
    tree.sync_all(draft, copier.written)
    fresh = {path: entry for path, entry in entries.items() if files / path in written}
    if fault := next(_faults(files, fresh, progress), None):
        raise BadSnapshot(fault)
    sound = {} if exact else latest(vault, vault.good())[1]
    damaged = dict(_damaged(vault.folder, files, entries, sound))
    moved = gateway.elsewhere(files, entries)
    notes = [
        f"the store of {shown((vault.folder / path).parent)} is on PostgreSQL, and is NOT in the "
        "snapshot. Use that server's own tools"
        for path in sorted(moved)
    ]
    snapshot = Snapshot(
        id=draft.stem,
        reason=reason,
        folder=shown(vault.folder),
        taken_at=at,
        files=sum(entry.kind == "file" for entry in entries.values()),
        bytes=sum(entry.size for entry in entries.values()),
        new_bytes=copier.new_bytes,
        left_out=list(map(shown, left_out)),
        damaged=[f"{shown(path)}: {why}" for path, why in damaged.items()],
        shrunk=[what for path, what in _shrunk(entries, sound) if path not in {*damaged, *moved}],
        notes=[*notes, *_notes(vault.folder, entries, damaged)][:_MOST_NOTES],
        manifest_sha256=manifest.write_entries(draft, entries.values()),
    )
    manifest.write_head(draft, snapshot)
    manifest.read_entries(draft, manifest.read_head(draft))
    return snapshot


def _leaving_out(folder: Path, patterns: list[str]) -> Callable[[str], bool]:
    """A WAL goes with its database: restored apart, either would corrupt the other."""
    matches = tree.matcher(patterns)

    def is_left_out(path: str) -> bool:
        is_part = path.endswith(databases.SIDECARS) and databases.is_sidecar(folder / path)
        return matches(path.rpartition("-")[0] if is_part else path)

    return is_left_out


def latest(vault: Vault, snapshots: list[Snapshot]) -> tuple[Path, dict[str, Entry]]:
    """One whose manifest is spoilt is passed over here; `backup verify` reports it."""
    for snapshot in reversed(snapshots):
        try:
            return vault.files(snapshot), vault.entries(snapshot)
        except BadSnapshot:
            continue
    return vault.path, {}


def read_back(vault: Vault, snapshot: Snapshot, progress: Progress = quietly) -> list[str]:
    try:
        found = list(_faults(vault.files(snapshot), vault.entries(snapshot), progress))
    except BadSnapshot as error:
        found = [str(error)]
    return [f"{snapshot.id}: {fault}" for fault in found]


def _faults(files: Path, entries: Mapping[str, Entry], progress: Progress) -> Iterator[str]:
    for entry in entries.values():
        if entry.kind == "file":
            try:
                if not tree.is_intact(files / entry.path, entry):
                    yield f"the copy of {shown(entry.path)} does not match its hash"
            except OSError as error:
                yield f"the copy of {shown(entry.path)} cannot be read: {error.strerror}"
            progress("Reading back", 1)


def _damaged(
    folder: Path, files: Path, entries: Mapping[str, Entry], sound: Mapping[str, Entry]
) -> Iterator[tuple[str, str]]:
    """An agent's own copy of a damaged database, which it has named otherwise, is no news.
    Nor is one that has been cleaned away."""
    stores = {file for home in layouts.homes_in(folder) for file in home.stores()}
    for path, entry in entries.items():
        if f"{QUARANTINE}/" in path:
            continue
        must_be_one = (path in sound and sound[path].rows is not None) or folder / path in stores
        if entry.damage and (must_be_one or path.endswith(databases.NAMES)):
            yield path, entry.damage
        elif (
            must_be_one and entry.kind == "file" and not tree.begins(files / path, databases.MAGIC)
        ):
            yield path, "it is no longer a database" if entry.size else "it has been emptied"


def _shrunk(entries: Mapping[str, Entry], sound: Mapping[str, Entry]) -> Iterator[tuple[str, str]]:
    had, has = (sum(each.size for each in side.values()) for side in (sound, entries))
    if had and not has:  # as when a disk is not mounted
        yield "", f"the folder is empty, and held {disk.sized(had)}"
        return
    for path, earlier in sound.items():
        before, now = sum((earlier.rows or {}).values()), entries.get(path)
        after = sum((now.rows or {}).values()) if now else 0
        if before >= _FEW_ROWS and after < before / 2 and (not now or now.rows is not None):
            yield path, f"{shown(path)}: from {before:,} rows to {after:,}"


def _notes(folder: Path, entries: Mapping[str, Entry], damaged: Mapping[str, str]) -> Iterator[str]:
    for path, entry in entries.items():
        if entry.damage and path not in damaged:
            yield f"{shown(path)} is a damaged database, and was kept as it is"
        elif entry.kind == "link":
            real = Path(os.path.realpath(folder / path))
            holds_data = is_dir(real) or path.endswith(databases.NAMES) or "/" not in path
            if holds_data and not real.is_relative_to(folder):
                yield f"{shown(path)} is a link to {shown(real)}, which is not in the snapshot"
