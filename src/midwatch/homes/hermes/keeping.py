"""Backups that Hermes has made, and scratch files that it is going to delete."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from midwatch.homes.backups import last_written_ms, snapshots_of, written_ms

PRUNED_AFTER_S = 24 * 3_600
_MOST_FILES = 5_000


def last_backup_ms(home: Path) -> int | None:
    """In the places where Hermes's own commands, and ours, put them."""
    found = [
        *home.glob("state-snapshots/*"),
        *home.glob("backups/*"),
        *home.parent.glob("hermes-backup-*.zip"),
        *snapshots_of(home),
    ]
    return last_written_ms(found)


def idle_scratch(home: Path, before_ms: int) -> tuple[list[str], bool]:
    """Top-level entries under which nothing was written since, and whether all were looked at."""
    idle: list[str] = []
    left = _MOST_FILES
    for entry in sorted((home / "cache/scratch").glob("*")):
        if entry.name == ".last_prune":
            continue
        for path in islice(_tree(entry), left):
            left -= 1
            if (written_ms(path) or before_ms) >= before_ms:
                break
        else:
            if not left:
                return idle, False
            idle.append(entry.name)
    return idle, True


def _tree(entry: Path) -> Iterator[Path]:
    yield entry
    if not entry.is_symlink():
        for folder, folders, names in os.walk(entry):
            yield from (Path(folder, name) for name in (*names, *folders))
