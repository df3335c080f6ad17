"""From findings to incidents: what has lasted opens one, and what has surely gone closes it."""

import logging
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Literal

from midwatch.core.clock import spoken
from midwatch.core.logs import log
from midwatch.witness.board import Board, Incident, Sighting, Track, Trend, kind_of
from midwatch.witness.results import BLIP_S, Finding, Result

UNKNOWN = "check-unknown"
UNKNOWN_PAGES_S = 300
_KEPT_FINDINGS = 20
_KNOWN_EVENTS = 1_000
_LATELY_MS = 3_600_000
_BLIPS = 4  # within that time are a fault, though none of them lasted
_FLAPS = 3  # openings within that time; it must then stay clear for this long to be over:
_STEADY_MS = 1_800_000
_BLINDING = frozenset({"process-dead", "process-frozen", "unreachable"})  # hide other causes too

Outcome = Literal["recovered", "acknowledged", "removed"]


class Judge:
    """Applies one run of one check to the board."""

    def __init__(
        self, board: Board, name: str, now_ms: int, on_close: Callable[[Incident], None]
    ) -> None:
        self.changed = False
        self._board, self._name, self._now, self._on_close = board, name, now_ms, on_close
        self._track = board.tracks[name]
        self._open = {i.kind: i for i in board.incidents.values() if i.check == name}

    def apply(self, result: Result, every_s: float, for_s: float | None) -> float | None:
        """Returns how soon a sighting could be confirmed, if there is one."""
        track = self._track
        groups: dict[str, list[Finding]] = {}
        for finding in (*result.findings, *self._lasting_doubt(result)):
            groups.setdefault(kind_of(finding), []).append(finding)
        for code in (self._open.keys() | track.sightings.keys()) - groups.keys():
            if not _may_hide(result, code, self._open.get(code)):
                self._gone(code)
        waits = []
        for code, findings in groups.items():
            if code in self._open:
                self._update(self._open[code], findings)
            elif (wait_s := self._sight(code, findings, every_s, for_s)) > 0:
                waits.append(wait_s)
        _follow(track, result.value)
        track.result, track.ran_ms = result, self._now
        return min(waits, default=None)

    def _lasting_doubt(self, result: Result) -> Iterator[Finding]:
        """Not being able to tell is a failure too, once it lasts."""
        track = self._track
        doubts = [doubt.detail for doubt in result.doubts if not doubt.passing]
        track.unknown_since_ms = (track.unknown_since_ms or self._now) if doubts else None
        if doubts and (s := (self._now - (track.unknown_since_ms or 0)) / 1000) >= UNKNOWN_PAGES_S:
            yield Finding(
                code=UNKNOWN,
                subject=track.target,
                detail=f"the check has not been able to tell for {spoken(s)}",
                evidence="; ".join(doubts[:3]),
                action="Until that is mended, a failure here would go unnoticed.",
                since_ms=track.unknown_since_ms,
                confirm_s=0,
            )

    def _sight(
        self, code: str, findings: list[Finding], every_s: float, for_s: float | None
    ) -> float:
        track = self._track
        sighting = track.sightings.setdefault(code, Sighting(self._now, track.ran_ms is None))
        needed_s = min(_confirm_s(finding, every_s, for_s) for finding in findings)
        blip_prone = any(finding.confirm_s is None for finding in findings)
        often = blip_prone and len(self._lately(track.blips, code)) >= _BLIPS - 1
        left_s = needed_s - (self._now - sighting.since_ms) / 1000
        if left_s > 0 and (for_s is not None or not often):
            return left_s
        self._begin(code, findings, track.sightings.pop(code), flapping=often and left_s > 0)
        return 0

    def _lately(self, times: dict[str, list[int]], code: str) -> list[int]:
        return [at for at in times.get(code, ()) if 0 <= self._now - at < _LATELY_MS][-_BLIPS:]

    def _begin(
        self, code: str, findings: list[Finding], sighting: Sighting, *, flapping: bool
    ) -> None:
        openings = self._track.openings
        openings[code] = [*self._lately(openings, code), self._now]
        incident = Incident(
            id=self._board.next_id(),
            check=self._name,
            code=findings[0].code,
            findings=findings[:_KEPT_FINDINGS],
            count=len(findings),
            known=[mark for finding in findings for mark in _marks(finding)],
            seen_ms=sighting.since_ms,
            opened_ms=self._now,
            predates=sighting.predates,
            flapping=flapping or len(openings[code]) >= _FLAPS,
        )
        self._board.incidents[incident.id], self.changed = incident, True
        detail = f"{findings[0].subject}: {findings[0].detail}"
        log(logging.ERROR, "incident.opened", **_named(incident), detail=detail)

    def _update(self, incident: Incident, findings: list[Finding]) -> None:
        known = set(incident.known)
        new = [finding for finding in findings if not known.issuperset(_marks(finding))]
        came_back = incident.clear_since_ms is not None and incident.acked_ms is not None
        incident.clear_since_ms = None
        if incident.is_event:
            incident.findings = [*new, *incident.findings][:_KEPT_FINDINGS]
            incident.count += len(new)
            marks = [*(mark for finding in new for mark in _marks(finding)), *incident.known]
            incident.known = marks[:_KNOWN_EVENTS]
        else:
            # News goes first, and stays there until its page is made. One that has gone is
            # forgotten, so that its coming back is news.
            order = {mark: number for number, mark in enumerate(incident.known)}
            ranked = sorted(findings, key=lambda f: min(order.get(m, -1) for m in _marks(f)))
            incident.findings, incident.count = ranked[:_KEPT_FINDINGS], len(findings)
            incident.known = [mark for finding in ranked for mark in _marks(finding)]
        if new or came_back:
            incident.fresh = self.changed = True

    def _gone(self, code: str) -> None:
        track = self._track
        if track.sightings.pop(code, None):
            track.blips[code] = [*self._lately(track.blips, code), self._now]
        if (incident := self._open.get(code)) and not incident.is_event:
            incident.clear_since_ms = incident.clear_since_ms or self._now
            if not incident.flapping or self._now - incident.clear_since_ms >= _STEADY_MS:
                close(self._board, incident, "recovered", self._now)
                self._on_close(incident)
                self.changed = True


def close(board: Board, incident: Incident, outcome: Outcome, now_ms: int) -> None:
    incident.closed_ms, incident.outcome, incident.known = now_ms, outcome, []
    board.closed[incident.id] = board.incidents.pop(incident.id)
    log(logging.INFO, "incident.closed", **_named(incident), outcome=outcome)


def _named(incident: Incident) -> dict[str, object]:
    return {"incident": incident.id, "check": incident.check, "code": incident.code}


def _may_hide(result: Result, code: str, incident: Incident | None) -> bool:
    """A finding that is absent has not gone, if this run could not have seen it."""
    if code == UNKNOWN:
        return bool(result.doubts)
    if any(not doubt.codes or code in doubt.codes for doubt in result.doubts):
        return True
    causes = {finding.code for finding in result.findings if finding.cause}
    return bool(causes & _BLINDING if incident and incident.is_cause else causes)


def _confirm_s(finding: Finding, every_s: float, for_s: float | None) -> float:
    if finding.event or finding.code == UNKNOWN:
        return 0
    if for_s is not None:
        return for_s
    if finding.confirm_s is not None:
        return finding.confirm_s
    return 0 if finding.allowed_s is not None else min(every_s, BLIP_S)


def _marks(finding: Finding) -> list[str]:
    moment = f"{finding.since_ms} {finding.evidence}" if finding.event else ""
    return [
        sha256(f"{finding.subject}\0{each}\0{moment}".encode(errors="replace")).hexdigest()[:12]
        for each in finding.occurrence.split("\n")
    ]


def _follow(track: Track, value: float | None) -> None:
    if value is None or not -1e300 < value < 1e300:  # JSON has no NaN
        return
    trend = track.trend = track.trend or Trend(value, stills=-1)
    trend.rises += value > trend.last
    trend.falls += value < trend.last
    trend.stills += value == trend.last
    trend.last = value
