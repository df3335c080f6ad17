"""The witness's metrics. What cannot be told is absent, and never zero."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime

from midwatch.server.exposition import gauge, gauges, render
from midwatch.witness.status import Status


def exposition(status: Status, *, fit: bool) -> bytes:
    checks, recipients = status.checks, status.recipients
    told = {check.name: check.verdict == "ok" for check in checks if check.verdict != "unknown"}
    unknown = {check.name: check.verdict == "unknown" for check in checks}
    states = Counter({"open": 0, "acknowledged": 0})
    states.update(incident.state for incident in status.incidents if incident.closed_at is None)
    noticed = {
        incident.check: incident.noticed_after_s
        for incident in sorted(status.incidents, key=lambda incident: int(incident.id))
        if incident.noticed_after_s is not None
    }
    failing = {r.name: sum(route.error is not None for route in r.routes) for r in recipients}
    beat = status.heartbeat_at.timestamp() if status.heartbeat_at else None
    ran = _times((check.name, check.ran_at) for check in checks)
    waiting = {recipient.name: recipient.waiting for recipient in recipients}
    labelled: tuple[tuple[str, str, str, Mapping[str, float]], ...] = (
        ("check_ok", "1 if it passes, 0 if it fails", "check", told),
        ("check_unknown", "1 if it cannot tell", "check", unknown),
        ("check_ran_timestamp_seconds", "Its last run", "check", ran),
        ("noticed_after_seconds", "Until its latest incident's first page", "check", noticed),
        ("incidents", "Incidents that are not over", "state", states),
        ("pages_waiting", "Incidents yet to be told", "recipient", waiting),
        ("routes_failing", "Routes whose latest try failed", "recipient", failing),
        (
            "acknowledged_timestamp_seconds",
            "The latest acknowledgement of a page",
            "recipient",
            _times((r.name, r.acknowledged_at) for r in recipients),
        ),
    )
    return render(
        [
            gauge("witness_ready", "1 while checks really run, and pages get out", fit),
            gauge("witness_heartbeat_timestamp_seconds", "The latest heartbeat", beat),
            *(gauges(f"witness_{each[0]}", *each[1:]) for each in labelled),
        ]
    )


def _times(instants: Iterable[tuple[str, datetime | None]]) -> dict[str, float]:
    return {name: at.timestamp() for name, at in instants if at}
