"""Putting a snapshot back, in place. What it replaces is first kept as a snapshot of its own."""

import errno
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct, to_builtins

from midwatch.core.errors import ConfigError, Conflict
from midwatch.core.paths import is_dir
from midwatch.store.lock import FolderLock
from midwatch.upkeep import disk, layouts, owners
from midwatch.upkeep.disk import Progress, quietly, shown
from midwatch.upkeep.snapshots import gateway, retention, tree
from midwatch.upkeep.snapshots.manifest import BadSnapshot, Entry, Snapshot
from midwatch.upkeep.snapshots.take import take
from midwatch.upkeep.snapshots.vault import Vault


class Restored(Struct, frozen=True, kw_only=True):
    snapshot: Snapshot
    set_aside: str  # the snapshot that undoes it
    set_aside_in: str
    replaced: int
    removed: int
    gateways: list[gateway.Aftermath]
    warnings: list[str] = []


class _Begun(Struct, frozen=True, rename={"source": "in"}):
    snapshot: str
    source: str
    set_aside: str  # by the first try


def restore(
    source: Vault, snapshot: Snapshot, progress: Progress = quietly, working: Vault | None = None
) -> Restored:
    """Nothing in the folder changes until every byte that it needs has been read and checked.

    `working` is the vault that takes what is replaced, if the caller has chosen one.
    """
    folder, wanted = source.folder, source.entries(snapshot)
    with ExitStack() as stack:
        vault = working or working_vault(source, stack)
        stack.enter_context(vault.locked())
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        owners.refuse_if_owned(folder)
        if not working:  # a rollback must go on, and names them
            owners.refuse_if_callers(folder)
        for home in layouts.homes_in(folder):
            if home.kind == "midwatch" and _is_kept_out(folder, home.path, snapshot):
                (lock := FolderLock(home.path)).acquire()
                stack.callback(lock.release)
        begun = vault.marked_as("restore", _Begun)
        aside = take(vault, "before-restore", exclude=snapshot.left_out, progress=progress)
        first = begun.set_aside if begun else aside.id
        swap = _Swap(folder, vault.entries(aside), wanted)
        stack.callback(tree.clear_staging, folder)
        swap.stage(source.files(snapshot), progress)
        before = vault.files(vault.find(first))
        gateways = gateway.prepare(swap.staged, wanted, before, snapshot)
        swap.make_sure()
        vault.log("restoring", snapshot=snapshot.id, set_aside=aside.id)
        vault.mark("restore", to_builtins(_Begun(snapshot.id, str(source.path), first)))
        swap.carry_out(progress)
        warnings = list(gateway.left_alone(folder, wanted, before))
        vault.log("restored", snapshot=snapshot.id)
        vault.mark("repair", None)  # whatever one left halfway has now been replaced
        vault.mark("restore", None)
        if first == aside.id and snapshot.reason != "before-restore":
            retention.thin_out(vault, aside)
    return Restored(
        snapshot=snapshot,
        set_aside=first,
        set_aside_in=shown(vault.path),
        replaced=len(swap.staged),
        removed=len(swap.unwanted),
        gateways=gateways,
        warnings=warnings,
    )


def interrupted(vault: Vault) -> tuple[Vault, Snapshot] | None:
    """What a restore that did not finish was putting back."""
    if state := Vault(vault.folder).marked_as("restore", _Begun) or vault.marked_as(
        "restore", _Begun
    ):
        source = Vault(vault.folder, Path(state.source))
        return source, source.find(state.snapshot)
    return None


def working_vault(source: Vault, stack: ExitStack) -> Vault:
    """The one beside the folder, if that can be written: the source may be a read-only disk."""
    beside = Vault(source.folder)
    if beside.path != source.path:
        try:
            stack.enter_context(beside.locked())
            return beside
        except ConfigError:  # the source's own refusal, if any, says the same
            pass
    stack.enter_context(source.locked())
    return source


def _is_kept_out(folder: Path, home: Path, snapshot: Snapshot) -> bool:
    return tree.matcher(snapshot.left_out)((home / "gateway.lock").relative_to(folder).as_posix())


def _is_same(present: Entry | None, wanted: Entry) -> bool:
    content = (wanted.kind, wanted.sha256, wanted.target)
    return present is not None and (present.kind, present.sha256, present.target) == content


class _Swap:
    def __init__(
        self, folder: Path, present: Mapping[str, Entry], wanted: Mapping[str, Entry]
    ) -> None:
        self.staged: dict[str, Path] = {}
        self.unwanted = [
            entry
            for path, entry in present.items()
            if path not in wanted or wanted[path].kind != entry.kind
        ]
        self._folder, self._present, self._wanted = folder, present, wanted
        self._staging = folder / tree.STAGING

    def stage(self, files: Path, progress: Progress) -> None:
        tree.clear_staging(self._folder)
        _open_up(self._folder)
        self._staging.mkdir(mode=0o700)
        for path, entry in self._wanted.items():
            if entry.kind == "folder" or _is_same(self._present.get(path), entry):
                continue
            draft = self.staged[path] = self._staging / str(len(self.staged))
            if entry.kind == "link":
                draft.symlink_to(entry.target)
            elif fault := _copy_checked(files, entry, draft):
                raise BadSnapshot(f"nothing was restored: the copy of {shown(path)} {fault}")
            progress("Reading the snapshot", 1)

    def make_sure(self) -> None:
        """That what is about to go is what was set aside, and what replaces it is on disk."""
        tree.sync_all(
            self._staging, [each for each in self.staged.values() if not each.is_symlink()]
        )
        for path in (*self.staged, *(entry.path for entry in self.unwanted)):
            entry, file = self._present.get(path), self._folder / path
            above = self._present.get(path.rpartition("/")[0])
            if above is None or above.kind != "folder" or not os.path.lexists(file):
                continue
            info = file.lstat()
            known = entry and (entry.size, entry.mtime_ns)
            if stat.S_ISREG(info.st_mode) and known != (info.st_size, info.st_mtime_ns):
                raise Conflict(f"nothing was restored: something is writing to {shown(file)}")
            if stat.S_ISDIR(info.st_mode) and path in self.staged:
                self._need_only_known(path)

    def _need_only_known(self, path: str) -> None:
        """A folder gives way to a file only if all that is in it has been set aside."""
        for inner, _ in tree.walk(self._folder / path, lambda _: False):
            if inner and f"{path}/{inner}" not in self._present:
                raise Conflict(
                    f"nothing was restored: {shown(self._folder / path / inner)} is in the way, "
                    "and snapshots leave it out. Move it away"
                )

    def carry_out(self, progress: Progress) -> None:
        """Removals come first: a WAL that was left beside a restored database would corrupt it."""
        for path, entry in self._present.items():
            if entry.kind == "folder":
                _open_up(self._folder / path)
        for entry in reversed(self.unwanted):
            self._remove(entry)
        self._sync_folders([entry.path for entry in self.unwanted])
        for path, entry in self._wanted.items():
            if entry.kind == "folder":
                _make_folder(self._folder / path)
            elif path in self.staged:
                _set_attributes(self.staged[path], entry)
                _move(self.staged[path], self._folder / path)
            progress("Restoring", 1)
        tree.clear_staging(self._folder)
        for path, entry in reversed(list(self._wanted.items())):
            _set_attributes(self._folder / path, entry)
        self._sync_folders(
            [path for path in self._wanted if path in self.staged or path not in self._present]
        )

    def _remove(self, entry: Entry) -> None:
        path = self._folder / entry.path
        if entry.kind != "folder":
            path.unlink(missing_ok=True)
        elif entry.path in self._wanted or not any(path.iterdir()):
            path.rmdir()  # otherwise it holds something that was left out, and so stays

    def _sync_folders(self, paths: list[str]) -> None:
        folders = {(self._folder / path).parent for path in paths}
        tree.sync_all(
            self._folder, [each for each in folders if os.access(each, os.R_OK) and is_dir(each)]
        )


def _copy_checked(files: Path, entry: Entry, draft: Path) -> str | None:
    try:
        source = tree.reading(files / entry.path)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    with source, tree.creating(draft) as copy:
        whole = tree.pour(source, entry.size + 1, copy) == (entry.size, entry.sha256)
    return None if whole else "does not match its hash"


def _make_folder(path: Path) -> None:
    if path.is_fifo() or path.is_socket():  # which hold nothing, and so were not set aside
        path.unlink()
    path.mkdir(mode=0o700, exist_ok=True)


def _open_up(folder: Path) -> None:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(stat.S_IMODE(folder.stat().st_mode) | 0o700)


def _move(draft: Path, target: Path) -> None:
    try:
        draft.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        beside = target.with_name(tree.STAGING)  # another disk is mounted inside the folder
        beside.unlink(missing_ok=True)
        shutil.copy2(draft, beside, follow_symlinks=False)
        if not beside.is_symlink():
            disk.sync(beside)
        beside.replace(target)


def _set_attributes(path: Path, entry: Entry) -> None:
    info, is_link = path.lstat(), entry.kind == "link"
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    if changes_hands := is_root and (info.st_uid, info.st_gid) != (entry.uid, entry.gid):
        os.chown(path, entry.uid, entry.gid, follow_symlinks=False)
    if not is_link and (changes_hands or stat.S_IMODE(info.st_mode) != entry.mode):
        path.chmod(entry.mode)
    can_set = not is_link or os.utime in os.supports_follow_symlinks
    is_ours = is_root or not hasattr(os, "geteuid") or info.st_uid == os.geteuid()
    if info.st_mtime_ns != entry.mtime_ns and can_set and is_ours:
        os.utime(path, ns=(info.st_atime_ns, entry.mtime_ns), follow_symlinks=not is_link)
