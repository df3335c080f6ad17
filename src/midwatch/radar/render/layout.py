"""What a report says to a person, and in which order."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from midwatch.radar.render.blocks import Block, Cell, Chart, Heading, Link, Quoted, Table, Text
from midwatch.radar.report import Backlog, Cited, Closures, Correction, Flow, Project, Report, Shift
from midwatch.radar.window import Step

_UNKNOWN = "unknown"
_PERIODS = {"day": "%Y-%m-%d", "week": "%Y-%m-%d", "month": "%Y-%m", "year": "%Y"}
_KINDS = {
    "fixed": "Fixed by a PR or commit",
    "completed": "Completed, with no fix seen",
    "not_planned": "Not planned",
    "duplicate": "Duplicate",
    "stale": "Stale",
    "bot": "By a bot, with no fix seen",
    "unknown": "No reason given",
}


def layout(report: Report, *, is_brief: bool = False) -> Iterator[Block]:
    """The answer first. A brief report leaves out each project's history and lists."""
    yield Heading("Issue radar", 1)
    yield Text(f"From {_time(report.since)} up to {_time(report.until)}:")
    yield from map(_headline, report.projects)
    yield _summary(report.projects)
    key = "Defects are a share of the issues opened, with the median time to a fix. "
    yield Text(key * (len(report.projects) > 1) + report.heuristics)
    for project in report.projects:
        yield Heading(project.name, 2)
        yield from _provenance(project)
        yield from _change(project)
        if not is_brief:
            yield from _over_time(project, report.step)
            for section in (_closures, _urgent, _awaiting, _discussed, _classes):
                yield from section(project)
    if is_brief:
        yield Heading("More", 2)
        yield Text("For the history and the issues, name one source, or add --html or --markdown.")


def _headline(project: Project) -> Text:
    if project.closed is None:
        said = f"{project.opened:,} opened; could not tell how many were closed."
    else:
        said = f"{project.opened:,} opened and {project.closed:,} closed"
        growth = project.opened - project.closed
        if growth and not project.partial:
            said += f", so the backlog {'grew' if growth > 0 else 'shrank'} by {abs(growth):,}"
        said += "."
    warning = " The data is PARTIAL: see below." * project.partial
    return Text(f"{project.name}: {said}{warning}", project.partial)


def _summary(projects: Sequence[Project]) -> Table:
    columns = [dict(_figures(project)) for project in projects]
    if len(projects) > 1:
        for column, project in zip(columns, projects, strict=True):
            column.update(_class_figures(project))
    titles = dict.fromkeys(
        title for column in sorted(columns, key=len, reverse=True) for title in column
    )
    rows = [(title, *(column.get(title, _UNKNOWN) for column in columns)) for title in titles]
    return Table(("Issues", *(project.name for project in projects)), rows)


def _figures(project: Project) -> Iterator[tuple[str, str]]:
    yield "Data up to", _time(project.taken_at) if project.taken_at else _UNKNOWN
    yield "Opened", _number(project.opened)
    yield "Closed", _number(project.closed)
    for kind, title in (("fixed", "by a PR or commit"), ("stale", "as stale"), ("bot", "by a bot")):
        yield f"Closed {title}", _of_kind(project.closures, kind)
    yield "Opened per closed", _ratio(project.ratio, project)
    yield "Active per closed, last 24 h", _active(project.last_day)
    yield "Open", _number(project.open)
    for name, backlog in (project.urgent or {}).items():
        yield f"Open {name}", _brief(backlog)
        yield f"{name} with no fix PR", _without_fix(backlog)
    yield "Awaiting a decision", _brief(project.awaiting_decision)


def _class_figures(project: Project) -> Iterator[tuple[str, str]]:
    for name, each in (project.classes or {}).items():
        took = each.median_days_to_fix
        fixed = "" if took is None else f", fixed in {_days(took)}"
        yield f"Defects: {name}", _share(each.density) + fixed


def _provenance(project: Project) -> Iterator[Block]:
    taken = _time(project.taken_at) if project.taken_at else "at an unknown time"
    if project.source == "dump":
        basis = " or later: that is the dump's newest event" * bool(project.taken_at)
        saved = f" The file was saved {_time(project.saved_at)}." if project.saved_at else ""
        yield Text(f"Data taken {taken}{basis}.{saved}")
    else:
        yield Text(f"Data taken {taken}, from GitHub.")
    spread = f" of {len(project.repos):,} repositories" * (len(project.repos) > 1)
    yield Text(
        f"{project.issues:,} issue(s){spread} were read; {project.pull_requests_left_out:,} pull "
        f"request(s) and {project.repeats_left_out:,} repeated row(s) are left out."
    )
    for caveat in sorted(project.caveats, key=lambda caveat: not caveat.partial):
        yield Text(f"{'PARTIAL' if caveat.partial else 'Note'}: {caveat.detail}", caveat.partial)
    if done := project.verification:
        yield Text(
            f"Verified {_time(done.at)}: {done.read:,} cited issue(s) were read again, and "
            f"{len(done.corrected):,} corrected."
        )
        if done.links_unread:
            yield Text(f"Note: Their fix PRs were not looked up again: {done.links_unread}.")
        if done.unread:
            yield Text(f"NOT VERIFIED: {len(done.unread):,} could not be read.", is_warning=True)
        rows = [(_name(each, project), each.detail) for each in done.corrected]
        rows += [(_name(each, project), f"not read: {each.detail}") for each in done.unread]
        if rows:
            yield Table(("Issue", "On reading it again"), rows)


def _over_time(project: Project, step: Step) -> Iterator[Block]:
    if not project.periods:
        return
    yield Heading(f"Opened and closed, by {step}", 3)
    labels = [period.since.strftime(_PERIODS[step]) for period in project.periods]
    yield Chart(project.periods, labels)
    yield Table(
        ("From", "Opened", "Closed", "Ratio", "Open at end", "Active per closed"),
        [
            (label, *map(_number, (p.opened, p.closed)), _ratio(p.ratio, p), *_later_columns(p))
            for label, p in zip(labels, project.periods, strict=True)
        ],
    )
    yield Text(
        f"The first and the last row may be part of a {step}. Active is new or updated, and still "
        "open: daily digests quote it. It is too low in past periods, as only an issue's last "
        f"update is known. Over the whole window it is {_active(project)}."
    )


def _later_columns(period: Flow) -> tuple[str, str]:
    return _number(period.open_at_end), _active(period)


def _change(project: Project) -> Iterator[Block]:
    if not (change := project.change):
        return
    yield Heading(f"Since the snapshot of {_time(change.since)}", 3)
    if change.partial:
        yield Text("PARTIAL: That snapshot may have been capped or filtered.", is_warning=True)
    shifts = {
        "Open": change.open,
        "Urgent": change.urgent,
        "Awaiting a decision": change.awaiting_decision,
    }
    rows = [(title, *_shift(shift)) for title, shift in shifts.items()]
    yield Table(("Issues", "Then", "Now", "Change"), rows)
    absent = f", and {change.absent:,} are no longer in the data" * bool(change.absent)
    yield Text(f"{change.newly_open:,} are new or reopened; {change.closed:,} were closed{absent}.")
    yield from _issues(change.newly_urgent, project, "Newly urgent")


def _shift(shift: Shift | None) -> tuple[str, ...]:
    if shift is None:
        return (_UNKNOWN,) * 3
    return f"{shift.before:,}", f"{shift.now:,}", f"{shift.now - shift.before:+,}"


def _closures(project: Project) -> Iterator[Block]:
    yield Heading("Closures", 3)
    if not project.closures or not project.closed:
        yield _nothing(project.closures)
        return
    stated = (f"{n:,} {r.replace('_', ' ')}" for r, n in project.closures.by_reason.items() if n)
    yield Text(f"By GitHub's reason: {', '.join(stated)}.")
    rows = [
        (_KINDS[kind], _of_kind(project.closures, kind), _share(n and n / project.closed))
        for kind, n in project.closures.by_kind.items()
        if n != 0
    ]
    yield Table(("Kind (heuristic)", "Issues", "Share"), rows)


def _urgent(project: Project) -> Iterator[Block]:
    if project.urgent is None:
        yield Heading("Open urgent issues", 3)
        yield _nothing(None)
    for name, backlog in (project.urgent or {}).items():
        yield Heading(f"Open {name} issues", 3)
        yield from _backlog(backlog, project)


def _awaiting(project: Project) -> Iterator[Block]:
    yield Heading("Awaiting a decision", 3)
    yield from _backlog(project.awaiting_decision, project)


def _backlog(backlog: Backlog | None, project: Project) -> Iterator[Block]:
    if not backlog or not backlog.count:
        yield _nothing(backlog)
        return
    fixes = [] if backlog.without_fix is None else [f"{backlog.without_fix:,} without a fix PR."]
    if backlog.fix_unknown:
        fixes.append(f"Could not tell whether {backlog.fix_unknown:,} have a fix PR.")
    ages = f"median age {_days(backlog.median_age_days)}, oldest {_days(backlog.oldest_days)}"
    yield Text(" ".join((f"{backlog.count:,} open; {ages}.", *fixes)))
    yield from _issues(backlog.issues, project)
    if backlog.issues and (rest := backlog.count - len(backlog.issues)):
        yield Text(f"And {rest:,} more, which a larger --top shows.")


def _discussed(project: Project) -> Iterator[Block]:
    yield Heading("Most discussed", 3)
    if not project.most_discussed:
        yield _nothing(project.most_discussed)
        return
    rows = [
        (_link(cited, project), _number(cited.comments), cited.state, Quoted(cited.title))
        for cited in project.most_discussed
    ]
    yield Table(("Issue", "Comments", "State", "Title"), rows)


def _classes(project: Project) -> Iterator[Block]:
    yield Heading("Classes of defect", 3)
    if not project.classes:
        yield _nothing(project.classes)
        return
    rows = [
        (
            *(name, _number(each.opened), _share(each.density)),
            *map(_number, (each.open, each.fixed)),
            *map(_days, (each.median_days_to_fix, each.p90_days_to_fix)),
        )
        for name, each in project.classes.items()
    ]
    yield Table(
        ("Class (heuristic)", "Opened", "Share", "Open", "Fixed", "Median to fix", "90% in"), rows
    )


def _issues(issues: list[Cited], project: Project, what: str = "Issue") -> Iterator[Block]:
    rows = [(_link(c, project), _days(c.age_days), c.fix, Quoted(c.title)) for c in issues]
    if rows:
        yield Table((what, "Age", "Fix PR", "Title"), rows)


def _nothing(figures: object) -> Text:
    return Text("Could not tell from this data." if figures is None else "None in this data.")


def _link(cited: Cited, project: Project) -> Cell:
    return Link(_name(cited, project), cited.url)


def _name(issue: Cited | Correction, project: Project) -> str:
    return f"{issue.repo * (len(project.repos) > 1)}#{issue.number}"


def _of_kind(closures: Closures | None, kind: str) -> str:
    if closures is None:
        return _UNKNOWN
    return "at least " * (kind in closures.at_least) + _number(closures.by_kind[kind])


def _without_fix(backlog: Backlog) -> str:
    is_floor = bool(backlog.without_fix and backlog.fix_unknown)
    return "at least " * is_floor + _number(backlog.without_fix)


def _brief(backlog: Backlog | None) -> str:
    if not backlog or not backlog.count:
        return "0" if backlog else _UNKNOWN
    return f"{backlog.count:,}, median age {_days(backlog.median_age_days)}"


def _active(flow: Flow | None) -> str:
    if flow is None or flow.new_or_active is None:
        return _UNKNOWN
    quotient = "" if flow.active_ratio is None else f" = {flow.active_ratio:.2f}"
    return f"{flow.new_or_active:,} : {flow.closed:,}{quotient}"


def _ratio(value: float | None, flow: Flow) -> str:
    if value is None:
        return _UNKNOWN if flow.closed is None else "none closed"
    return f"{value:.2f}"


def _number(value: int | None) -> str:
    return _UNKNOWN if value is None else f"{value:,}"


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _days(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{0 if value >= 10 else 1}f} d"


def _time(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M} UTC"
