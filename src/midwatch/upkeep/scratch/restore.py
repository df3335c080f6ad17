"""Listing what can be brought back, and bringing it back."""

import errno
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct

from midwatch.core.errors import Conflict, MidwatchError, NotFound
from midwatch.core.paths import is_dir
from midwatch.upkeep.scratch import shield
from midwatch.upkeep.scratch.copies import copy_tree
from midwatch.upkeep.scratch.names import RESTORING, spelled, unspelled
from midwatch.upkeep.scratch.outcomes import Outcome, Summary, cause
from midwatch.upkeep.scratch.quarantine import Batch, Kind, Quarantine, names_in
from midwatch.upkeep.scratch.system import rename_new
from midwatch.upkeep.scratch.tree import Cursor, look, opened, remove


class Held(Struct, gc=False):
    """`id` is None for a loss that the shield has yet to record."""

    name: str
    state: Literal["held", "purging"]
    id: int | None
    by: Kind | None = None
    files: int | None = None
    bytes: int | None = None
    at: datetime | None = None
    purge_in_s: int | None = None


def known(folder: Path) -> Quarantine:
    quarantine = Quarantine(folder)
    if not quarantine.exists() and not is_dir(quarantine.folder):
        raise NotFound(f"{spelled(folder)} is not a folder, and has no quarantine beside it")
    return quarantine


def listing(quarantine: Quarantine) -> Iterator[Held]:
    """Oldest first."""
    yield from _recorded(quarantine)
    for path, measure in shield.unnoticed(quarantine):
        yield Held(path, "held", None, "shield", measure.files, measure.bytes)


def _recorded(quarantine: Quarantine) -> Iterator[Held]:
    steady_s = quarantine.timeline().steady_s
    for batch in quarantine.batches():
        record = batch.record()
        for name in names_in(batch.purging):
            yield Held(record.path(name) if record else spelled(name), "purging", batch.id)
        for name in names_in(batch.held):
            if record and (size := record.entries.get(spelled(name))):
                left_s = max(round(record.steady_s + record.grace_s - steady_s), 0)
                facts = (record.by, size.files, size.bytes, record.at, left_s)
                yield Held(record.path(name), "held", batch.id, *facts)
            else:
                yield Held(record.path(name) if record else spelled(name), "held", batch.id)


def restore(folder: Path, summary: Summary, name: str, id: int | None = None) -> Iterator[Outcome]:
    """`name` is an entry, or a subfolder that has lost files. Without `id`, the newest comes back,
    and an original that was swept goes before the shield's copy."""
    quarantine = known(folder)
    if not quarantine.exists():
        raise NotFound(f"nothing has been swept from {spelled(folder)}, and it is not shielded")
    with quarantine.locked():
        shield.notice(quarantine)
        path, related = _find(quarantine, name, id)
        chosen = _choose(path, related)
        for held in chosen:
            try:
                yield _bring_back(quarantine, held)
            except (Conflict, _Failed) as error:
                if held.name == path:
                    raise
                yield Outcome(held.name, "failed", str(error), id=held.id)
        if failures := shield.renew(quarantine):
            summary.note(f"{failures[0].name} is {failures[0].why}.")
        others = [held for held in related if held.state == "held" and _is_in(held.name, path)]
        if count := len(others) - len(chosen):
            summary.note(f"{count:,} more of that name, or from inside it, are in `scratch list`.")


class _Failed(MidwatchError):
    pass


def _is_in(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def _find(quarantine: Quarantine, name: str, id: int | None) -> tuple[str, list[Held]]:
    """The name as `list` shows it, or else as it is; and all that is at, in or above it."""
    name = name.removeprefix(f"{quarantine.folder}/").removeprefix("./").rstrip("/")
    for path in dict.fromkeys((spelled(unspelled(name)), spelled(name))):
        related = [
            held
            for held in _recorded(quarantine)
            if id in (None, held.id) and (_is_in(held.name, path) or _is_in(path, held.name))
        ]
        if related:
            return path, related
    raise NotFound(
        f"{spelled(name)} is not in the quarantine{f' under id {id}' if id is not None else ''}. "
        "`midwatch scratch list` shows what is, and `midwatch scratch log` what was."
    )


def _choose(path: str, related: list[Held]) -> list[Held]:
    whole = sorted((each for each in related if each.state == "held"), key=_is_original)
    best = {held.name: held for held in whole}
    if path in best:
        return [best[path]]
    if inside := sorted(name for name in best if _is_in(name, path)):
        return [best[name] for name in inside]
    if best:
        raise NotFound(f"{path} is not held by itself. Restore {max(best)}, which may hold it.")
    raise _Failed(f"{path} was being purged, and what is left of it is not whole")


def _is_original(held: Held) -> bool:
    return held.by == "sweep"


def _bring_back(quarantine: Quarantine, held: Held) -> Outcome:
    *within, name = unspelled(held.name).split("/")
    batch = Batch(quarantine.path / str(held.id))
    outcome = Outcome(held.name, "restored", "asked for", held.files, held.bytes, held.id)
    taken = Conflict(f"{held.name} exists, and is never replaced. Move it away, and restore again.")
    try:
        quarantine.folder.mkdir(0o700, exist_ok=True)
        with opened(quarantine.folder) as top, closing(Cursor(top)) as at:
            for step in within:
                with suppress(FileExistsError):
                    os.mkdir(step, dir_fd=at.fd)
                at.down(step)
            if look(name, at.fd):
                raise taken
            quarantine.log.write([outcome])
            _move_or_copy(batch, name, at.fd)
    except OSError as error:
        why = f"could not be restored, and is still in quarantine: {cause(error)}"
        quarantine.log.write([Outcome(held.name, "failed", why, id=held.id)])
        raise taken if error.errno == errno.EEXIST else _Failed(f"{held.name} {why}") from None
    batch.discard_if_empty()
    return outcome


def _move_or_copy(batch: Batch, name: str, target: int) -> None:
    with opened(batch.held) as held:
        try:
            rename_new(held, name, target, name)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # A shielded mount point. The held copy stays until its time is up.
            if look(RESTORING, target):
                remove(RESTORING, target)
            copy_tree(held, name, target, RESTORING)
            rename_new(target, RESTORING, target, name)
    os.fsync(target)
