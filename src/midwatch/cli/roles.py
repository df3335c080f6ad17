"""`roles`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from midwatch.cli.output import (
    EXIT_CODES,
    WITNESS_CONFIG,
    Json,
    WitnessFile,
    one_line,
    print_json,
    say,
)
from midwatch.core.clock import Clock, spoken
from midwatch.core.errors import Unavailable

if TYPE_CHECKING:
    from midwatch.witness.roles.judge import Judged, Roles
    from midwatch.witness.roles.lines import Drawn
    from midwatch.witness.roles.noticing import Notice

_ROLES = ("produce", "record", "alert", "handle")
_COLUMN = 9
_NAMED = 8
_HEADLINES = {
    "no independent check": "NO INDEPENDENT CHECK: the alarm shares more than two lines with "
    "what it watches",
    "unknown": "UNKNOWN: too little is known to say that the alarm is independent",
    "independent": "INDEPENDENT: the alarm shares at most two lines with what it watches",
}


def roles(*, config: WitnessFile = WITNESS_CONFIG, json: Json = False) -> int:
    """Draw who produces, records, alerts and handles, what they share, and who would notice.

    Examples
    --------
    midwatch roles -c witness.toml
    """
    import asyncio

    found = asyncio.run(_judged(config))
    (print_json if json else _render)(found)
    return EXIT_CODES[found.outcome]


async def _judged(path: Path) -> "Roles":
    from midwatch.server.witness.config import load
    from midwatch.witness.board import Board
    from midwatch.witness.keeper import read_board

    config, now_ms = load(path), Clock().now_ms()
    try:
        board = read_board(config.plan.state) or Board()
    except (Unavailable, OSError) as error:
        return await config.roles(
            None, now_ms, f"what the witness remembers cannot be read: {error}"
        )
    return await config.roles(board, now_ms)


def _render(found: "Roles") -> None:
    worst = [check.name for check in found.checks if check.verdict == found.verdict]
    say(f"{_HEADLINES[found.verdict]} ({_some(worst)}).")
    alike: dict[tuple[Drawn, ...], list[Judged]] = {}
    for check in found.checks:
        alike.setdefault(check.lines, []).append(check)
    for checks in alike.values():
        _render_drawing(checks)
    say("\n  o--o shared   . separate   ? unknown: say it under [roles.ROLE] in the config")
    say("\nWho would notice, and how soon")
    for check in found.checks:
        _render_notice(check.name, check.notice)
    for heading, remarks in (("Flags", found.findings), ("Could not tell", found.unknown)):
        if remarks:
            say(f"\n{heading}")
        for remark in remarks:
            say(f"  {remark.code}: {remark.subject}: {one_line(remark.detail)}")
            if action := getattr(remark, "action", ""):
                say(f"    Do: {action}")


def _render_drawing(checks: "list[Judged]") -> None:
    first, states = checks[0], [drawn.state for drawn in checks[0].lines]
    counts = f"{states.count('shared')} shared, {states.count('unknown')} unknown"
    say(f"\n{_some(check.name for check in checks)}: {first.verdict} ({counts})")
    cast = {role: _some(n for c in checks for n in c.roles[role]) for role in first.roles}
    for role, names in cast.items():
        say(f"  {role:<12}{names or ('NOBODY' if role == 'handle' else 'none of its own')}")
    say(f"\n{'':<14}produce  record | alert    handle")
    for drawn in first.lines:
        say(f"  {drawn.line:<15}{_row(drawn, [role for role in cast if cast[role]])}")


def _row(drawn: "Drawn", present: list[str]) -> str:
    tied = [role for role in _ROLES if any(role in tie.roles for tie in drawn.ties)]
    cells = ""
    for number, role in enumerate(_ROLES):
        later = _ROLES[number + 1 :]
        fill = "-" if _is_joined(drawn, later) else " "
        mark = "o" if role in tied else "?" if role in drawn.untold else "."
        cells += (mark if role in present else fill).ljust(_COLUMN if later else 4, fill)
    across, aside = (
        _some(
            tie.what + " (config)" * (tie.source == "config")
            for tie in drawn.ties
            if tie.crosses == crosses
        )
        for crosses in (True, False)
    )
    words = f"{drawn.state}: {across}" if across else drawn.state
    return cells + words + (f"; on one side only: {aside}" if aside else "")


def _is_joined(drawn: "Drawn", later: tuple[str, ...]) -> bool:
    return any(tie.roles[0] not in later and tie.roles[-1] in later for tie in drawn.ties)


def _render_notice(name: str, notice: "Notice") -> None:
    levels = [
        f"{_some(level.recipients)} (level {level.level}) within {spoken(level.within_s)}"
        for level in notice.levels
    ]
    quiet = f"; but now it is {one_line(notice.quiet)}" if notice.quiet else ""
    say(f"  {name}: {', then '.join(levels) or 'NOBODY'}{quiet}")
    parts = {
        "deadline": notice.deadline_s,
        "every": notice.every_s,
        "confirm": notice.confirm_s,
        "timeouts": notice.timeouts_s,
    }
    sums = " + ".join(f"{part} {spoken(seconds)}" for part, seconds in parts.items() if seconds)
    say(f"    Worst case: {spoken(notice.worst_case_s)} ({sums})")
    if notice.measured_s is None:
        say("    Measured:   not yet")
    else:
        slowest = f"the slowest of {notice.measured_incidents:,}"
        say(f"    Measured:   {spoken(notice.measured_s)} from deadline or sighting ({slowest})")


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(map(one_line, names)))
    more = f" and {len(distinct) - _NAMED:,} more" if len(distinct) > _NAMED else ""
    return ", ".join(distinct[:_NAMED]) + more
