"""What has changed between a snapshot of the open issues and now."""

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

from midwatch.core.errors import InvalidInput
from midwatch.radar.issues import Data, Issue
from midwatch.radar.judging import Judge
from midwatch.radar.report import Change, Shift


class Snapshot(Struct, frozen=True):
    """It keeps labels and not verdicts, so that an edit of the rules is not taken for a change."""

    taken_at: datetime
    open: list[Issue]
    is_partial: bool


def snapshot(data: Data) -> Snapshot | None:
    issues = data.issues
    if data.taken_at is None or any(i.is_open is None or not i.is_numbered for i in issues):
        return None
    is_partial = any(caveat.partial for caveat in data.caveats)
    return Snapshot(data.taken_at, [issue for issue in issues if issue.is_open], is_partial)


def from_baseline(baseline: Data, data: Data) -> Snapshot:
    before = snapshot(baseline)
    if before is None:
        raise InvalidInput("--baseline must hold issues that have a number and a state")
    if data.taken_at and before.taken_at > data.taken_at:
        raise InvalidInput("--baseline is newer than the source. Name them the other way round")
    return before


def since(before: Snapshot, issues: list[Issue], judge: Judge, top: int) -> Change:
    # Not by repository, which may have been renamed, or be named in only one of the two.
    def identity(issue: Issue) -> tuple[int, datetime]:
        return issue.number, issue.created_at

    def shift(fits: Callable[[Issue], object], is_known: bool) -> Shift | None:
        found = Shift(*(sum(bool(fits(issue)) for issue in each) for each in (before.open, now)))
        return found if has_labels and (is_known or found.before) else None

    now = [issue for issue in issues if issue.is_open]
    has_labels = all(issue.labels is not None for issue in (*before.open, *now))
    was_open = set(map(identity, before.open))
    was_urgent = {identity(issue) for issue in before.open if judge.rules.priority(issue)}
    risen = [i for i in now if identity(i) not in was_urgent and judge.rules.priority(i)]
    risen.sort(key=identity, reverse=True)
    return Change(
        since=before.taken_at,
        partial=before.is_partial,
        open=Shift(len(before.open), len(now)),
        urgent=shift(judge.rules.priority, judge.knows_priorities),
        awaiting_decision=shift(judge.rules.decision.fits, judge.knows_decisions),
        newly_open=sum(identity(issue) not in was_open for issue in now),
        closed=sum(identity(issue) in was_open for issue in issues if not issue.is_open),
        absent=len(was_open - set(map(identity, issues))),
        newly_urgent=[judge.cite(issue) for issue in risen[:top]] if has_labels else [],
    )
