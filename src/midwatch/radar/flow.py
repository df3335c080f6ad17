"""Issues opened against issues closed, in any stretch of time."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime

from midwatch.radar.issues import Issue
from midwatch.radar.report import Flow
from midwatch.radar.window import Window


def ratio(above: int | None, below: int | None) -> float | None:
    return above / below if above is not None and below else None


class Events:
    def __init__(self, issues: Sequence[Issue]) -> None:
        self._issues = issues
        self._opened = sorted(issue.created_at for issue in issues)
        self._closed = sorted(issue.closed_at for issue in issues if issue.closed_at)
        # An imported issue can have been closed before it was made here.
        self._ended = sorted(max(i.closed_at, i.created_at) for i in issues if i.closed_at)
        self._has_gaps = any(not issue.is_open and not issue.closed_at for issue in issues)
        self._has_updates = not issues or any(issue.updated_at for issue in issues)
        self.has_closures = bool(self._closed) or not self._has_gaps

    def flow(self, window: Window) -> Flow:
        opened = _inside(self._opened, window)
        closed = _inside(self._closed, window) if self.has_closures else None
        active = self._active(window) if self.has_closures and self._has_updates else None
        still = bisect_left(self._opened, window.until) - bisect_left(self._ended, window.until)
        return Flow(
            since=window.since,
            until=window.until,
            opened=opened,
            closed=closed,
            ratio=ratio(opened, closed),
            new_or_active=active,
            active_ratio=ratio(active, closed),
            open_at_end=None if self._has_gaps else still,
        )

    def _active(self, window: Window) -> int:
        """Opened or last updated in the window, and still open at its end."""
        since, until = window
        return sum(
            1
            for issue in self._issues
            if (issue.is_open or (issue.closed_at and issue.closed_at >= until))
            and (
                since <= issue.created_at < until
                or (issue.updated_at and since <= issue.updated_at < until)
            )
        )


def _inside(instants: list[datetime], window: Window) -> int:
    return bisect_left(instants, window.until) - bisect_left(instants, window.since)
