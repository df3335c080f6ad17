"""A folder against its snapshot. Hashes settle most files; only the rest are opened."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from midwatch.core.errors import MidwatchError, describe
from midwatch.core.paths import exists, is_dir
from midwatch.upkeep import layouts
from midwatch.upkeep.disk import Progress, quietly, shown
from midwatch.upkeep.snapshots import tree
from midwatch.upkeep.snapshots.databases import MAGIC, is_sidecar
from midwatch.upkeep.snapshots.manifest import Entry, Snapshot
from midwatch.upkeep.snapshots.vault import Vault
from midwatch.upkeep.upgrade.compare import names, reading
from midwatch.upkeep.upgrade.compare.difference import Difference, loss, note
from midwatch.upkeep.upgrade.compare.files import Pair
from midwatch.upkeep.upgrade.compare.ledger import Ledger, TooMuch
from midwatch.upkeep.upgrade.compare.values import Key

_PARSED = re.compile(r"\.(json[5cl]?|ndjson|ya?ml|toml|ini|cfg)$|\.env(\.\w+)?$")
_STAMP = re.compile(rb"[\d .:TZ+-]{1,40}|[\w-]+[ -]v?\d+(\.\d+)+")
_SMALL_BYTES = 500
_ROTATED = re.compile(r"\.(jsonl|ndjson|txt|csv|out)$")


def compare(
    vault: Vault,
    snapshot: Snapshot,
    *,
    program: Path | None = None,
    live: bool = False,
    progress: Progress = quietly,
) -> list[Difference]:
    """With `live`, the agent has been started, and has been about its business."""
    if vault.folder.is_symlink() or not is_dir(vault.folder):
        return [loss(".", (), "the folder itself is gone")]
    scratch = vault.path / "comparing"
    if exists(scratch):
        shutil.rmtree(scratch)
    scratch.mkdir(mode=0o700)
    try:
        with closing(Ledger(scratch / "ledger.db")) as ledger:
            both = _Both(vault, snapshot, program, progress)
            return sorted(both.differences(ledger, scratch, live), key=lambda each: each.path)
    except TooMuch as error:
        return [loss(".", (), f"could not tell whether anything is lost: {error}")]
    finally:
        shutil.rmtree(scratch)


class _Both:
    def __init__(
        self, vault: Vault, snapshot: Snapshot, program: Path | None, progress: Progress
    ) -> None:
        self._folder, self._held, self._progress = vault.folder, vault.files(snapshot), progress
        self._old, self._new = vault.entries(snapshot), dict(self._listed(snapshot))
        self._homes = [
            (home.kind, _prefix(home.path, self._held)) for home in layouts.homes_in(self._held)
        ]
        environments = (path for path in self._old if path.endswith("/pyvenv.cfg"))
        self._programs = tuple(path.removesuffix("pyvenv.cfg") for path in environments)
        if program and program.is_relative_to(vault.folder):
            self._programs += (_prefix(program, vault.folder),)
        self._old_hashes: dict[str, list[str]] = defaultdict(list)
        for path, entry in self._old.items():
            self._old_hashes[entry.sha256].append(path)

    def _listed(self, snapshot: Snapshot) -> Iterator[tuple[str, Entry]]:
        for path, info in tree.walk(self._folder, tree.matcher(snapshot.left_out)):
            with suppress(FileNotFoundError):  # a running agent has just removed it
                if entry := tree.entry_for(self._folder, path, info):
                    if entry.kind == "file":
                        entry.size, entry.sha256 = tree.hashed(self._folder / path)
                    yield path, entry
            self._progress("Comparing", 1)

    def _role(self, path: str) -> names.Role:
        inside = ((kind, path.removeprefix(top)) for kind, top in self._homes)
        if path.startswith(self._programs) or any(names.passes_in_home(*each) for each in inside):
            return "passing"
        return names.role(path)

    def _habit(self, path: str, key: Key) -> names.Habit | None:
        inside = ((kind, path.removeprefix(top)) for kind, top in self._homes)
        return next(filter(None, (names.habit(*each, key) for each in inside)), None)

    def _changed(self, entries: dict[str, Entry], top: Path) -> list[str]:
        """A database and the files beside it are one thing."""

        def state(side: dict[str, Entry], path: str) -> list[tuple[str, str, str] | None]:
            parts = (side.get(path + suffix) for suffix in ("", "-wal", "-journal"))
            return [(each.kind, each.sha256, each.target) if each else None for each in parts]

        return [
            path
            for path, entry in entries.items()
            if entry.kind != "folder"
            and state(self._old, path) != state(self._new, path)
            and not (path.rpartition("-")[0] in entries and is_sidecar(top / path))
        ]

    def differences(self, ledger: Ledger, scratch: Path, live: bool) -> Iterator[Difference]:
        left, come = self._changed(self._old, self._held), self._changed(self._new, self._folder)
        fresh = dict.fromkeys(path for path in come if self._new[path].kind == "file")
        if passed := [p for p in left if self._role(p) == "passing" and p not in self._new]:
            more = f", with {len(passed) - 1:,} more" if passed[1:] else ""
            yield note(passed[0], (), f"is gone{more} (a cache, a log or a file of the program)")
        left = [path for path in left if self._role(path) != "passing"]
        for path, target in (moves := self._moves(left, fresh)).items():
            yield note(path, (), f"is now {shown(target)}")
            del fresh[target]
        pairs: list[Pair] = []
        for path in (each for each in left if each not in moves):
            ledger.keep_time()
            if (settled := self._at_a_glance(path, fresh, live)) is None:
                new = self._folder / path if path in fresh else None
                yield from self._enter(Pair(path, self._held / path, new, ledger), scratch, pairs)
                fresh.pop(path, None)
            else:
                yield from settled
        for path in filter(self._may_hold_what_moved, fresh):
            if ledger.is_owed or tree.begins(self._folder / path, MAGIC):
                old = self._held / path if self._has_grown(path) else None
                yield from self._enter(Pair(path, old, self._folder / path, ledger), scratch, pairs)
        ledger.settle()
        for pair in pairs:
            yield from pair.judge(
                live=live,
                is_older_copy=self._is_older_copy(pair.path),
                habit=partial(self._habit, pair.path),
            )

    def _enter(self, pair: Pair, scratch: Path, pairs: list[Pair]) -> Iterator[Difference]:
        try:
            pair.enter(scratch)
            pairs.append(pair)
        except TooMuch:
            raise
        except (*reading.FAULTS, MidwatchError) as error:
            said = f"could not be compared: {shown(describe(error))}"
            yield (loss if pair.path in self._old else note)(pair.path, (), said)
        self._progress("Looking for what has moved", 1)

    def _moves(self, left: list[str], fresh: dict[str, None]) -> dict[str, str]:
        """One new file stands for one old one. If the old name is still in use, the other is only
        a copy from before the damage; unless it is a log that has been rotated."""
        targets: dict[tuple[str, str], list[str]] = defaultdict(list)
        for path in fresh:
            targets[_identity(self._new, path)].append(path)
        found: dict[str, str] = {}
        for path in left:
            if self._old[path].kind != "file" or (not self._old[path].size and path in self._new):
                continue
            candidates = targets[_identity(self._old, path)]
            for target in candidates:
                is_free = path not in fresh or _is_rotation(path, target)
                is_put_away = self._role(target) in ("copy", "passing")
                if is_free and (not is_put_away or self._role(path) == "copy"):
                    candidates.remove(found.setdefault(path, target))
                    break
        return found

    def _at_a_glance(
        self, path: str, fresh: dict[str, None], live: bool
    ) -> list[Difference] | None:
        """None if it must be opened."""
        old, new, role = self._old[path], self._new.get(path), self._role(path)
        if old.kind == "link":
            name = path.rpartition("/")[2]
            same = (p for p, e in self._new.items() if e.target == old.target and p.endswith(name))
            if new:
                return [note(path, (), "was a link, and now leads elsewhere or is none")]
            has_moved = any(each not in self._old for each in same)
            return [] if has_moved else [loss(path, (), "is gone (a link)")]
        if not old.size:
            judged = loss if role == "data" and not live else note  # its name may be all it said
            return [] if new else [judged(path, (), "is gone, and was empty")]
        if not new or new.kind != "file":
            has_successor = role == "program" and _has_successor(path, fresh)
            return [note(path, (), "has given way to another version")] if has_successor else None
        return self._rewritten(path, fresh)

    def _rewritten(self, path: str, fresh: dict[str, None]) -> list[Difference] | None:
        file, role = self._held / path, self._role(path)
        old, new = _small(file, self._old[path]), _small(self._folder / path, self._new[path])
        if new == b"" != old and not any(_is_rotation(path, each) for each in fresh):
            return [loss(path, (), "has been emptied")]
        if tree.begins(file, MAGIC):
            return None
        if names.is_surely_a_copy(path) or self._has_grown(path):
            return []
        if old and new and _is_restamped(role, old, new):
            return [note(path, (), "has another version or number")]
        is_program = role == "program" or tree.begins(file, b"#!") or tree.begins(file, b"\x7fELF")
        return [note(path, (), "has been replaced, as programs are")] if is_program else None

    def _has_grown(self, path: str) -> bool:
        """By additions at its end, in a format that those cannot break."""
        old = self._old.get(path)
        if not old or old.kind != "file" or not old.size or _PARSED.search(path):
            return False
        with tree.reading(self._folder / path) as source:
            return tree.pour(source, old.size) == (old.size, old.sha256)

    def _may_hold_what_moved(self, path: str) -> bool:
        """A copy that a tool made before it did the damage does not undo the damage."""
        originals = self._old_hashes.get(self._new[path].sha256, ())
        return self._role(path) == "data" and not any(each in self._new for each in originals)

    def _is_older_copy(self, path: str) -> bool:
        new = self._new.get(path)
        return bool(new and any(each != path for each in self._old_hashes.get(new.sha256, ())))


def _prefix(inner: Path, top: Path) -> str:
    return "".join(f"{part}/" for part in inner.relative_to(top).parts)


def _identity(entries: dict[str, Entry], path: str) -> tuple[str, str]:
    """A database that is moved without its WAL has lost those rows."""
    wal = entries.get(f"{path}-wal")
    return entries[path].sha256, wal.sha256 if wal and wal.size else ""


def _small(file: Path, entry: Entry) -> bytes | None:
    return file.read_bytes().strip() if entry.size <= _SMALL_BYTES else None


def _is_restamped(role: names.Role, old: bytes, new: bytes) -> bool:
    """A small file that says which version is installed, by its name or by all that is in it."""
    is_one_line = b"\n" not in new and re.search(rb"\d", new)
    return role == "version" or bool(_STAMP.fullmatch(old) and is_one_line)


def _is_rotation(path: str, target: str) -> bool:
    stem, suffix = map(re.escape, os.path.splitext(path))  # noqa: PTH122 (which keeps the folder)
    pattern = rf"{stem}({suffix}[.-][\d.T-]+|[._-][\d.T-]+{suffix})(\.gz)?"
    return bool(_ROTATED.search(path) and re.fullmatch(pattern, target))


def _has_successor(path: str, fresh: dict[str, None]) -> bool:
    """app-1.2.jar, and app-1.3.jar."""
    pattern = re.compile(r"\d+".join(map(re.escape, re.split(r"\d+", path))))
    return bool(re.search(r"[-._]v?\d", path)) and any(map(pattern.fullmatch, fresh))
