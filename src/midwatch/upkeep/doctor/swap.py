"""Putting a new database in a damaged one's place, so that a kill at any step loses nothing.

A database and its WAL cannot be replaced at one stroke. The old file without its WAL would pass
for whole, and the new one beside the old WAL would be corrupted by it. So a notice, which no
program takes for a database, has the name meanwhile.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from midwatch.core.files import replace_durably
from midwatch.core.paths import exists, is_file
from midwatch.upkeep import disk
from midwatch.upkeep.snapshots import tree
from midwatch.upkeep.snapshots.databases import SIDECARS
from midwatch.upkeep.snapshots.manifest import BadSnapshot, Entry

_NOTICE = b"This database is being repaired. To finish that, run: midwatch doctor --repair\n" * 64


@contextmanager
def staging(file: Path) -> Iterator[Path]:
    """A private folder on the same disk, which no snapshot includes."""
    tree.clear_staging(file.parent)
    (place := file.with_name(tree.STAGING)).mkdir(mode=0o700)
    try:
        yield place
    finally:
        tree.clear_staging(file.parent)


def swap(file: Path, draft: Path, like: Entry, beside: Mapping[Path, bytes]) -> None:
    """`beside` are other files that must change with it."""
    if beside or any(exists(Path(f"{file}{suffix}")) for suffix in SIDECARS):
        for path, data in {file: _NOTICE, **beside}.items():
            with tree.creating(small := draft.with_name("small")) as out:
                out.write(data)
            _put(small, path, like)
        for suffix in SIDECARS:
            Path(f"{file}{suffix}").unlink(missing_ok=True)
        disk.sync(file.parent)
    _put(draft, file, like)


def is_halfway(file: Path) -> bool:
    return is_file(file) and file.stat().st_size == len(_NOTICE) and file.read_bytes() == _NOTICE


def undo(file: Path, copies: Path, entries: list[Entry]) -> None:
    """Put back those `entries` of a snapshot, which lie beside `file`; and `file` itself last."""
    with staging(file) as place:
        for entry in sorted(entries, key=lambda entry: Path(entry.path).name == file.name):
            shutil.copyfile(copy := copies / entry.path, place / "old")
            if not tree.is_intact(place / "old", entry):
                raise BadSnapshot(f"{disk.shown(copy)} does not match its hash")
            _put(place / "old", file.with_name(copy.name), entry)
    if is_halfway(file):  # there was only its WAL
        file.unlink()


def _put(draft: Path, file: Path, like: Entry) -> None:
    """With its owner: an agent could not open what root had repaired for it."""
    draft.chmod(0o600)
    disk.sync(draft)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        os.chown(draft, like.uid, like.gid)
    draft.chmod(like.mode)
    replace_durably(draft, file)
