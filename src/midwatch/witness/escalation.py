"""Who is to be told of an incident, and when: level by level, until someone acknowledges it."""

import math
from collections.abc import Iterable

from midwatch.witness import network
from midwatch.witness.board import Board, Inbox, Incident, News, Notice
from midwatch.witness.plan import Plan, Recipient

_HOUR_S = 3_600
REMINDERS_S = (_HOUR_S, 4 * _HOUR_S, *[24 * _HOUR_S] * 5)  # each counts from the page before
_UPDATES_S = (60, 300, 900, _HOUR_S, 4 * _HOUR_S)  # the least time between news of one incident
_AFTER_A_CAUSE_MS = 60_000  # for what it broke to mend itself
_TOGETHER_MS = 600_000  # a failure that is older than this, and no `cause`, explains nothing new
_LONGEST_HOLD_MS = 3_600_000
_UNREACHED_MS = 60_000
# A page may not get out meanwhile, and one summary afterwards says all that there is to say.
_NETWORK_MAY_RETURN_MS = 300_000
EVERY_CHECK = "*"


class Escalation:
    def __init__(self, board: Board, plan: Plan, now_ms: int) -> None:
        self.changed = False
        self._board, self._plan, self._now = board, plan, now_ms

    def advance(self, *, surveying: bool) -> None:
        """While `surveying`, what predates the first run waits, so that it makes one summary."""
        for incident in self._board.incidents.values():
            cause = self.explanation(incident) if incident.fresh or not incident.level else None
            if cause and cause.id and not incident.level:
                incident.not_before_ms = self._now + _AFTER_A_CAUSE_MS
            if self._may_speak(incident) and not (surveying and incident.predates):
                self._advance(incident, explained=cause is not None)

    def _may_speak(self, incident: Incident) -> bool:
        if (
            incident.code == network.LOST
            and self._now < incident.opened_ms + _NETWORK_MAY_RETURN_MS
        ):
            return False
        if self._now < incident.not_before_ms or (incident.acked_ms and not incident.fresh):
            return False
        return not quiet_reason(self._board, self._plan, incident.check, self._now)

    def explanation(self, incident: Incident) -> Incident | None:
        """The incident that accounts for this one. Its id is empty if it is not confirmed yet.

        An explanation may be wrong, so none holds for long.
        """
        held_ms = self._now - max(incident.opened_ms, incident.told_ms or 0)
        if incident.is_event or held_ms > _LONGEST_HOLD_MS:
            return None
        check = self._plan.checks.get(incident.check)
        own = [] if incident.is_cause else [incident.check]
        unsure = None
        for name in (*own, *(check.depends_on if check else ())):
            if name != incident.check and quiet_reason(self._board, self._plan, name, self._now):
                continue
            track = self._board.tracks[name]
            if name != incident.check and (track.ran_ms or 0) < incident.seen_ms:
                unsure = _unconfirmed(incident)  # it is being looked at again
            for finding in track.result.findings if track.result else ():
                if finding.cause or (name != incident.check and not finding.event):
                    if (found := self._find(name, finding.code)) is None:
                        unsure = _unconfirmed(incident)
                    elif finding.cause or _began_together(found, incident):
                        return found
        return unsure if held_ms < _AFTER_A_CAUSE_MS else None

    def _find(self, check: str, code: str) -> Incident | None:
        incidents = self._board.incidents.values()
        return next((i for i in incidents if (i.check, i.code) == (check, code)), None)

    def _advance(self, incident: Incident, *, explained: bool) -> None:
        """An explanation holds back news, but never an escalation that has begun."""
        if not (levels := self._plan.levels):
            return
        if not incident.acked_ms and not self._told(incident):
            if not explained:
                self._tell(incident, "opened", levels[0])
        elif incident.fresh and not explained and self._now >= self._update_due_ms(incident):
            quiet = self._now - (incident.told_ms or 0) > 24 * _HOUR_S * 1000
            incident.updates = 1 if quiet else incident.updates + 1
            level = levels[0] if incident.acked_ms else max(incident.level, levels[0])
            escalates_ms = None if incident.acked_ms or level >= levels[-1] else incident.next_ms
            self._tell(incident, "worse", level)
            incident.next_ms = escalates_ms or incident.next_ms
        elif not incident.acked_ms and not incident.clear_since_ms:
            self._insist(incident, [level for level in levels if level > incident.level])

    def _insist(self, incident: Incident, higher: list[int]) -> None:
        due = incident.next_ms is not None and self._now >= incident.next_ms
        if higher and (due or self._unreached(incident)):
            self._tell(incident, "escalated", higher[0])
        elif due:
            incident.reminders += 1
            self._tell(incident, "reminder", incident.level)

    def _update_due_ms(self, incident: Incident) -> int:
        if not incident.updates and (incident.predates or incident.acked_ms):
            return 0
        wait_s = _UPDATES_S[min(incident.updates, len(_UPDATES_S) - 1)]
        return min(incident.told_ms or 0, self._now) + wait_s * 1000

    def _tell(self, incident: Incident, news: News, level: int) -> None:
        if news in ("opened", "worse"):
            incident.fresh, incident.told_ms = False, self._now
            incident.acked_ms, incident.acked_by, incident.reminders = None, None, 0
        incident.level = level
        if level < self._plan.levels[-1]:
            incident.next_ms = self._now + round(self._plan.escalate_after_s * 1000)
        elif incident.reminders < len(REMINDERS_S):
            incident.next_ms = self._now + REMINDERS_S[incident.reminders] * 1000
        else:
            incident.next_ms = None
        lowest = level if news == "escalated" else 0
        self._notify(
            incident, news, (r for r in self._plan.recipients if lowest <= r.level <= level)
        )

    def closed(self, incident: Incident) -> None:
        told = self._told(incident)
        if incident.outcome == "acknowledged":  # which only a service needs to hear
            told = [r for r in told if any(route.keeps_incidents for route in r.routes)]
        quiet = quiet_reason(self._board, self._plan, incident.check, self._now)
        if incident.code == network.LOST and not told and not quiet:
            told = [r for r in self._plan.recipients if r.level == self._plan.levels[0]]
        self._notify(incident, "resolved", told)

    def _notify(self, incident: Incident, news: News, recipients: Iterable[Recipient]) -> None:
        for recipient in recipients:
            first = recipient.name not in incident.accepted and news in ("worse", "reminder")
            notice = Notice("opened" if first else news, self._now)
            self._inbox(recipient).notices[incident.id] = notice
            self.changed = True

    def _inbox(self, recipient: Recipient) -> Inbox:
        return self._board.inboxes[recipient.name]

    def _told(self, incident: Incident) -> list[Recipient]:
        """Those who have been paged about it, or are about to be."""
        return [
            recipient
            for recipient in self._plan.recipients
            if recipient.name in incident.accepted or incident.id in self._inbox(recipient).notices
        ]

    def _unreached(self, incident: Incident) -> bool:
        """Nobody can acknowledge a page that reaches nobody, so there is no use in waiting."""
        since = [self._inbox(recipient).failing_since_ms for recipient in self._told(incident)]
        return not incident.accepted and all(at and self._now - at >= _UNREACHED_MS for at in since)


def _began_together(first: Incident, second: Incident) -> bool:
    return second.seen_ms < min(first.seen_ms + _TOGETHER_MS, first.acked_ms or math.inf)


def _unconfirmed(like: Incident) -> Incident:
    return Incident(id="", check=like.check, code="", findings=[], count=0, seen_ms=0, opened_ms=0)


def quiet_reason(board: Board, plan: Plan, check: str, now_ms: int) -> str | None:
    for name in (check, EVERY_CHECK):
        if (silence := board.silences.get(name)) and now_ms < silence.until_ms:
            return f"silenced: {silence.reason}" if silence.reason else "silenced"
    if any(window.covers(check, now_ms) for window in plan.maintenance):
        return "in a maintenance window"
    return None
