"""Schedules that do not run. Due times are worked out here: the gateway's own are never read."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from midwatch.core.errors import describe
from midwatch.core.timing import Timing, written
from midwatch.store.background.views import Listed
from midwatch.store.journal import digest
from midwatch.witness.results import Finding, Result
from midwatch.witness.sources import parts
from midwatch.witness.sources.gateway.accounts import Progress
from midwatch.witness.sources.gateway.marks import Mark
from midwatch.witness.sources.gateway.source import Source

MISSED = "job-missed"
CODES = (MISSED, "schedule-broken", "schedule-gone")
_LATE_MS = 60_000
_CONFIRM_S = 330  # a gateway that wakes or starts may take 300 s to catch up


class _About(Struct):
    schedule: str = ""


@dataclass(kw_only=True)
class Schedules:
    source: Source
    progress: Progress  # read to the journal's end, after `now_ms` was taken
    now_ms: int  # by the gateway's clock
    skew_ms: int  # what ours is ahead of it
    result: Result

    def judge(self, subject: str, told_lost: list[str]) -> None:
        listed = self._listed()
        found = [finding for each in listed.values() for finding in self._findings(each)]
        lost = self.progress.marks.of.keys() - listed.keys()
        if found or lost:
            changed = self._changed_meanwhile()
            found = [each for each in found if each.code != MISSED or each.subject not in changed]
            lost -= changed
        self.result.findings += parts.capped(found, subject)
        self.result.findings += _lost(lost, told_lost)
        if listed:
            self.result.coverage["schedules"] = (
                f"{len(listed):,}, each occurrence to a run or a recorded skip"
            )

    def _listed(self) -> dict[str, Listed]:
        listed: dict[str, Listed] = {}
        after = ""
        while page := self.source.schedules(after):
            listed |= {each.name: each for each in page}
            if len(page) < self.source.schedule_rows or page[-1].name == after:
                break
            after = page[-1].name
        return listed

    def _changed_meanwhile(self) -> set[str]:
        """The list was read later than the journal, so for these the two do not belong together."""
        entries = self.source.page(self.progress.seq, self.source.page_rows).entries
        changes = (entry for entry in entries if entry.event.startswith("schedule."))
        return {msgspec.json.decode(entry.detail, type=_About).schedule for entry in changes}

    def _findings(self, schedule: Listed) -> Iterator[Finding]:
        if schedule.state == "gone":
            yield _gone(schedule)
        elif schedule.state == "broken" or schedule.timing is None:
            yield _broken(schedule)
        else:  # "ended" too, which is only the gateway's word
            try:
                yield from self._missed(schedule, schedule.timing)
            except Exception as error:  # noqa: BLE001 (a doubt; one bad job must hide no other)
                unknown = f"when {schedule.name} is due cannot be worked out: {describe(error)}"
                self.result.doubt(unknown, MISSED)

    def _missed(self, schedule: Listed, timing: Timing) -> Iterator[Finding]:
        marks = self.progress.marks
        mark = marks.of.get(schedule.name) or Mark(round(schedule.settled_at.timestamp() * 1000))
        due = timing.following(mark.upto if mark.before is None else mark.before)
        if due is not None and due < mark.upto:
            seen = f"the journal goes straight on to the run of {written(mark.upto)}"
            yield self._miss(schedule, due, seen, confirm_s=0)
            return
        due = due if mark.before is None else timing.following(mark.upto)
        if due is not None and due + _LATE_MS <= self.now_ms and not marks.catching_up(self.now_ms):
            yield self._miss(schedule, due, "the journal has nothing since", confirm_s=_CONFIRM_S)

    def _miss(self, schedule: Listed, due: int, seen: str, *, confirm_s: float) -> Finding:
        return Finding(
            code=MISSED,
            subject=schedule.name,
            detail="it was due, and has neither a run nor a recorded skip",
            evidence=f"it runs {schedule.timing}, so it was due at {written(due)}; {seen}",
            action="Read the gateway's log, and restart it. `midwatch schedules run` runs it now.",
            since_ms=due + self.skew_ms,
            confirm_s=confirm_s,
        )


def _broken(schedule: Listed) -> Finding:
    return Finding(
        code="schedule-broken",
        subject=schedule.name,
        detail="it cannot be used, and does not run",
        evidence=schedule.error or "its stored plan cannot be read",
        action="Mend it in the config and restart the gateway."
        if schedule.source in ("config", "gateway")
        else "Run `midwatch schedules remove`, and set it again.",
        confirm_s=0,
    )


def _gone(schedule: Listed) -> Finding:
    return Finding(
        code="schedule-gone",
        subject=schedule.name,
        detail="it has left the config while it had runs to come, and does not run",
        evidence=f"it ran {schedule.timing}" if schedule.timing else "",
        action="Put it back and restart; or, if that is meant, run `midwatch schedules remove`.",
        confirm_s=0,
    )


def _lost(names: Collection[str], told: list[str]) -> list[Finding]:
    """Nothing is left to remove or mend, so each is reported only once."""
    keys = {digest(name)[:8]: name for name in sorted(names)}
    new = [keys[key] for key in keys.keys() - told]
    told[:] = keys
    return [
        Finding(
            code="schedule-gone",
            subject=name,
            detail="it has left the store, with no record of its removal",
            evidence=f"{len(new):,} have gone in this way" if len(new) > 1 else "",
            action="Set it again, and find out who wrote to the store.",
            event=True,
        )
        for name in sorted(new)[: parts.MOST_OF_A_CODE]
    ]
