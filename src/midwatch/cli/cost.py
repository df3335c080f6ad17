"""`cost`: what model calls cost, and how much of that the cache could have saved."""

import csv
import re
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from midwatch.cli.output import Flag, Json, MaybeConfig, print_json, print_table, say
from midwatch.core.errors import InvalidInput
from midwatch.core.logs import harmless
from midwatch.core.usage import NANO, dollars

if TYPE_CHECKING:
    from midwatch.meter.report import Figures, Report, Row

By = Literal["day", "model", "conversation"]
_MOST_ROWS = 10
_HEADINGS = ("CALLS", "INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "HITS", "COST")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")


def cost(
    home: Path | None = None,
    /,
    *,
    config: MaybeConfig = None,
    since: str | None = None,
    by: By | None = None,
    as_csv: Annotated[Flag, Parameter(name="--csv")] = False,
    json: Json = False,
) -> None:
    """Show what model calls cost, and which changes made the cache be written again.

    Parameters
    ----------
    home
        A Hermes or OpenClaw home, to read its own records; or a gateway's config or state folder.
    config
        The gateway's config file. With neither: gateway.toml, or else the agents on this machine.
    since
        A date such as 2026-12-01 (UTC), or a duration such as 7d. All that is kept, by default.
    by
        Show all the rows of this one table.
    as_csv
        Print one table as CSV: that of --by, or else the days.

    Examples
    --------
    midwatch cost --since 7d
    midwatch cost ~/.hermes --by model --csv
    """
    from midwatch.core import timing
    from midwatch.server import costs

    if as_csv and json:
        raise InvalidInput("choose one of --csv and --json")
    start = timing.DAWN if since is None else timing.bound("--since", since, datetime.now(UTC))
    report = costs.report(home, config, round(start.timestamp() * 1000))
    if json:
        print_json(report)
    elif as_csv:
        _write_csv(by or "day", getattr(report, f"by_{by or 'day'}"))
    else:
        _render(report, by)


def _write_csv(by: By, rows: "list[Row]") -> None:
    from midwatch.meter.report import Figures

    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(encoding="utf-8", newline="")
    writer, fields = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC), Figures.__struct_fields__
    writer.writerow([by, *fields])
    for row in rows:
        name = "'" * bool(_FORMULA.match(row.name)) + harmless(row.name)
        values = (getattr(row, field) for field in fields)
        writer.writerow([name, *("unknown" if value is None else value for value in values)])


def _render(report: "Report", by: By | None) -> None:
    say(f"From {report.source}")
    for line in _summary(report):
        say(line)
    for name in (by,) if by else ("day", "model", "conversation"):
        if rows := getattr(report, f"by_{name}"):
            _table(name, rows, whole=bool(by))
    if report.causes and not by:
        say("\nWhat the cache could have saved, the costliest first:")
        for found in report.causes:
            spent = f"{_usd(found.usd)}, {found.tokens:,} tokens in {found.count:,} call(s)"
            say(f"  {found.cause}: {found.detail} ({spent})\n    {found.advice}")
    if report.cannot_show:
        say("\nThis source cannot show:")
        for gap in report.cannot_show:
            say(f"  {gap}")


def _summary(report: "Report") -> Iterator[str]:
    yield f"{report.calls:,} call(s) cost {_cost(report)}." if report.calls else "No calls yet."
    if report.unknown_usage:
        yield f"  {report.unknown_usage:,} gave no full count of their tokens."
    if report.unknown_price:
        yield f"  {report.unknown_price:,} used a model with no known price."
    for each in report.failures:
        yield f"  {each.count:,} {each.outcome}: {each.error}"
    for refused in report.refused:
        yield f"  {refused.count:,} more were refused ({refused.code}): {refused.subject}"
    if report.cache_hit_rate is not None:
        yield f"{report.cache_hit_rate:.0%} of input came from the cache."
    if report.rewrite_share is not None:
        count = sum(cause.count for cause in report.rewrites or ())
        yield f"{report.rewrite_share:.0%} of cache writes were rewrites, in {count:,} call(s)."
    for budget in report.budgets:
        spent, limit = (
            _usd(n) if budget.unit == "usd" else f"{n:,}" for n in (budget.spent, budget.limit)
        )
        yield f"{spent} of {limit} is spent of {budget.name}."


def _table(name: str, rows: "list[Row]", *, whole: bool) -> None:
    shown = rows if whole else rows[-_MOST_ROWS:] if name == "day" else rows[:_MOST_ROWS]
    say()
    print_table((*_HEADINGS, name.upper()), [(*_cells(row), row.name or "-") for row in shown])
    if left_out := len(rows) - len(shown):
        say(f"... and {left_out:,} more: see --by {name}")


def _cells(row: "Figures") -> Iterator[str]:
    tokens = (row.input_tokens, row.cache_read_tokens, row.cache_write_tokens, row.output_tokens)
    yield from ("unknown" if n is None else f"{n:,}" for n in (row.calls, *tokens))
    yield "-" if row.cache_hit_rate is None else f"{row.cache_hit_rate:.0%}"
    yield _cost(row)


def _cost(figures: "Figures") -> str:
    is_partial = figures.usd is not None and (figures.unknown_usage or figures.unknown_price)
    return "over " * bool(is_partial) + _usd(figures.usd)


def _usd(usd: float | None) -> str:
    return "unknown" if usd is None else dollars(round(usd * NANO))
