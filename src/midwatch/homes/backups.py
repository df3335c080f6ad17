"""Where `midwatch backup` puts a home's snapshots, unless it is told otherwise."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

VAULT_SUFFIX = ".midwatch-backups"
SNAPSHOT_HEAD = "snapshot.json"


def snapshots_of(home: Path) -> Iterator[Path]:
    home = home.resolve()
    return (home.parent / (home.name + VAULT_SUFFIX)).glob(f"*Z/{SNAPSHOT_HEAD}")


def last_written_ms(paths: Iterable[Path]) -> int | None:
    return max(filter(None, map(written_ms, paths)), default=None)


def written_ms(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.lstat().st_mtime_ns // 1_000_000
    return None
