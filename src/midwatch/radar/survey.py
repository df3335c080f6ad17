"""One run: read each source, count it, verify what is cited, and put the projects together."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from midwatch.core.clock import Clock, instant
from midwatch.core.errors import InvalidInput, Unavailable
from midwatch.core.limits import storable
from midwatch.core.paths import is_file
from midwatch.core.timing import DAWN
from midwatch.radar import cache as caches
from midwatch.radar import change, dumps, rules, snapshots, window
from midwatch.radar.counting import Question, count
from midwatch.radar.flow import ratio
from midwatch.radar.github import links
from midwatch.radar.github.api import Api
from midwatch.radar.github.fetching import fetch
from midwatch.radar.github.verifying import Verifier
from midwatch.radar.issues import Caveat, Data, Issue, Key
from midwatch.radar.report import Project, Report

MOST_CITED = 10_000  # of one list


@dataclass(frozen=True)
class Request:
    sources: Sequence[Path | str]
    since: str | None = None
    until: str | None = None
    rules: Path | None = None
    baseline: Path | None = None
    top: int = 5
    verify: bool = False
    most_wait_s: float = 900

    def __post_init__(self) -> None:
        if not 1 <= self.top <= MOST_CITED:
            raise InvalidInput(f"--top must be from 1 to {MOST_CITED:,}")
        if self.baseline and len(self.sources) > 1:
            raise InvalidInput("--baseline is an earlier dump of one project; name one source")


@dataclass
class _Source:
    data: Data
    cache: caches.Cache | None  # a pipe has none


async def survey(
    request: Request, clock: Clock, cache_folder: Path | None, tell: Callable[[str], None]
) -> Report:
    now = instant(clock.now_ms())
    since, until = window.asked(request.since, request.until, now)
    chosen = rules.load(request.rules)
    baseline = dumps.read(request.baseline) if request.baseline else None
    async with AsyncExitStack() as stack:
        api = None
        if request.verify or any(isinstance(source, str) for source in request.sources):
            api = Api(clock, request.most_wait_s, tell)
            stack.push_async_callback(api.close)
        read: dict[Path | str, _Source] = {}
        # Files first: a mistake in one should not come out after an hour's fetching.
        for source in sorted(request.sources, key=lambda source: isinstance(source, str)):
            if isinstance(source, Path):
                data, kept = dumps.read(source), None
                if is_file(source):
                    key = f"{source.resolve()} {data.name}"
                    kept = stack.enter_context(caches.opened(cache_folder, key))
            else:
                assert api
                kept = stack.enter_context(caches.opened(cache_folder, f"{api.root} {source}"))
                # The last day, and what was closed since the snapshot, show whatever the window.
                compared = baseline.taken_at if baseline else snapshots.earliest(kept)
                start = min(since or DAWN, now - timedelta(days=1), compared or now)
                data = await fetch(api, source, start, kept)
            read[source] = _Source(data, kept)
        _tell_apart(read)
        extent = window.extent([each.data for each in read.values()], now)
        question = _question(since, until, extent, chosen, request.top)
        projects = [
            await _project(read[source], question, baseline, api, verify=request.verify)
            for source in request.sources
        ]
    is_interrupted = any(each.data.is_interrupted for each in read.values())
    return _report(projects, question, request.rules, is_interrupted)


def _tell_apart(read: Mapping[Path | str, _Source]) -> None:
    names = [each.data.name for each in read.values()]
    for source, each in read.items():
        if isinstance(source, Path) and names.count(each.data.name) > 1:
            each.data.name = storable(str(source))


def _question(
    since: datetime | None,
    until: datetime | None,
    extent: window.Window,
    chosen: rules.Rules,
    top: int,
) -> Question:
    start = since or min(extent.since, until or extent.since)
    whole = window.Window(start, until or max(extent.until, start))
    span = window.Window(max(whole.since, extent.since), min(whole.until, extent.until))
    return Question(whole, span, window.step_for(span), chosen, top)


async def _project(
    source: _Source, question: Question, baseline: Data | None, api: Api | None, *, verify: bool
) -> Project:
    data, before = source.data, None
    if source.cache:
        data.caveats += source.cache.caveats
        try:
            before = snapshots.exchange(source.cache, data)
        except Unavailable as error:
            data.caveats.append(Caveat("no-cache", f"No snapshot was read or kept. {error}."))
    if baseline:
        before = change.from_baseline(baseline, data)
    if api and api.has_token and source.cache and not data.is_dump and not data.is_interrupted:
        await _add_links(api, data, question, source.cache)
    if api and verify:
        return await _verified(api, data, question, before)
    return count(data, question, before)


async def _add_links(api: Api, data: Data, question: Question, cache: caches.Cache) -> None:
    """Linking a pull request is no update, so only the links of closed issues are cached."""
    ranked = (*question.rules.priorities.values(), question.rules.decision)
    wanted = [i for i in data.issues if i.is_open and any(rule.fits(i) for rule in ranked)]
    wanted += [i for i in data.issues if i.has_fix is None and question.window.holds(i.closed_at)]
    found: dict[Key, Issue | None] = {}
    try:
        async for batch in links.linked(api, wanted):
            cache.write(issue for issue in batch if not issue.is_open)
            found |= {issue.key: issue for issue in batch}
    except Unavailable as error:
        data.caveats.append(Caveat("links-unread", f"Not all links were read: {error}."))
        data.is_interrupted = not isinstance(error, links.NoGraphql)
    data.correct(found)


async def _verified(
    api: Api, data: Data, question: Question, before: change.Snapshot | None
) -> Project:
    """An issue that drops off a list makes room for another, which must then be read too."""
    verifier, asked = Verifier(api), set[Key]()
    while True:
        project = count(data, question, before)
        if not (due := {cited.key for cited in project.cited()} - asked):
            break
        asked |= due
        data.correct(await verifier.reread([row for row in data.rows if row.key in due]))
    project.verification = verifier.result
    data.is_interrupted |= bool(verifier.result.unread)
    return project


def _report(
    projects: list[Project], question: Question, own_rules: Path | None, is_interrupted: bool
) -> Report:
    opened = sum(project.opened for project in projects)
    known = [project.closed for project in projects if project.closed is not None]
    closed = sum(known) if len(known) == len(projects) else None
    whose = storable(own_rules.name) if own_rules else "the packaged rules"
    return Report(
        opened=opened,
        closed=closed,
        ratio=ratio(opened, closed),
        since=question.window.since,
        until=question.window.until,
        taken_at=min((each.taken_at for each in projects if each.taken_at), default=None),
        partial=any(project.partial for project in projects),
        interrupted=is_interrupted,
        heuristics=(
            "Priorities, decisions, kinds of closure and classes of defect are heuristics: "
            f"guesses from labels, titles and logins, by {whose}."
        ),
        step=question.step,
        projects=projects,
    )
