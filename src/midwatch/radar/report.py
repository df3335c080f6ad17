"""A report, as --json gives it. None is "could not tell", and is never written as zero."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from midwatch.radar.issues import Caveat, Key
from midwatch.radar.window import Step

Fix = Literal["linked", "claimed", "none", "unknown"]


class Cited(Struct):
    repo: str
    number: int
    title: str
    url: str | None
    state: Literal["open", "closed", "unknown"]
    created_at: datetime
    age_days: float  # when the data was taken, or when it was closed
    priority: str | None
    fix: Fix
    comments: int | None

    @property
    def key(self) -> Key:
        return self.repo, self.number, None if self.repo else self.created_at


class Flow(Struct, kw_only=True):
    since: datetime
    until: datetime
    opened: int
    closed: int | None
    ratio: float | None
    new_or_active: int | None
    active_ratio: float | None
    open_at_end: int | None


class Closures(Struct):
    by_reason: dict[str, int]  # as GitHub states it
    by_kind: dict[str, int | None]  # as the rules judge it; each closure is in one
    at_least: list[str]  # the kinds that not every closure could have shown


class Backlog(Struct):
    """Open issues of one kind."""

    count: int
    median_age_days: float | None
    oldest_days: float | None
    without_fix: int | None
    fix_unknown: int
    issues: list[Cited]


class DefectClass(Struct):
    opened: int
    density: float | None  # its share of all that were opened
    open: int | None
    fixed: int | None
    median_days_to_fix: float | None
    p90_days_to_fix: float | None


class Shift(Struct):
    before: int
    now: int


class Change(Struct):
    since: datetime
    partial: bool  # the earlier data was
    open: Shift
    urgent: Shift | None
    awaiting_decision: Shift | None
    newly_open: int
    closed: int
    absent: int  # open then, and not in the data now
    newly_urgent: list[Cited]


class Correction(Struct):
    repo: str
    number: int
    detail: str


class Verification(Struct):
    at: datetime
    read: int = 0
    corrected: list[Correction] = []
    unread: list[Correction] = []
    links_unread: str | None = None  # why fix PRs were not looked up again


class Project(Flow, kw_only=True):
    name: str
    source: Literal["dump", "github"]
    repos: list[str]
    taken_at: datetime | None
    saved_at: datetime | None
    partial: bool
    caveats: list[Caveat]
    issues: int
    pull_requests_left_out: int
    repeats_left_out: int
    open: int | None
    last_day: Flow | None
    periods: list[Flow]
    closures: Closures | None
    urgent: dict[str, Backlog] | None
    awaiting_decision: Backlog | None
    most_discussed: list[Cited] | None
    classes: dict[str, DefectClass] | None
    change: Change | None
    verification: Verification | None = None

    def cited(self) -> list[Cited]:
        backlogs = [*(self.urgent or {}).values(), self.awaiting_decision]
        lists = [backlog.issues for backlog in backlogs if backlog]
        lists += [self.most_discussed or [], self.change.newly_urgent if self.change else []]
        return [cited for each in lists for cited in each]


class Report(Struct, kw_only=True):
    """The first three are over all the projects."""

    opened: int
    closed: int | None
    ratio: float | None
    since: datetime
    until: datetime
    taken_at: datetime | None  # of the oldest data
    partial: bool
    interrupted: bool  # GitHub did not give all that was asked of it
    heuristics: str
    step: Step
    projects: list[Project]
