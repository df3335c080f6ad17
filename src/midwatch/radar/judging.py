"""What the data and the rules say of one issue: whether it has a fix, and why it was closed."""

from datetime import datetime
from typing import Literal, get_args

from midwatch.radar.issues import Data, Issue
from midwatch.radar.report import Cited, Fix
from midwatch.radar.rules import Rules

Kind = Literal["fixed", "completed", "not_planned", "duplicate", "stale", "bot", "unknown"]
KINDS: tuple[Kind, ...] = get_args(Kind)
REASONS = ("completed", "not_planned", "duplicate")


def days(start: datetime, end: datetime) -> float:
    return max((end - start).total_seconds(), 0) / 86_400


class Judge:
    def __init__(self, data: Data, rules: Rules) -> None:
        self.rules = rules
        self._taken_at = data.taken_at
        # Where a project marks nothing in a way that the rules know, none found is not zero.
        self.knows_priorities = any(map(rules.priority, data.issues))
        self.knows_decisions = any(map(rules.decision.fits, data.issues))
        self._merged = {(row.repo, n) for row in data.rows if row.is_merged for n in row.promises}
        self._pending = {(row.repo, n) for row in data.rows if row.is_open for n in row.promises}

    def fix(self, issue: Issue) -> Fix:
        """A pull request's text can show that there is a fix, but never that there is none: one
        can be linked by hand."""
        if issue.has_fix is not None:
            return "linked" if issue.has_fix else "none"
        place = issue.repo, issue.number
        is_pending = issue.is_open and (
            place in self._pending or self.rules.fix_pending.fits(issue)
        )
        is_merged = place in self._merged and issue.reason != "reopened"
        return "claimed" if is_pending or is_merged else "unknown"

    def closure(self, issue: Issue) -> Kind:
        """A bot that merges a fix has fixed the issue. One that only says "completed" has not."""
        is_dismissed = issue.reason in ("not_planned", "duplicate")
        if not is_dismissed and self.fix(issue) in ("linked", "claimed"):
            return "fixed"
        by_bot = issue.closer is not None and self.rules.bots.include(issue.closer)
        is_deliberate = issue.closer is not None and not by_bot and issue.reason == "completed"
        if issue.reason != "duplicate" and not is_deliberate and self.rules.stale.fits(issue):
            return "stale"
        if by_bot:
            return "bot"
        if issue.reason == "duplicate" or self.rules.duplicate.fits(issue):
            return "duplicate"
        if issue.reason == "not_planned":
            return "not_planned"
        return "completed" if issue.reason == "completed" else "unknown"

    def age_days(self, issue: Issue) -> float:
        return days(issue.created_at, issue.closed_at or self._taken_at or issue.created_at)

    def cite(self, issue: Issue) -> Cited:
        return Cited(
            issue.repo,
            issue.number,
            issue.title,
            issue.url,
            "unknown" if issue.is_open is None else "open" if issue.is_open else "closed",
            issue.created_at,
            round(self.age_days(issue), 2),
            self.rules.priority(issue),
            self.fix(issue),
            issue.comments,
        )
