"""Who would notice that a check fails, and how soon."""

from msgspec import Struct

from midwatch.witness.board import Board
from midwatch.witness.checks.base import Check
from midwatch.witness.escalation import quiet_reason
from midwatch.witness.plan import Plan
from midwatch.witness.results import BLIP_S
from midwatch.witness.status import noticed_after_s


class Level(Struct, frozen=True):
    level: int
    recipients: list[str]
    within_s: float  # from the failure, if nobody below has acknowledged


class Notice(Struct, frozen=True, kw_only=True):
    worst_case_s: float  # the sum of the next four
    deadline_s: float
    every_s: float
    confirm_s: float
    timeouts_s: float  # of the run that sees it, and of the one that confirms it
    levels: list[Level]
    measured_s: float | None  # the slowest, from a deadline or first sighting to an accepted page
    measured_incidents: int
    quiet: str | None  # why it pages nobody now


def measurements(board: Board) -> dict[str, list[float]]:
    """By check."""
    found: dict[str, list[float]] = {}
    for incident in (*board.closed.values(), *board.incidents.values()):
        if (seconds := noticed_after_s(incident)) is not None:
            found.setdefault(incident.check, []).append(seconds)
    return found


def notice(check: Check, plan: Plan, board: Board, measured: list[float], now_ms: int) -> Notice:
    # An agent's footprint may give only its pulse's deadline, and a message's is longer.
    deadline_s = max(check.footprint().deadline_s, getattr(check, "answer_within_s", 0))
    confirm_s = min(check.every_s, BLIP_S) if check.for_s is None else check.for_s
    timeouts_s = check.timeout_s * (2 if confirm_s else 1)
    worst_s = deadline_s + check.every_s + confirm_s + timeouts_s
    return Notice(
        worst_case_s=worst_s,
        deadline_s=deadline_s,
        every_s=check.every_s,
        confirm_s=confirm_s,
        timeouts_s=timeouts_s,
        levels=[
            Level(
                level,
                [recipient.name for recipient in plan.recipients if recipient.level == level],
                worst_s + below * plan.escalate_after_s,
            )
            for below, level in enumerate(plan.levels)
        ],
        measured_s=max(measured, default=None),
        measured_incidents=len(measured),
        quiet=quiet_reason(board, plan, check.name, now_ms),
    )
