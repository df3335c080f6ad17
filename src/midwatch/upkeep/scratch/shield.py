"""Keeping copies of a folder that another program prunes, and noticing what it has taken."""

import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from midwatch.core.errors import InvalidInput
from midwatch.core.paths import exists, is_dir
from midwatch.upkeep.disk import Progress, quietly, sized
from midwatch.upkeep.scratch.copies import copy_file, make_folder
from midwatch.upkeep.scratch.mirror import Difference, differences
from midwatch.upkeep.scratch.names import spelled
from midwatch.upkeep.scratch.outcomes import Outcome, Summary, cause
from midwatch.upkeep.scratch.purge import purge
from midwatch.upkeep.scratch.quarantine import Quarantine
from midwatch.upkeep.scratch.survey import Measure, Surveyor
from midwatch.upkeep.scratch.system import rename_new
from midwatch.upkeep.scratch.tree import look, opened

GRACE_S = 7 * 86_400.0
_SPARE_BYTES = 1_000_000_000  # a copy must not be what fills the agent's disk
_NO_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP, errno.EACCES)
_DRAFT = "draft"


def shield(
    folder: Path, summary: Summary, *, grace_s: float | None = None, progress: Progress = quietly
) -> Iterator[Outcome]:
    """One pass."""
    quarantine = Quarantine(folder)
    if not os.path.lexists(quarantine.folder):
        summary.note(f"{spelled(folder)} does not exist.")
        if not (quarantine.exists() and exists(quarantine.mirror)):
            return
    elif not is_dir(quarantine.folder):
        raise InvalidInput(f"{spelled(folder)} is not a folder")
    with quarantine.locked():
        quarantine.save_timeline()
        quarantine.mirror.mkdir(0o700, exist_ok=True)
        now = quarantine.timeline()
        now_s = now.last.wall_s - now.doubted_s(grace_s or GRACE_S)
        yield from purge(quarantine, "shield", summary, now_s, grace_s, True, progress)
        yield from _refresh(quarantine, summary, grace_s or GRACE_S, progress)


def notice(quarantine: Quarantine) -> None:
    """Takes in what has gone since the last pass. The caller holds the lock."""
    if exists(quarantine.mirror):
        for found in differences(quarantine, _leave_to_next_pass):
            _take_in(quarantine, found, GRACE_S)


def renew(quarantine: Quarantine) -> list[Outcome]:
    """What was restored has left the quarantine, and is as old as when it was pruned: it must not
    wait for the next pass. The caller holds the lock. Returns the failures."""
    done = _refresh(quarantine, Summary(), GRACE_S, quietly) if exists(quarantine.mirror) else ()
    return [outcome for outcome in done if outcome.action == "failed"]


def unnoticed(quarantine: Quarantine) -> Iterator[tuple[str, Measure]]:
    """The path and size of each of those, without changing anything."""
    if exists(quarantine.mirror):
        for found in differences(quarantine, _leave_to_next_pass):
            for name, measure in _measure(found).items():
                yield spelled(found.mirror.path(name)), measure


def _leave_to_next_pass(path: str, error: OSError) -> None:
    """`shield` reports it every time, and it must not stand in the way of a restore."""


def _refresh(
    quarantine: Quarantine, summary: Summary, grace_s: float, progress: Progress
) -> Iterator[Outcome]:
    failed: list[Outcome] = []

    def unprotected(path: str, error: OSError) -> None:
        failed.append(Outcome(spelled(path), "failed", f"not shielded: {cause(error)}"))

    with opened(quarantine.path) as home:
        for found in differences(quarantine, unprotected):
            yield from _take_in(quarantine, found, grace_s)
            for name, info in found.new.items():
                try:
                    _protect(found, name, info, home, summary)
                except FileNotFoundError:
                    continue  # it lived for less than this pass
                except OSError as error:
                    unprotected(found.live.path(name), error)
            progress("Shielding", len(found.new))
            yield from failed
            failed.clear()
    yield from failed


def _measure(found: Difference) -> dict[str, Measure]:
    surveyor = Surveyor(found.mirror.fd, 0, {}, quietly, "", heed=False)
    return {name: surveyor.survey(name).measure() for name in sorted(found.gone)}


def _take_in(quarantine: Quarantine, found: Difference, grace_s: float) -> list[Outcome]:
    if not found.gone:
        return []
    measures = _measure(found)
    batch, record = quarantine.new_batch("shield", found.mirror.path(), grace_s, measures.items())
    outcomes = [
        Outcome(record.path(name), "gone", found.gone[name], size.files, size.bytes, batch.id)
        for name, size in measures.items()
    ]
    quarantine.log.write(outcomes)
    with opened(batch.held) as held:
        for name in measures:
            rename_new(found.mirror.fd, name, held, name)
        os.fsync(held)
    return outcomes


def _protect(
    found: Difference, name: str, info: os.stat_result, home: int, summary: Summary
) -> None:
    live, mirror = found.live.fd, found.mirror.fd
    if not stat.S_ISDIR(info.st_mode):
        try:
            os.link(name, name, src_dir_fd=live, dst_dir_fd=mirror, follow_symlinks=False)
            summary.linked_files += 1
        except OSError as error:
            if error.errno not in _NO_LINK:
                raise
            _copy(live, name, mirror, home, info.st_size)
            summary.copied_files += 1
    elif info.st_dev != os.fstat(live).st_dev:
        summary.note(f"{spelled(found.live.path(name))} is a mount point, and is not shielded.")
    else:
        make_folder(name, mirror, info)
        found.below.append(name)


def _copy(live: int, name: str, mirror: int, home: int, size: int) -> None:
    """By way of a draft, so that the mirror never holds half a file."""
    if look(_DRAFT, home):
        os.unlink(_DRAFT, dir_fd=home)
    disk = os.fstatvfs(home)
    spare = min(_SPARE_BYTES, disk.f_blocks * disk.f_frsize // 10)
    if disk.f_bavail * disk.f_frsize - size < spare:
        raise OSError(errno.ENOSPC, f"a copy would leave less than {sized(spare)} free")
    copy_file(live, name, home, _DRAFT)
    rename_new(home, _DRAFT, mirror, name)
