"""What a source's rows leave out, and which figures that makes unknown or too low."""

from collections.abc import Callable, Iterator
from datetime import timedelta

from midwatch.radar.issues import Caveat, Data, Issue
from midwatch.radar.judging import Judge
from midwatch.radar.window import Window, just_after

_SLACK = timedelta(hours=1)  # projects side by side are fetched one after another

_Fields = tuple[tuple[str, Callable[[Issue], object], str], ...]

_OF_ALL: _Fields = (
    ("no-numbers", lambda i: i.is_numbered or None, "have no number to cite, or to see repeats by"),
    ("no-labels", lambda i: i.labels, "have no labels field, so no rule on labels can fit them"),
    ("no-titles", lambda i: i.title or None, "have no title, so no keyword can class them"),
    ("no-comments", lambda i: i.comments, "have no count of comments"),
    ("no-updates", lambda i: i.updated_at, "do not say when they were last active"),
)
_OF_CLOSED: _Fields = (
    ("no-closers", lambda i: i.closer, "do not say who closed them, so a bot may have"),
    ("no-reasons", lambda i: i.reason, "have no stated reason"),
)


def caveats(data: Data, window: Window, *, has_unknown_fixes: bool) -> Iterator[Caveat]:
    issues = data.issues
    yield from _coverage(data, window)
    if stateless := sum(issue.is_open is None for issue in issues):
        said = f"{_share(stateless, issues, 'issues')} do not say whether they are open."
        yield Caveat("no-state", f"{said} With gh, add state,closedAt to --json.", partial=True)
    if undated := sum(issue.is_open is False and not issue.closed_at for issue in issues):
        said = f"{undated:,} closed issue(s) do not say when, and are counted in no period."
        yield Caveat("no-closing-dates", f"{said} With gh, add closedAt to --json.", partial=True)
    closed = [issue for issue in issues if window.holds(issue.closed_at)]
    yield from _missing(issues, "issues", _OF_ALL)
    yield from _missing(closed, "closures", _OF_CLOSED)
    if not has_unknown_fixes and all(issue.has_fix is not None for issue in closed):
        return
    if any(issue.has_fix is not None for issue in issues):
        said = "For some issues the links are missing, hidden, or may be to a fix that failed."
        yield Caveat("no-links", f"{said} --verify with GITHUB_TOKEN reads those of cited issues.")
    else:
        how = (
            "With gh, add closedByPullRequestsReferences to --json."
            if data.is_dump
            else "They come from GraphQL, which needs GITHUB_TOKEN."
        )
        said = "Links to fix PRs are missing, so a fix shows only where a label or a PR claims it."
        yield Caveat("no-links", f"{said} {how}")


def unmarked(judge: Judge) -> Iterator[Caveat]:
    known = {"urgent": judge.knows_priorities, "awaiting a decision": judge.knows_decisions}
    if unseen := " or ".join(mark for mark, is_known in known.items() if not is_known):
        said = (
            f"No issue, open or closed, is marked as {unseen} in a way that the rules know. "
            "Give this project's labels with --rules."
        )
        yield Caveat("unmarked", said)


def _coverage(data: Data, window: Window) -> Iterator[Caveat]:
    if data.taken_at is None:
        return
    # A quiet project's dump may have been saved long after its newest event.
    latest = just_after(max(data.taken_at, data.saved_at or data.taken_at))
    if window.until - latest > _SLACK or window.since > data.taken_at:
        said = "The data ends before the window does, so later events may be missing."
        yield Caveat("ends-early", said, partial=True)
    elif (quiet_days := (window.until - data.taken_at).days) > 0:
        said = f"The dump has no event in the window's last {quiet_days:,} day(s). Is it older?"
        yield Caveat("quiet-end", said)
    elif window.until <= data.taken_at:
        said = (
            "The window ends before the data does. Open issues are listed as they were when the "
            "data was taken."
        )
        yield Caveat("past-window", said)


def _missing(issues: list[Issue], what: str, fields: _Fields) -> Iterator[Caveat]:
    for code, field, meaning in fields:
        if count := sum(field(issue) is None for issue in issues):
            yield Caveat(code, f"{_share(count, issues, what)} {meaning}.")


def _share(count: int, issues: list[Issue], what: str) -> str:
    return f"The {what}" if count == len(issues) else f"{count:,} of {len(issues):,} {what}"
