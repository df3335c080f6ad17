"""How the witness's reports read in a terminal."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from midwatch.cli.output import local_time, one_line, say
from midwatch.core.clock import spoken

if TYPE_CHECKING:
    from midwatch.witness.report import Found, Report
    from midwatch.witness.status import Status

_SHOWN_PER_CHECK = 20
_BASES = {"claim": "on its own records", "evidence": "on outside evidence"}


def render(report: "Report") -> None:
    count = len(report.findings)
    headlines = {
        "ok": "OK: nothing is wrong that these checks can see.",
        "failing": f"FAILING: {count:,} finding{'s' * (count != 1)}.",
        "unknown": "UNKNOWN: could not tell.",
    }
    say(headlines[report.verdict])
    for check in sorted(report.checks, key=lambda check: check.verdict == "ok"):
        rests = f", {_BASES[check.basis]}" if check.verdict == "ok" else ""
        quiet = f" ({check.quiet})" if check.quiet else ""
        target = f" ({check.target})" if check.target != check.name else ""
        say(f"\n{check.name}{target}: {check.verdict}{rests}{quiet}")
        if check.summary:
            say(f"  {one_line(check.summary)}")
        _render_remarks(report, check.name)
        for part, coverage in check.coverage.items():
            say(f"  Coverage of {one_line(part)}: {one_line(coverage)}")
    known = {check.name for check in report.checks}
    named = [finding.check for finding in report.findings]
    named += [remark.check for remark in report.unknown + report.advice]
    for name in dict.fromkeys(name for name in named if name not in known):
        say(f"\n{name}")
        _render_remarks(report, name)


def _render_remarks(report: "Report", name: str) -> None:
    findings = [finding for finding in report.findings if finding.check == name]
    for finding in findings[:_SHOWN_PER_CHECK]:
        _render_finding(finding)
    if len(findings) > _SHOWN_PER_CHECK:
        say(f"  And {len(findings) - _SHOWN_PER_CHECK:,} more, which --json shows.")
    for label, remarks in (("Could not tell", report.unknown), ("Advice", report.advice)):
        for remark in remarks:
            if remark.check == name:
                say(f"  {label}: {one_line(remark.detail)}")


def _render_finding(finding: "Found") -> None:
    say(f"  {finding.code}: {one_line(finding.subject)}")
    say(f"    What:  {one_line(finding.detail.removesuffix(f' ({finding.evidence})'))}")
    if finding.since:
        say(f"    Since: {_when(finding.since)}")
    if finding.evidence:
        say(f"    Seen:  {one_line(finding.evidence)} [{finding.basis}]")
    if finding.action:
        say(f"    Do:    {one_line(finding.action)}")


def render_status(status: "Status") -> None:
    render(status)
    say("\nIncidents:" if status.incidents else "\nNo incidents.")
    for incident in status.incidents:
        state = f"acknowledged by {by}" if (by := incident.acknowledged_by) else incident.state
        state = f"{incident.state} {_when(incident.closed_at)}" if incident.closed_at else state
        paged = f"a page was accepted for {', '.join(incident.accepted)}"
        notes = [state, paged if incident.accepted else "nobody has been paged", incident.held_back]
        say(f"  [{incident.id}] {incident.check} {incident.code}: {'; '.join(filter(None, notes))}")
    for recipient in status.recipients:
        last = _when(recipient.acknowledged_at)
        say(
            f"Recipient {recipient.name} (level {recipient.level}) last acknowledged a page: {last}"
        )
        for route in recipient.routes:
            say(f"  {route.route}" + (f": FAILING: {one_line(route.error)}" if route.error else ""))
    if status.heartbeat_at or status.heartbeat_error:
        error = f"; now {status.heartbeat_error}" if status.heartbeat_error else ""
        say(f"Last heartbeat: {_when(status.heartbeat_at)}{error}")
    say(f"The witness is pid {status.pid}." if status.pid else "The witness is not answering.")


def _when(at: datetime | None) -> str:
    if at is None:
        return "never"
    ago = spoken((datetime.now(UTC) - at).total_seconds())
    return f"{local_time(at)} {at.astimezone():%Z} ({ago} ago)"
