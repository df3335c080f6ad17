"""What restoring a gateway's own store means: it is journalled, and some work may be repeated.
One on PostgreSQL is in no snapshot."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Struct

from midwatch.core.clock import Clock
from midwatch.core.errors import MidwatchError
from midwatch.core.files import write_private
from midwatch.core.paths import exists
from midwatch.homes.gateway import DATABASE, is_on_postgres
from midwatch.store import opening, restoring
from midwatch.store.database import Connection
from midwatch.store.restoring import Unfinished
from midwatch.store.sqlite import Sqlite
from midwatch.upkeep.disk import shown
from midwatch.upkeep.snapshots.manifest import Entry, Snapshot


class Aftermath(Struct, frozen=True):
    store: str
    repeated: list[Unfinished]  # open in the snapshot, and so taken up again
    dropped: list[Unfinished] | None  # open in what was replaced, and not in the snapshot; if known


def prepare(
    staged: dict[str, Path], wanted: Mapping[str, Entry], before: Path, snapshot: Snapshot
) -> list[Aftermath]:
    """On the staged copy, so that neither a gateway nor a witness sees the one without the other.

    `before` holds what is being replaced.
    """
    found = []
    for path, draft in list(staged.items()):
        above, _, name = path.rpartition("/")
        marker = f"{above}/{opening.MARKER}".lstrip("/")
        if name == DATABASE and wanted[path].rows is not None and marker in wanted:
            with closing(Sqlite(draft).connect(write=True)) as db:
                repeated = restoring.unfinished(db)
                dropped = _dropped(before / path, Path(f"{draft}.before"), db)
                moved_on = restoring.record(db, Clock().now_ms(), snapshot.id)
            staged[marker] = draft.with_name(f"{draft.name}.json")
            write_private(staged[marker], msgspec.json.encode(moved_on) + b"\n")
            found.append(Aftermath(shown(path), repeated, dropped))
    return found


def elsewhere(files: Path, paths: Iterable[str]) -> set[str]:
    """The stores that are on PostgreSQL, each by the path that it would have as a file."""
    markers = (path for path in paths if path.rpartition("/")[2] == opening.MARKER)
    return {
        path.removesuffix(opening.MARKER) + DATABASE
        for path in markers
        if not (files / path).is_symlink() and is_on_postgres((files / path).parent)
    }


def left_alone(folder: Path, wanted: Mapping[str, Entry], before: Path) -> Iterator[str]:
    """What a restore that has just ended did not put back."""
    now = elsewhere(folder, wanted)
    for path in sorted(now):
        yield (
            f"the store of {shown((folder / path).parent)} is on PostgreSQL, and was NOT put back. "
            "Use that server's own tools"
        )
    for path in sorted(elsewhere(before, wanted) - now):
        yield (
            f"the store of {shown((folder / path).parent)} had moved to PostgreSQL, which is "
            "unchanged. To go on from this snapshot, stop every node, and take `database` out of "
            "the config or `midwatch migrate` to an empty one. To stay, restore what was set aside"
        )


def _dropped(replaced: Path, scratch: Path, restored: Connection) -> list[Unfinished] | None:
    """Read from a copy: opening a database changes the files beside it."""
    if not exists(replaced) or not replaced.stat().st_size:
        return None
    for suffix in ("", "-wal"):
        if exists(Path(f"{replaced}{suffix}")):
            shutil.copyfile(f"{replaced}{suffix}", f"{scratch}{suffix}")
    try:
        with closing(Sqlite(scratch).connect(write=False)) as db:
            return restoring.absent(restored, restoring.unfinished(db))
    except MidwatchError:  # it is damaged, which is why it is being replaced
        return None
