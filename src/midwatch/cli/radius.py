"""`drill radius`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from midwatch.cli.output import Flag, Json, print_json, print_table, say, seconds, tell
from midwatch.core.errors import InvalidInput

if TYPE_CHECKING:
    from midwatch.drill.radius.live import Live
    from midwatch.drill.radius.results import Report

_RECORD = Path("radius.jsonl")


def radius(
    file: Path | None = None,
    /,
    *,
    limit: str = "5m",
    ack_limit: str | None = None,
    record: Path = _RECORD,
    yes: Flag = False,
    json: Json = False,
) -> int:
    """Stop each role in turn, and measure how long it takes until a person is paged.

    Parameters
    ----------
    file
        The stop and start commands of a live stack. Without it, a throwaway stack is used.
    limit
        The longest that a page may take, from the stop.
    ack_limit
        The longest that its acknowledgement may take, from the stop.
    record
        A JSON Lines file, to which the figures are added.
    yes
        Stop the live stack's roles without asking.

    Examples
    --------
    midwatch drill radius
    midwatch drill radius radius.toml --yes --limit 2m
    """
    import asyncio

    from midwatch.drill.radius import live, results, run

    limits = results.Limits(
        page_s=seconds("--limit", limit),
        ack_s=None if ack_limit is None else seconds("--ack-limit", ack_limit),
    )
    stack = live.Live(file) if file else None
    if stack and not yes:
        _confirm(stack)
    with results.open_record(record) as records:
        report = asyncio.run(run.run(stack, limits, tell))
        results.append(records, report)
    (print_json if json else _render)(report)
    return report.exit_code


def _confirm(stack: "Live") -> None:
    for role in stack.stopped():
        tell(f"An earlier drill LEFT THE {role.upper()} STOPPED. {stack.remedy(role)}")
    if not sys.stdin.isatty():
        raise InvalidInput(
            "this would stop parts of a live stack, and page real people. Nothing was touched. "
            "Run it in a terminal, or give --yes"
        )
    tell("This stops parts of a live stack, one after another, and pages real people:")
    for role in stack.roles:
        tell(f"  {role}: {stack.written(role, 'stop')}")
    tell('Type "stop" to go ahead.')
    if sys.stdin.readline().strip() != "stop":
        raise InvalidInput("it was not confirmed. Nothing was touched")


def _render(report: "Report") -> None:
    rows = [
        [each.role, each.verdict, _figure(each.page_s), _figure(each.ack_s), each.page or ""]
        for each in report.roles
    ]
    print_table(["STOPPED", "VERDICT", "PAGED AFTER", "ACKNOWLEDGED AFTER", "PAGE"], rows)
    say()
    for each in report.roles:
        if each.reason:
            say(f"{each.role}: {each.reason}")
    if report.ack_simulated:
        say("The acknowledgements were simulated: a program used each page's link at once.")
    for line in (*report.doubts, *report.not_restored):
        say(line)
    say(f"{report.verdict.capitalize()}, on a {report.stack} stack, in {report.seconds:.0f} s.")


def _figure(took_s: float | None) -> str:
    return "-" if took_s is None else f"{took_s:.1f} s"
