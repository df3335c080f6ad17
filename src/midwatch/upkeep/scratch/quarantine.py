"""The private folder beside a scratch folder, which holds what has left it, and the log.

.NAME.midwatch-quarantine/
    log.jsonl, time.json, lock
    mirror/             the shield's copies of what is still there
    7/record.json       one batch; called moving.json until its entries have been looked at
    7/held/ENTRY        whole, and can be restored
    7/purging/ENTRY     being deleted, and never restored
"""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec

from midwatch.core.errors import InvalidInput, Unavailable
from midwatch.core.files import write_private
from midwatch.core.paths import exists, is_dir
from midwatch.upkeep.disk import sync
from midwatch.upkeep.scratch import timekeeping
from midwatch.upkeep.scratch.log import Log
from midwatch.upkeep.scratch.names import QUARANTINE, spelled, unspelled
from midwatch.upkeep.scratch.outcomes import cause
from midwatch.upkeep.scratch.survey import Measure
from midwatch.upkeep.scratch.system import require_descriptors
from midwatch.upkeep.scratch.timekeeping import Timeline

Kind = Literal["sweep", "shield"]

_LOCK_WAIT_S = 30.0
_NAME_BYTES = 255


class Record(msgspec.Struct):
    """Names are `spelled`. `within` is the subfolder that the entries came from."""

    by: Kind
    within: str
    at: datetime
    steady_s: float
    grace_s: float
    entries: dict[str, Measure]

    def __post_init__(self) -> None:
        if self.within and {"", ".", ".."} & set(unspelled(self.within).split("/")):
            raise ValueError("it names a place outside the folder")

    def path(self, name: str) -> str:
        return f"{self.within}/{spelled(name)}" if self.within else spelled(name)


class Batch:
    """Entries that left together."""

    def __init__(self, path: Path) -> None:
        self.id, self.path = int(path.name), path
        self.held, self.purging = path / "held", path / "purging"
        self._moving, self._settled = path / "moving.json", path / "record.json"

    def begin(self, record: Record) -> None:
        self.path.mkdir(0o700)
        self.held.mkdir(0o700)
        write_private(
            self._moving if record.by == "sweep" else self._settled, msgspec.json.encode(record)
        )
        sync(self.path.parent)

    def is_unsettled(self) -> bool:
        return exists(self._moving)

    def settle(self) -> None:
        self._moving.rename(self._settled)

    def record(self) -> Record | None:
        """None if it is lost or damaged. Such a batch is listed and restored, but never purged."""
        for file in (self._moving, self._settled):
            with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
                return msgspec.json.decode(file.read_bytes(), type=Record)
        return None

    def discard_if_empty(self) -> None:
        if names_in(self.held) or names_in(self.purging):
            return
        for path in self.path.iterdir():
            path.rmdir() if is_dir(path) else path.unlink()
        self.path.rmdir()


class Quarantine:
    def __init__(self, folder: Path) -> None:
        require_descriptors()
        self.folder = Path(os.path.realpath(folder))
        if not self.folder.name:
            raise InvalidInput("/ is the whole file system, not a scratch folder")
        self.path = self.folder.with_name(_name_beside(self.folder.name))
        self.mirror = self.path / "mirror"
        self.log = Log(self.path / "log.jsonl")
        self._time = self.path / "time.json"
        self._timeline: Timeline | None = None
        self._last_id: int | None = None

    def exists(self) -> bool:
        try:
            info = self.path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        if not stat.S_ISDIR(info.st_mode):
            raise InvalidInput(f"{spelled(self.path)} is a link or a file. Move it out of the way.")
        if info.st_uid != os.geteuid():
            raise InvalidInput(
                f"{spelled(self.path)} belongs to user {info.st_uid}. Run this as that user."
            )
        return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For every change. It makes the quarantine if there is none."""
        try:
            with suppress(FileExistsError):
                self.path.mkdir(0o700)
                sync(self.path.parent)
            self.exists()
            lock = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise InvalidInput(
                f"the quarantine belongs beside the folder, in {spelled(self.path.parent)}, which "
                f"cannot be written: {cause(error)}. Use a folder one level further down."
            ) from None
        try:
            self._acquire(lock)
            yield
        finally:
            os.close(lock)

    def _acquire(self, lock: int) -> None:
        import fcntl

        deadline = time.monotonic() + _LOCK_WAIT_S
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.monotonic() >= deadline:
                raise Unavailable(
                    f"another `midwatch scratch` is still at work on {spelled(self.folder)}. "
                    "Try again when it has finished."
                )
            time.sleep(0.02)

    def timeline(self) -> Timeline:
        self._timeline = (self._timeline or self._saved_timeline()).now()
        return self._timeline

    def _saved_timeline(self) -> Timeline:
        try:
            return msgspec.json.decode(self._time.read_bytes(), type=Timeline)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            # Counting on from the newest batch can only make a grace period longer.
            records = filter(None, (batch.record() for batch in self.batches()))
            steady_s = max((record.steady_s for record in records), default=0)
            return Timeline(timekeeping.read_clocks(), steady_s)

    def save_timeline(self) -> None:
        write_private(self._time, msgspec.json.encode(self.timeline()))

    def batches(self) -> list[Batch]:
        """Oldest first."""
        numbered = (name for name in names_in(self.path) if name.isascii() and name.isdigit())
        return [Batch(self.path / name) for name in sorted(numbered, key=int)]

    def new_batch(
        self, by: Kind, within: str, grace_s: float, entries: Iterable[tuple[str, Measure]]
    ) -> tuple[Batch, Record]:
        if self._last_id is None:
            self._last_id = max((batch.id for batch in self.batches()), default=0)
        self._last_id += 1
        batch, now = Batch(self.path / str(self._last_id)), self.timeline()
        at = datetime.fromtimestamp(int(now.last.wall_s), UTC)
        measures = {spelled(name): measure for name, measure in entries}
        record = Record(by, spelled(within), at, now.steady_s, grace_s, measures)
        batch.begin(record)
        return batch, record


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def _name_beside(name: str) -> str:
    if len(os.fsencode(beside := f".{name}{QUARANTINE}")) <= _NAME_BYTES:
        return beside
    return f".{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}{QUARANTINE}"
