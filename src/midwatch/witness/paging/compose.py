"""The words of a page. They are chosen when it is sent, so a page that waited is never stale."""

from collections.abc import Mapping

from midwatch.core.clock import instant, spoken
from midwatch.witness.board import Board, Incident, News, Notice
from midwatch.witness.paging.page import TEST_TITLE, Item, Page
from midwatch.witness.plan import Plan, Recipient
from midwatch.witness.results import Finding

_BODY_CHARS = 2_200  # with its title, notes and link, within what ntfy and Telegram show whole
_FINDINGS_SHOWN = 3
_EVIDENCE_CHARS = 400
_NAMES_IN_A_TITLE = 3
_HEADS: dict[News, str] = {
    "opened": "Failing",
    "worse": "Failing again",
    "escalated": "Not acknowledged",
    "reminder": "Still failing",
    "resolved": "Recovered",
}
_ENDINGS = {
    "recovered": "is no longer seen",
    "acknowledged": "has been acknowledged",
    "removed": "is no longer watched, since its check was changed or removed",
}


class Composer:
    def __init__(self, board: Board, plan: Plan, recipient: Recipient, now_ms: int) -> None:
        self._board, self._plan, self._recipient, self._now = board, plan, recipient, now_ms

    def page(self, notices: Mapping[str, Notice]) -> Page:
        """The failing come first, and among them the causes."""
        told = [(i, n.news) for key, n in notices.items() if (i := self._board.incident(key))]
        told.sort(key=lambda pair: (pair[0].closed_ms is not None, not pair[0].is_cause))
        items = tuple(self._item(incident) for incident, _ in told)
        firing = [(incident, news) for incident, news in told if incident.closed_ms is None]
        ids = " ".join(incident.id for incident, _ in firing[:20])
        footer = [f"To stop its reminders: midwatch witness ack {ids}"] if firing else []
        return Page(
            recipient=self._recipient.name,
            at_ms=self._now,
            title=self._title(firing or told),
            body="\n\n".join((*_fitted(items), *footer, *self._warnings())),
            tone="failure" if firing else "success",
            items=items,
        )

    def test_page(self, page_id: str) -> Page:
        inbox = self._board.inboxes[self._recipient.name]
        last = f"{spoken((self._now - at) / 1000)} ago" if (at := inbox.acked_ms) else "never"
        text = (
            f"This tests that the Midwatch witness can reach {self._recipient.name}. Please "
            f"acknowledge it, here or with `midwatch witness ack --test {self._recipient.name}`. "
            f"Your last acknowledgement: {last}."
        )
        item = Item(
            key=self._key(page_id),
            check="test",
            code="test-page",
            firing=True,
            summary=TEST_TITLE,
            text=text,
            since_ms=self._now,
        )
        body = "\n\n".join((text, *self._warnings()))
        return Page(
            recipient=self._recipient.name,
            at_ms=self._now,
            title=TEST_TITLE,
            body=body,
            tone="info",
            items=(item,),
        )

    def _key(self, record_id: str) -> str:
        return f"midwatch-{self._board.own.born}-{record_id}"

    def _title(self, told: list[tuple[Incident, News]]) -> str:
        incidents = [incident for incident, _ in told]
        news = min((news for _, news in told), key=list(_HEADS).index)
        head = _HEADS[news]
        if news == "opened" and all(incident.predates for incident in incidents):
            head = "Summary, already failing"
        elif news == "resolved" and all(i.outcome != "recovered" for i in incidents):
            head = "Closed"
        elif news == "resolved" and any(map(self._still_failing, incidents)):
            head = "Partly recovered"
        names = list(dict.fromkeys(incident.check for incident in incidents))
        more = len(names) - _NAMES_IN_A_TITLE
        shown = ", ".join(names[:_NAMES_IN_A_TITLE]) + (f" and {more} more" if more > 0 else "")
        return f"{head}: {shown}" + (f" ({incidents[0].code})" if len(incidents) == 1 else "")

    def _still_failing(self, incident: Incident) -> bool:
        track = self._board.tracks.get(incident.check)
        findings = track.result.findings if track and track.result else []
        return bool(self._remaining(incident)) or any(finding.cause for finding in findings)

    def _remaining(self, over: Incident) -> list[str]:
        return [each.code for each in self._board.incidents.values() if each.check == over.check]

    def _item(self, incident: Incident) -> Item:
        first = incident.findings[0]
        since_ms = min(finding.since_ms or incident.seen_ms for finding in incident.findings)
        since_ms = max(min(since_ms, incident.seen_ms), 0)
        lines = self._over(incident) if incident.closed_ms else self._failing(incident)
        return Item(
            key=self._key(incident.id),
            check=incident.check,
            code=incident.code,
            firing=incident.closed_ms is None,
            summary=f"{incident.check}: {incident.code}: {first.subject}: {first.detail}",
            text="\n".join(lines),
            since_ms=since_ms,
            closed_ms=incident.closed_ms,
        )

    def _failing(self, incident: Incident) -> list[str]:
        lines = [f"[{incident.id}] {incident.check}: {incident.code}"]
        for finding in incident.findings[:_FINDINGS_SHOWN]:
            lines += self._finding(finding, incident)
        if (more := incident.count - _FINDINGS_SHOWN) > 0:
            lines.append(f"And {more:,} more: see `midwatch witness status`.")
        if incident.flapping:
            lines.append("It comes and goes.")
        if incident.is_cause and (others := self._untold(incident)):
            lines.append(f"Meanwhile: {', '.join(others[:10])}.")
        return lines + [
            f"What to do: {action}" for action in [incident.findings[0].action] if action
        ]

    def _finding(self, finding: Finding, incident: Incident) -> list[str]:
        lines = [f"{finding.subject}: {finding.detail}."]
        if finding.since_ms or incident.count == 1:
            lines.append(f"Since {self._when(finding.since_ms or incident.seen_ms)}.")
        if evidence := finding.evidence:
            cut = evidence[:_EVIDENCE_CHARS] + ("..." if len(evidence) > _EVIDENCE_CHARS else "")
            lines.append(f"{'By its own account' if finding.basis == 'claim' else 'Seen'}: {cut}")
        return lines

    def _untold(self, cause: Incident) -> list[str]:
        """What it keeps from paging."""
        checks = self._plan.checks
        names = {
            cause.check,
            *(n for n, check in checks.items() if cause.check in check.depends_on),
        }
        return [
            f"{other.check} {other.code} ({other.findings[0].subject}"
            + (f" and {other.count - 1} more)" if other.count > 1 else ")")
            for other in self._board.incidents.values()
            if other.check in names and not other.level
        ]

    def _over(self, incident: Incident) -> list[str]:
        first, closed_ms = incident.findings[0], incident.clear_since_ms or incident.closed_ms or 0
        lasted = spoken((closed_ms - incident.seen_ms) / 1000)
        how = _ENDINGS[incident.outcome or "recovered"]
        lines = [f"[{incident.id}] {incident.check}: {incident.code} {how}, after {lasted}."]
        if self._recipient.name not in incident.accepted:
            lines.append(f"It began {self._when(incident.seen_ms)}, and you were not told then.")
        if remaining := self._remaining(incident):
            lines.append(f"Still open there: {', '.join(remaining)}.")
        return [*lines, f"It was: {first.subject}: {first.detail}."]

    def _when(self, at_ms: int) -> str:
        at = instant(min(max(at_ms, 0), self._now))
        return (
            f"{at:%Y-%m-%d %H:%M:%S} UTC ({spoken((self._now - at.timestamp() * 1000) / 1000)} ago)"
        )

    def _warnings(self) -> list[str]:
        """A route that is broken cannot say so itself."""
        return [
            f"Note: {recipient.name} cannot be paged by route {n + 1} "
            f"({recipient.routes[n].shown}): {failure.error[:150]}"
            for recipient in self._plan.recipients
            for n, failure in self._board.inboxes[recipient.name].errors.items()
            if (recipient, n) != (self._recipient, self._board.inboxes[recipient.name].route)
        ][:3]


def _fitted(items: tuple[Item, ...]) -> list[str]:
    """In full while there is room, then a line each, then a count."""
    texts: list[str] = []
    room = _BODY_CHARS
    for number, item in enumerate(items):
        state = item.code if item.firing else f"{item.code} is over"
        reserved = min(60 * (len(items) - number - 1), room // 2)
        text = item.text if len(item.text) <= room - reserved else f"{item.check}: {state}"
        text = item.text[:room] if number == 0 else text
        if len(text) > room:
            return [*texts, f"And {len(items) - number:,} more: see `midwatch witness status`."]
        texts.append(text)
        room -= len(text) + 2
    return texts
