"""From one source's issues to its figures. Nothing here reads a file, a server or a clock."""

import heapq
import math
from collections import Counter
from datetime import timedelta
from statistics import median
from typing import NamedTuple

from msgspec.structs import asdict

from midwatch.radar import change, gaps
from midwatch.radar.flow import Events, ratio
from midwatch.radar.issues import Data, Issue, Key
from midwatch.radar.judging import KINDS, REASONS, Judge, Kind
from midwatch.radar.report import Backlog, Cited, Closures, DefectClass, Project
from midwatch.radar.rules import Rules
from midwatch.radar.window import Step, Window, just_after, periods


class Question(NamedTuple):
    """The same for every project of a report."""

    window: Window
    span: Window  # the part of the window for which some source has data
    step: Step
    rules: Rules
    top: int


def count(data: Data, question: Question, before: change.Snapshot | None = None) -> Project:
    window, span, step, rules, top = question
    issues, judge = data.issues, Judge(data, rules)
    events = Events(issues)
    still_open = [issue for issue in issues if issue.is_open]
    closed = [issue for issue in issues if window.holds(issue.closed_at)]
    kinds = {issue.key: judge.closure(issue) for issue in closed}
    has_states = any(issue.is_open is not None for issue in issues)
    has_labels = any(issue.labels is not None for issue in issues)
    has_words = has_labels or any(issue.title for issue in issues)
    can_tell_waits = has_states and judge.knows_decisions
    can_compare = has_states and all(issue.is_numbered for issue in issues)
    end = just_after(data.taken_at) if data.taken_at else None
    # Past the data's end a period would show zeros, where the truth is not known.
    charted = periods(Window(span.since, min(span.until, end)), step) if end else []
    awaiting = [issue for issue in still_open if rules.decision.fits(issue)]
    urgent = _urgent(still_open, judge, top)
    has_unknown_fixes = any(backlog.fix_unknown for backlog in urgent.values())
    caveats = [*data.caveats, *gaps.caveats(data, window, has_unknown_fixes=has_unknown_fixes)]
    caveats += gaps.unmarked(judge) if has_labels else ()
    return Project(
        **asdict(events.flow(window)),
        name=data.name,
        source="dump" if data.is_dump else "github",
        repos=sorted({issue.repo for issue in issues} - {""}),
        taken_at=data.taken_at,
        saved_at=data.saved_at,
        partial=any(caveat.partial for caveat in caveats),
        caveats=caveats,
        issues=len(issues),
        pull_requests_left_out=len(data.rows) - len(issues),
        repeats_left_out=data.repeats,
        open=len(still_open) if has_states or not issues else None,
        last_day=events.flow(Window(end - timedelta(days=1), end)) if end else None,
        periods=[events.flow(period) for period in charted],
        closures=_closures(closed, kinds) if events.has_closures else None,
        urgent=urgent if has_states and judge.knows_priorities else None,
        awaiting_decision=_backlog(awaiting, judge, top) if can_tell_waits else None,
        most_discussed=_most_discussed(issues, window, judge, top),
        classes=_classes(issues, kinds, window, judge, events) if has_words else None,
        change=change.since(before, issues, judge, top) if before and can_compare else None,
    )


def _closures(closed: list[Issue], kinds: dict[Key, Kind]) -> Closures:
    reasons = Counter(issue.reason if issue.reason in REASONS else "unknown" for issue in closed)
    found = Counter(kinds.values())
    has_reasons = any(issue.reason for issue in closed)
    # That there is none of a kind can be said only if every closure could have shown it.
    is_blind: dict[Kind, bool] = {
        "fixed": any(issue.has_fix is None for issue in closed),
        "stale": any(issue.labels is None for issue in closed),
        "bot": any(issue.closer is None for issue in closed),
        "completed": not has_reasons,
        "not_planned": not has_reasons,
        "duplicate": not has_reasons,
    }
    blind = [kind for kind in KINDS if closed and is_blind.get(kind)]
    return Closures(
        {reason: reasons[reason] for reason in (*REASONS, "unknown")},
        {kind: found[kind] or (None if kind in blind else 0) for kind in KINDS},
        [kind for kind in blind if found[kind]],
    )


def _urgent(still_open: list[Issue], judge: Judge, top: int) -> dict[str, Backlog]:
    ranked: dict[str, list[Issue]] = {name: [] for name in judge.rules.priorities}
    for issue in still_open:
        if (priority := judge.rules.priority(issue)) is not None:
            ranked[priority].append(issue)
    return {name: _backlog(issues, judge, top) for name, issues in ranked.items()}


def _backlog(issues: list[Issue], judge: Judge, top: int) -> Backlog:
    """Cites first those for which no fix is known, and of those the oldest."""
    ages = [judge.age_days(issue) for issue in issues]
    fixes = Counter(map(judge.fix, issues))
    citable = (issue for issue in issues if issue.is_numbered)
    first = heapq.nsmallest(
        top, citable, lambda i: (judge.fix(i) in ("linked", "claimed"), i.created_at, i.number)
    )
    return Backlog(
        count=len(issues),
        median_age_days=round(median(ages), 2) if ages else None,
        oldest_days=round(max(ages), 2) if ages else None,
        without_fix=fixes["none"] or (None if fixes["unknown"] else 0),
        fix_unknown=fixes["unknown"],
        issues=[judge.cite(issue) for issue in first],
    )


def _most_discussed(
    issues: list[Issue], window: Window, judge: Judge, top: int
) -> list[Cited] | None:
    """Of those that were open at some time in the window."""
    if issues and all(issue.comments is None or not issue.is_numbered for issue in issues):
        return None
    alive = (
        issue
        for issue in issues
        if issue.comments
        and issue.is_numbered
        and issue.created_at < window.until
        and (issue.closed_at or window.since) >= window.since
    )
    most = heapq.nsmallest(top, alive, lambda issue: (-(issue.comments or 0), issue.number))
    return [judge.cite(issue) for issue in most]


def _classes(
    issues: list[Issue], kinds: dict[Key, Kind], window: Window, judge: Judge, events: Events
) -> dict[str, DefectClass]:
    members: dict[str, list[Issue]] = {name: [] for name in judge.rules.classes}
    for issue in issues:
        if issue.is_open or window.holds(issue.created_at) or window.holds(issue.closed_at):
            for name in judge.rules.classes_of(issue):
                members[name].append(issue)
    all_opened = sum(window.holds(issue.created_at) for issue in issues)
    has_states = any(issue.is_open is not None for issue in issues)
    can_tell_fixes = events.has_closures and set(kinds.values()) != {"unknown"}

    def figures(own: list[Issue]) -> DefectClass:
        opened = sum(window.holds(issue.created_at) for issue in own)
        took = sorted(judge.age_days(i) for i in own if kinds.get(i.key) in ("fixed", "completed"))
        return DefectClass(
            opened=opened,
            density=ratio(opened, all_opened),
            open=sum(bool(issue.is_open) for issue in own) if has_states else None,
            fixed=len(took) if can_tell_fixes else None,
            median_days_to_fix=round(median(took), 2) if took else None,
            p90_days_to_fix=round(took[math.ceil(len(took) * 9 / 10) - 1], 2) if took else None,
        )

    return {name: figures(own) for name, own in members.items()}
