"""Moving idle entries to the quarantine: measure, check, record, move, and look again."""

import os
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from midwatch.core.clock import spoken
from midwatch.upkeep.disk import Progress, quietly
from midwatch.upkeep.scratch import git
from midwatch.upkeep.scratch.activity import Activity
from midwatch.upkeep.scratch.adoption import adopted, require_mark
from midwatch.upkeep.scratch.keep import why_kept_beside
from midwatch.upkeep.scratch.names import ADOPTED, spelled
from midwatch.upkeep.scratch.outcomes import Outcome, Summary, cause
from midwatch.upkeep.scratch.purge import purge
from midwatch.upkeep.scratch.quarantine import Batch, Quarantine, Record, names_in
from midwatch.upkeep.scratch.survey import Survey, Surveyor
from midwatch.upkeep.scratch.system import rename_new
from midwatch.upkeep.scratch.tree import look, opened

GRACE_S = 72 * 3_600.0
# A batch shares its syncs and its looks at the processes. These bound memory, and how stale a
# measurement can be at the move.
_BATCH_ENTRIES = 5_000
_BATCH_S = 1.0


def sweep(
    folder: Path,
    summary: Summary,
    idle_s: float,
    *,
    apply: bool,
    grace_s: float | None = None,
    progress: Progress = quietly,
) -> Iterator[Outcome]:
    """A `grace_s` that is given also holds for what is already in quarantine."""
    with adopted(folder) as (quarantine, top), quarantine.locked() if apply else nullcontext():
        require_mark(quarantine.folder, top)  # it may have been taken away while we waited
        now_s = _believed_now_s(quarantine, idle_s, summary, apply)
        run = _Sweep(quarantine, top, now_s, idle_s, grace_s or GRACE_S, progress)
        if apply:
            quarantine.save_timeline()
            yield from run.finish_interrupted()
        yield from purge(quarantine, "sweep", summary, now_s, grace_s, apply, progress)
        yield from run.entries(apply)
        summary.note(run.activity.blind_spot())


def _believed_now_s(quarantine: Quarantine, idle_s: float, summary: Summary, apply: bool) -> float:
    now = quarantine.timeline()
    if doubted_s := now.doubted_s(idle_s):
        note = (
            f"The clock has moved {spoken(doubted_s)} further than this machine is known to have "
            "run: it jumped, or the machine was off. That does not count as idle time."
        )
        summary.note(note)
        if apply:
            quarantine.log.event("clock", note)
    return now.last.wall_s - doubted_s


class _Sweep:
    def __init__(
        self,
        quarantine: Quarantine,
        top: int,
        now_s: float,
        idle_s: float,
        grace_s: float,
        progress: Progress,
    ) -> None:
        self._quarantine, self._top, self._progress = quarantine, top, progress
        self._now_s, self._grace_s = now_s, grace_s
        self._cutoff_ns = int((now_s - idle_s) * 1e9)
        self.activity = Activity()

    def finish_interrupted(self) -> Iterator[Outcome]:
        for batch in self._quarantine.batches():
            if batch.is_unsettled() and (record := batch.record()):
                held = set(map(spelled, names_in(batch.held)))
                why = "its sweep was interrupted, and it is not in quarantine"
                absent = (name for name in record.entries if name not in held)
                self._quarantine.log.write(Outcome(n, "left", why, id=batch.id) for n in absent)
                if held:
                    yield from self._look_again(batch, record).values()
                else:
                    batch.discard_if_empty()

    def entries(self, apply: bool) -> Iterator[Outcome]:
        with os.scandir(self._top) as listing:
            names, more = (entry.name for entry in listing if entry.name != ADOPTED), True
            while more:
                idle, left, more = self._measure(names)
                yield from left
                if apply and idle:
                    yield from self._move(idle)
                else:
                    yield from (self._outcome(name, idle[name]) for name in sorted(idle))

    def _measure(self, names: Iterator[str]) -> tuple[dict[str, Survey], list[Outcome], bool]:
        idle: dict[str, Survey] = {}
        left: list[Outcome] = []
        busy, all_kept = self.activity.below(self._quarantine.folder), self._all_kept()
        surveyor = self._surveyor(self._top, "Measuring")
        deadline = time.monotonic() + _BATCH_S
        for name in names:
            why = all_kept or busy.get(name) or self._why_not(found := surveyor.survey(name))
            if why:
                left.append(Outcome(spelled(name), "left", spelled(why)))
            else:
                idle[name] = found
            if len(idle) + len(left) >= _BATCH_ENTRIES or time.monotonic() > deadline:
                return idle, left, True
        return idle, left, False

    def _surveyor(self, parent: int, doing: str) -> Surveyor:
        in_use = self.activity.inodes
        return Surveyor(
            parent, self._now_s, in_use, self._progress, doing, cutoff_ns=self._cutoff_ns
        )

    def _all_kept(self) -> str | None:
        return why_kept_beside("", self._top, self._now_s)

    def _why_not(self, found: Survey) -> str | None:
        if found.obstacle:
            return found.obstacle
        if found.newest_ns > self._cutoff_ns:
            age_s = time.time() - found.newest_ns / 1e9
            return f"not idle: changed {spoken(age_s)} ago" if age_s > -1 else "dated in the future"
        for place, is_checkout in found.repositories:
            if why := git.why_needed(self._quarantine.folder, place, is_checkout):
                return why
        return None

    def _outcome(self, name: str, found: Survey, batch: Batch | None = None) -> Outcome:
        why = f"idle for {spoken(self._now_s - found.newest_ns / 1e9)}"
        if batch:
            return Outcome(spelled(name), "moved", why, found.files, found.bytes, batch.id)
        return Outcome(spelled(name), "move", why, found.files, found.bytes)

    def _move(self, idle: dict[str, Survey]) -> Iterator[Outcome]:
        measures = ((name, found.measure()) for name, found in idle.items())
        batch, record = self._quarantine.new_batch("sweep", "", self._grace_s, measures)
        outcomes = {name: self._outcome(name, idle[name], batch) for name in sorted(idle)}
        self._quarantine.log.write(outcomes.values())
        stayed = self._rename_all(idle, batch)
        self._quarantine.log.write(stayed.values())
        yield from (outcomes | stayed | self._look_again(batch, record)).values()

    def _rename_all(self, idle: dict[str, Survey], batch: Batch) -> dict[str, Outcome]:
        """Returns those that stayed."""
        stayed = {}
        busy, all_kept = Activity().below(self._quarantine.folder), self._all_kept()
        with opened(batch.held) as held:
            for name, found in idle.items():
                try:
                    if why := all_kept or busy.get(name) or self._why_stale(name, found):
                        stayed[name] = Outcome(spelled(name), "left", spelled(why), id=batch.id)
                    else:
                        rename_new(self._top, name, held, name)
                except OSError as error:
                    why = f"could not be moved: {cause(error)}"
                    stayed[name] = Outcome(spelled(name), "failed", why, id=batch.id)
            os.fsync(held)
        os.fsync(self._top)
        return stayed

    def _why_stale(self, name: str, found: Survey) -> str | None:
        """What lies deeper is compared after the move, when no path leads to it any more."""
        info = look(name, self._top)
        if not info or (info.st_ino, info.st_mtime_ns) != found.identity:
            return "it changed after it was measured"
        return None

    def _look_again(self, batch: Batch, record: Record) -> dict[str, Outcome]:
        """Returns those that should not have moved."""
        self.activity = Activity()
        busy, returned = self.activity.below(batch.held), {}
        with opened(batch.held) as held:
            surveyor = Surveyor(held, self._now_s, self.activity.inodes, self._progress, "Checking")
            for name in names_in(batch.held):
                found = surveyor.survey(name)
                why = busy.get(name) or found.obstacle
                why = why or why_kept_beside(name, self._top, self._now_s)
                if not why and found.measure() != record.entries.get(spelled(name)):
                    why = "it changed after it was measured"
                if why:
                    returned[name] = self._put_back(held, name, spelled(why), batch)
        batch.settle()
        batch.discard_if_empty()
        return returned

    def _put_back(self, held: int, name: str, why: str, batch: Batch) -> Outcome:
        outcome = Outcome(spelled(name), "left", f"put back: {why}", id=batch.id)
        self._quarantine.log.write([outcome])
        try:
            rename_new(held, name, self._top, name)
            os.fsync(self._top)
        except OSError as error:
            why = f"{why}, and it is in quarantine since it could not be put back: {cause(error)}"
            outcome = Outcome(spelled(name), "failed", why, id=batch.id)
            self._quarantine.log.write([outcome])
        return outcome
