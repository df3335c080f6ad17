"""How things stand. It is worked out from timestamps when read, so nothing stays green by dying."""

from datetime import datetime

from msgspec import Struct, field
from msgspec.structs import replace

from midwatch.core.clock import spoken
from midwatch.witness import report
from midwatch.witness.board import Board, Failure, Incident, Track
from midwatch.witness.checks.base import Check
from midwatch.witness.escalation import Escalation, quiet_reason
from midwatch.witness.plan import OWN, Plan, Recipient
from midwatch.witness.report import Found, Remark, Report, at
from midwatch.witness.results import Doubt, Finding, Result

_SLACK_S = 10
_NOBODY_MS = 300_000
_CLOSED_SHOWN = 20
_RECALLED_MS = 7 * 86_400_000


class IncidentStatus(Struct, frozen=True, kw_only=True):
    id: str
    check: str
    code: str
    state: str  # open, acknowledged, recovered or removed
    count: int
    findings: list[Found]
    opened_at: datetime | None
    closed_at: datetime | None
    acknowledged_by: str | None
    accepted: dict[str, datetime | None]  # by recipient: when a route took its first page
    noticed_after_s: float | None  # from when it was due to be noticed, to that first page
    held_back: str | None  # why it pages nobody now


class RouteStatus(Struct, frozen=True):
    route: str
    error: str | None


class RecipientStatus(Struct, frozen=True, kw_only=True):
    name: str
    level: int
    routes: list[RouteStatus]
    waiting: int  # incidents of which it has yet to be told
    accepted_at: datetime | None
    acknowledged_at: datetime | None


class Status(Report, kw_only=True):
    pid: int | None = None  # None if the witness is not running
    incidents: list[IncidentStatus] = field(default_factory=list)
    recipients: list[RecipientStatus] = field(default_factory=list)
    heartbeat_at: datetime | None = None
    heartbeat_error: str | None = None


def status(board: Board, plan: Plan, now_ms: int, pid: int | None) -> Status:
    own = board.own
    found = Status(pid=pid, heartbeat_at=at(own.heartbeat_ms), heartbeat_error=own.heartbeat_error)
    for name, check in plan.checks.items():
        track = board.tracks.get(name) or Track("")
        result = with_events(_current(check, track, now_ms, pid is not None), board, name, now_ms)
        quiet = quiet_reason(board, plan, name, now_ms)
        found.add(
            replace(report.checked(check, result), ran_at=at(track.ran_ms), quiet=quiet), result
        )
    mine = board.tracks[OWN].result if OWN in board.tracks else None
    for name in {OWN, *(each.check for each in board.incidents.values())} - plan.checks.keys():
        result = mine if mine and name == OWN else Result()  # a check that is gone leaves events
        found.findings += report.found(name, with_events(result, board, name, now_ms).findings)
    found.unknown += [Remark(OWN, reason) for reason in nobody_is_told(board, plan, now_ms)]
    found.advice += [Remark(OWN, advice) for advice in _advice(board, plan)]
    incidents = [*board.incidents.values(), *list(board.closed.values())[-_CLOSED_SHOWN:]]
    found.incidents = [_incident(incident, board, plan, now_ms) for incident in incidents]
    found.recipients = [_recipient(recipient, board) for recipient in plan.recipients]
    found.conclude()
    return found


def is_late(check: Check, track: Track, now_ms: int) -> bool:
    return now_ms > track.due_ms + (check.timeout_s + _SLACK_S) * 1000


def _current(check: Check, track: Track, now_ms: int, running: bool) -> Result:
    if track.result is None or track.ran_ms is None:
        return Result(doubts=[Doubt("it has not run yet")])
    if running and not is_late(check, track, now_ms):
        return track.result
    ago = spoken((now_ms - track.ran_ms) / 1000)
    why = "it is overdue" if running else "the witness is not running"
    return Result(findings=track.result.findings, doubts=[Doubt(f"{why}; it last ran {ago} ago")])


def with_events(result: Result, board: Board, name: str, now_ms: int) -> Result:
    """An event is reported by one run only, and stands until it is acknowledged."""
    events: list[Finding] = [
        finding
        for incident in board.incidents.values()
        if incident.check == name and incident.is_event
        for finding in incident.findings
    ]
    past = [
        f"{incident.code} was acknowledged by {incident.acked_by}, and may not be mended: "
        f"{incident.findings[0].evidence}"
        for incident in board.closed.values()
        if (incident.check, incident.outcome) == (name, "acknowledged")
        and now_ms - (incident.closed_ms or 0) < _RECALLED_MS
    ]
    findings = list(dict.fromkeys([*result.findings, *events]))
    return replace(result, findings=findings, advice=[*result.advice, *past[-5:]])


def nobody_is_told(board: Board, plan: Plan, now_ms: int) -> list[str]:
    errors = [
        inbox.errors.get(number) or Failure(now_ms, "")
        for recipient in plan.recipients
        if (inbox := board.inboxes.get(recipient.name))
        for number in range(len(recipient.routes))
    ]
    if errors and all(now_ms - failure.since_ms >= _NOBODY_MS for failure in errors):
        return [f"no route takes a page: {errors[0].error}"]
    return []


def _advice(board: Board, plan: Plan) -> list[str]:
    advice = [] if plan.recipients else ["this is a trial: nobody is paged. Add [[recipients]]"]
    if not plan.heartbeat:
        advice.append("it sends no heartbeat, so unless another witness watches it, nobody does")
    return advice


def _incident(incident: Incident, board: Board, plan: Plan, now_ms: int) -> IncidentStatus:
    held_back = None
    if incident.closed_ms is None:
        cause = Escalation(board, plan, now_ms).explanation(incident)
        held_back = f"explained by incident {cause.id}" if cause and cause.id else None
        held_back = held_back or quiet_reason(board, plan, incident.check, now_ms)
    return IncidentStatus(
        id=incident.id,
        check=incident.check,
        code=incident.code,
        state=incident.outcome or ("acknowledged" if incident.acked_ms else "open"),
        count=incident.count,
        findings=report.found(incident.check, incident.findings),
        opened_at=at(incident.opened_ms),
        closed_at=at(incident.closed_ms),
        acknowledged_by=incident.acked_by,
        accepted={name: at(ms) for name, ms in incident.accepted.items()},
        noticed_after_s=noticed_after_s(incident),
        held_back=held_back,
    )


def noticed_after_s(incident: Incident) -> float | None:
    """From its deadline, or else its first sighting, until a route accepted a page about it."""
    if not incident.accepted or incident.predates:
        return None
    deadlines = [
        finding.since_ms + finding.allowed_s * 1000
        for finding in incident.findings
        if finding.since_ms is not None and finding.allowed_s is not None
    ]
    return (min(incident.accepted.values()) - min([incident.seen_ms, *deadlines])) / 1000


def _recipient(recipient: Recipient, board: Board) -> RecipientStatus:
    inbox = board.inboxes.get(recipient.name)
    errors = inbox.errors if inbox else {}
    return RecipientStatus(
        name=recipient.name,
        level=recipient.level,
        routes=[
            RouteStatus(route.shown, errors[number].error if number in errors else None)
            for number, route in enumerate(recipient.routes)
        ],
        waiting=len(inbox.notices) if inbox else 0,
        accepted_at=at(inbox.accepted_ms) if inbox else None,
        acknowledged_at=at(inbox.acked_ms) if inbox else None,
    )
