"""`radar`: a project's repair debt, from its issues."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from midwatch.cli.output import Flag, Json, print_json, print_table, say, seconds, tell
from midwatch.cli.saving import check_targets, save
from midwatch.core.clock import Clock
from midwatch.core.errors import InvalidInput
from midwatch.core.logs import harmless

if TYPE_CHECKING:
    from midwatch.radar.report import Report


def radar(
    *sources: str,
    since: str | None = None,
    until: str | None = None,
    top: int = 5,
    rules: Path | None = None,
    print_rules: Flag = False,
    baseline: Path | None = None,
    verify: Flag = False,
    wait: str = "15m",
    markdown: Path | None = None,
    html: Path | None = None,
    json: Json = False,
) -> int:
    """Show a project's repair debt: what is opened and closed, what waits, and what breaks.

    GitHub is read with GITHUB_TOKEN or GH_TOKEN, if one is set, at GITHUB_API_URL.

    Parameters
    ----------
    sources
        owner/repo, or a saved dump of the REST API or of `gh issue list --json`.
        Several are shown side by side.
    since
        A date such as 2026-12-01 (UTC), or a time ago such as 90d. The first issue, by default.
    until
        The end, which is left out. When the data was taken, by default.
    top
        How many issues each list cites.
    rules
        Your own rules for priorities, decisions, bots and classes of defect.
    print_rules
        Print the packaged rules, to edit.
    baseline
        An earlier dump to show the change from, in place of the last snapshot.
    verify
        Read the cited issues again from GitHub, and correct the report.
    wait
        The longest rate limit to sit out. Past it the report is partial, and the next run goes on.
    markdown
        Write the report as Markdown.
    html
        Write a page with a chart.

    Examples
    --------
    midwatch radar openclaw/openclaw NousResearch/hermes-agent --since 90d
    midwatch radar issues.json --since 2026-11-01 --until 2026-12-01 --json
    midwatch radar issues.json --verify --html radar.html
    midwatch radar --print-rules
    """
    import asyncio

    from midwatch.radar import cache, survey
    from midwatch.radar.render import markdown as markdowns
    from midwatch.radar.render import page
    from midwatch.radar.rules import PACKAGED
    from midwatch.radar.sources import identify_all

    if print_rules:
        if sources or json:
            raise InvalidInput("--print-rules prints TOML, and takes no source and no --json")
        sys.stdout.buffer.write(PACKAGED.read_bytes())
        return 0
    wait_s = seconds("--wait", wait, "0s")
    named = identify_all(sources)
    check_targets([markdown, html], [*named, rules, baseline])
    request = survey.Request(named, since, until, rules, baseline, top, verify, wait_s)
    with _progress() as show:
        report = asyncio.run(survey.survey(request, Clock(), cache.default_folder(), show))
    (print_json if json else _render)(report)
    is_saved = save(report, (markdown, markdowns.render), (html, page.render))
    return 3 if report.interrupted or not is_saved else 0


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """On standard error: one line that changes on a terminal, and line after line elsewhere."""
    if not sys.stderr.isatty():
        yield tell
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("Reading") as status:
        yield lambda text: status.update(Text(harmless(text)))


def _render(report: "Report") -> None:
    from midwatch.radar.render.blocks import Heading, Table, Text, plain
    from midwatch.radar.render.layout import layout

    last = None
    for block in layout(report, is_brief=len(report.projects) > 1):
        match block:
            case Heading(text, level):
                say("\n" * (level > 1) + plain(text))
                if level < 3:
                    say("=" * min(len(text), 80))
            case Text(text):
                say("\n" * isinstance(last, Table) + plain(text))
            case Table(headings, rows):
                if isinstance(last, Text):
                    say()
                print_table([plain(each) for each in headings], [list(map(plain, r)) for r in rows])
        last = block
