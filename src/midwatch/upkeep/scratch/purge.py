"""Deleting what has served its grace period. Nothing else in `scratch` deletes a user's file."""

import os
from collections.abc import Iterator

from midwatch.core.clock import spoken
from midwatch.upkeep.disk import Progress
from midwatch.upkeep.scratch.activity import Activity
from midwatch.upkeep.scratch.names import spelled
from midwatch.upkeep.scratch.outcomes import Action, Outcome, Summary, cause
from midwatch.upkeep.scratch.quarantine import Batch, Kind, Quarantine, Record, names_in
from midwatch.upkeep.scratch.survey import Surveyor
from midwatch.upkeep.scratch.system import rename_new
from midwatch.upkeep.scratch.tree import opened, remove


def purge(
    quarantine: Quarantine,
    by: Kind,
    summary: Summary,
    now_s: float,
    grace_s: float | None,
    apply: bool,
    progress: Progress,
) -> Iterator[Outcome]:
    steady_s = quarantine.timeline().steady_s
    for batch in quarantine.batches():
        record = batch.record()
        if record and record.by == by and not batch.is_unsettled():
            run = _Purge(quarantine, batch, record, summary, now_s, apply, progress)
            yield from run.remains()
            if (held_s := steady_s - record.steady_s) >= (grace_s or record.grace_s):
                yield from run.held(f"in quarantine for {spoken(held_s)}")
        elif not record and names_in(batch.held):
            summary.note(f"The record in {spelled(batch.path)} is damaged, so it is never purged.")
        if apply and not batch.is_unsettled():
            batch.discard_if_empty()


class _Purge:
    def __init__(
        self,
        quarantine: Quarantine,
        batch: Batch,
        record: Record,
        summary: Summary,
        now_s: float,
        apply: bool,
        progress: Progress,
    ) -> None:
        self._log, self._batch, self._record = quarantine.log, batch, record
        self._summary, self._now_s, self._apply, self._progress = summary, now_s, apply, progress

    def remains(self) -> Iterator[Outcome]:
        due, spared = self._sort("the rest of an interrupted purge", whole=False)
        yield from spared
        if self._apply:
            self._log.write(due.values())
        yield from self._delete(due) if self._apply else due.values()

    def held(self, why: str) -> Iterator[Outcome]:
        due, spared = self._sort(why, whole=True)
        yield from spared
        if self._apply and due:
            self._log.write(due.values())
            yield from self._condemn(due)
        yield from self._delete(due) if self._apply else due.values()

    def _sort(self, why: str, whole: bool) -> tuple[dict[str, Outcome], list[Outcome]]:
        place, number = self._batch.held if whole else self._batch.purging, self._batch.id
        due: dict[str, Outcome] = {}
        spared: list[Outcome] = []
        if not (names := names_in(place)):
            return due, spared
        activity = Activity()
        self._summary.note(activity.blind_spot())
        busy = activity.below(place)
        # The shield's links change with a file that was only renamed, so for them it means nothing.
        must_match = whole and self._record.by == "sweep"
        with opened(place) as parent:
            surveyor = Surveyor(parent, self._now_s, activity.inodes, self._progress, "Purging")
            for name in names:
                found, path = surveyor.survey(name), self._record.path(name)
                recorded = self._record.entries.get(spelled(name))
                changed = not recorded or (must_match and found.measure() != recorded)
                if bar := busy.get(name) or found.obstacle or changed * "it has changed there":
                    reason = f"not purged from quarantine: {spelled(bar)}"
                    spared.append(Outcome(path, "left", reason, id=number))
                else:
                    action: Action = "purged" if self._apply else "purge"
                    due[name] = Outcome(path, action, why, found.files, found.bytes, number)
        return due, spared

    def _condemn(self, due: dict[str, Outcome]) -> list[Outcome]:
        """Out of reach of `restore`, durably, before the first byte goes. Returns the failures."""
        failed = []
        self._batch.purging.mkdir(0o700, exist_ok=True)
        with opened(self._batch.held) as held, opened(self._batch.purging) as purging:
            for name in list(due):
                try:
                    rename_new(held, name, purging, name)
                except OSError as error:
                    failed.append(self._failed(due.pop(name), error))
            os.fsync(held)
        return failed

    def _delete(self, due: dict[str, Outcome]) -> Iterator[Outcome]:
        if not due:
            return
        with opened(self._batch.purging) as purging:
            for name, outcome in due.items():
                try:
                    self._summary.freed_bytes += remove(name, purging)
                except OSError as error:
                    outcome = self._failed(outcome, error)
                self._progress("Purging", outcome.files or 0)
                yield outcome

    def _failed(self, planned: Outcome, error: OSError) -> Outcome:
        why = f"could not be purged: {cause(error)}"
        outcome = Outcome(planned.name, "failed", why, id=planned.id)
        self._log.write([outcome])
        return outcome
