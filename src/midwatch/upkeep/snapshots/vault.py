"""Where a folder's snapshots are kept, with the log of what was done and any unfinished work."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from midwatch.core.errors import Busy, ConfigError, Conflict, InvalidInput, NotFound
from midwatch.core.files import write_private
from midwatch.core.paths import exists, is_dir
from midwatch.homes.backups import VAULT_SUFFIX
from midwatch.upkeep import disk
from midwatch.upkeep.disk import shown
from midwatch.upkeep.snapshots import manifest
from midwatch.upkeep.snapshots.manifest import BadSnapshot, Entry, Snapshot

T = TypeVar("T")

_SPARED = "spared.txt"
_ID = re.compile(r"(\d+)-\d{8}T\d{6}Z")
_HOW_TO_END = {
    "upgrade": "Undo it with `midwatch rollback`, or finish it with `midwatch upgrade --resume`",
    "restore": "Run `midwatch restore` again to finish it",
    "repair": "Run `midwatch doctor --repair` again",
}


class Vault:
    """`to` is the folder that holds it; by default it lies beside `folder`."""

    def __init__(self, folder: Path, to: Path | None = None) -> None:
        if not folder.name:
            raise InvalidInput("a whole disk cannot be backed up. Name a folder")
        self.folder = folder
        place = to.expanduser().resolve() if to else folder.parent
        self.path = (
            place if place.name.endswith(VAULT_SUFFIX) else place / (folder.name + VAULT_SUFFIX)
        )
        self._lock = FileLock(self.path / "lock", fallback_to_soft=False, preserve_lock_file=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Needed for every change. It may be taken again by whoever holds it."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire(timeout=2)
        except Timeout:
            raise Busy(f"another command is at work in {shown(self.path)}") from None
        except OSError as error:
            raise ConfigError(
                f"backups cannot be kept in {shown(self.path)}: {error.strerror}. "
                "Name another place for them"
            ) from None
        try:
            yield
        finally:
            self._lock.release()

    def _numbered(self) -> list[tuple[int, Path]]:
        """Numbers give the order, so that a wrong clock cannot make the newest look the oldest."""
        places = self.path.iterdir() if is_dir(self.path) else ()
        return sorted((int(m[1]), place) for place in places if (m := _ID.fullmatch(place.name)))

    def next_id(self, at: datetime) -> str:
        number = max((number for number, _ in self._numbered()), default=0) + 1
        return f"{number:04}-{at:%Y%m%dT%H%M%SZ}"

    def survey(self) -> tuple[list[Snapshot], list[str]]:
        """The snapshots, oldest first, and why any others cannot be read."""
        found, faults = [], []
        for _, place in self._numbered():
            try:
                found.append(manifest.read_head(place))
            except BadSnapshot as error:
                faults.append(str(error))
        return found, faults

    def snapshots(self) -> list[Snapshot]:
        return self.survey()[0]

    def good(self) -> list[Snapshot]:
        """Those that count as backups. What a restore or a repair replaced is not one."""
        set_aside = ("before-restore", "before-repair")
        return [s for s in self.snapshots() if not s.damaged and s.reason not in set_aside]

    def refuse_if_anothers(self) -> None:
        """Two folders of one name, sent to one place, would evict and restore each other."""
        for last in self.good()[-1:]:
            if last.folder != shown(self.folder) and exists(Path(last.folder)):
                raise Conflict(f"{shown(self.path)} holds the backups of {last.folder}")

    def find(self, name: str | None) -> Snapshot:
        """By its id or its number; with no name, the latest good one."""
        for number, place in self._numbered() if name else ():
            if name in (place.name, str(number), f"{number:04}"):
                return manifest.read_head(place)
        if name is None and (good := self.good()):
            self._need_readable_after(good[-1])
            return good[-1]
        what = f"snapshot {name!r}" if name else "good snapshot"
        raise NotFound(f"there is no {what} in {shown(self.path)}. See `midwatch backup list`")

    def _need_readable_after(self, snapshot: Snapshot) -> None:
        """Or an older state would be taken for the latest, without a word."""
        places = [place for _, place in self._numbered()]
        try:
            for place in places[places.index(self.path / snapshot.id) :]:
                manifest.read_head(place)
        except BadSnapshot as error:
            raise BadSnapshot(
                f"{error}. It may be the latest. To take the good one before it, name {snapshot.id}"
            ) from None

    def entries(self, snapshot: Snapshot) -> dict[str, Entry]:
        return manifest.read_entries(self.path / snapshot.id, snapshot)

    def files(self, snapshot: Snapshot) -> Path:
        return self.path / snapshot.id / manifest.FILES

    def log(self, event: str, **detail: object) -> None:
        row = {"at": datetime.now(UTC).isoformat(timespec="seconds"), "event": event, **detail}
        disk.append_rows(self.path / "log.jsonl", row)

    def spare(self, snapshot: Snapshot, why: str) -> None:
        """An agent that has lost its history goes on making sound, empty backups. The last one
        from before that must not give way to them."""
        write_private(self.path / snapshot.id / _SPARED, why.encode() + b"\n")

    def is_spared(self, snapshot: Snapshot) -> bool:
        return exists(self.path / snapshot.id / _SPARED)

    def remove(self, snapshot: Snapshot, why: str) -> None:
        self.log("removed", snapshot=snapshot.id, bytes=snapshot.bytes, why=why)
        (self.path / snapshot.id).rename(self.path / f"{snapshot.id}.partial")
        disk.sync(self.path)
        self.clear_leftovers()

    def clear_leftovers(self) -> None:
        """Halves of snapshots, which never counted or count no longer."""
        for place in self.path.glob("*.partial"):
            if _ID.fullmatch(place.stem):
                shutil.rmtree(place)

    def mark(self, work: str, state: Mapping[str, object] | None) -> None:
        """Record how far a "restore", "upgrade" or "repair" has come. None is "it is over"."""
        if state is None:
            (self.path / f"{work}.pending").unlink(missing_ok=True)
            disk.sync(self.path)
        else:
            write_private(self.path / f"{work}.pending", json.dumps(state).encode() + b"\n")

    def marked(self, work: str) -> dict[str, object] | None:
        return self.marked_as(work, dict)

    def marked_as(self, work: str, kind: type[T]) -> T | None:
        file = self.path / f"{work}.pending"
        try:
            return manifest.parsed(file.read_bytes(), kind)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError:
            raise BadSnapshot(
                f"{shown(file)} is garbled, so nothing is assumed. See in log.jsonl beside it how "
                f"far the {work} had come, and then move that file away"
            ) from None

    def unfinished(self) -> str | None:
        for work, how in _HOW_TO_END.items():
            if self.marked(work) is not None:
                return f"the {work} of {shown(self.folder)} is unfinished. {how}"
        return None
