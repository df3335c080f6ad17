"""Time that the witness did not live through: a sleep, a freeze, a clock step or a reboot.

What it watches has probably stood still too, so such time must not make anything look late.
"""

import logging

from msgspec.structs import replace

from midwatch.core.clock import Clock, spoken
from midwatch.core.logs import log
from midwatch.witness.board import Board
from midwatch.witness.results import Doubt, Finding, Result

TICK_S = 1
_SMALLEST_MS = 2_000
_WAKING_MS = 120_000  # an agent can take this long to come back after the machine does
_LONGEST_EXCUSE_MS = 3_600_000  # or a laptop that sleeps every night would excuse a daily job
_MOST_GAPS = 100


class Gaps:
    def __init__(self, board: Board, clock: Clock) -> None:
        self.count = 0
        self._board = board
        self._clock = clock
        self._wall_ms, self._monotonic = clock.now_ms(), clock.monotonic()

    def note_boot(self, booted_ms: int) -> None:
        """Other downtime excuses nothing: deadlines outlast a restart of the witness alone."""
        if (alive_ms := self._board.own.alive_ms) and alive_ms < booted_ms <= self._wall_ms:
            self._record(booted_ms, booted_ms - alive_ms)

    def look(self) -> None:
        """Call every TICK_S, and before acting on the time."""
        now_ms, monotonic = self._clock.now_ms(), self._clock.monotonic()
        lived_ms = min(monotonic - self._monotonic, TICK_S) * 1000
        length_ms = round(now_ms - self._wall_ms - lived_ms)
        self._wall_ms, self._monotonic = now_ms, monotonic
        if abs(length_ms) >= _SMALLEST_MS:
            self._record(now_ms, length_ms)

    def _record(self, end_ms: int, length_ms: int) -> None:
        log(logging.WARNING, "clock.gap", length_ms=length_ms)
        self.count += 1
        board = self._board
        past = [(end + min(length_ms, 0), length) for end, length in board.own.gaps[-_MOST_GAPS:]]
        board.own.gaps = [*past, (end_ms, length_ms)]
        for track in board.tracks.values():
            _shift(track, length_ms, "due_ms", "unknown_since_ms")
            for sighting in track.sightings.values():
                _shift(sighting, length_ms, "since_ms")
        for incident in board.incidents.values():
            _shift(incident, length_ms, "next_ms", "not_before_ms", "clear_since_ms")
        for inbox in board.inboxes.values():
            _shift(inbox, length_ms, "failing_since_ms")
            _shift(inbox, min(length_ms, 0), "due_ms", "spent_ms")


def _shift(record: object, by_ms: int, *fields: str) -> None:
    for name in fields:
        if at_ms := getattr(record, name):
            setattr(record, name, at_ms + by_ms)


def excuse(result: Result, gaps: list[tuple[int, int]], now_ms: int, keep: set[str]) -> Result:
    """Turn findings that a gap could explain into doubts, unless their code is in `keep`."""
    excused = {
        finding: left_ms
        for finding in result.findings
        if finding.code not in keep and (left_ms := _left_ms(finding, gaps, now_ms)) > 0
    }
    if not excused:
        return result
    left_s = min(excused.values()) / 1000
    detail = "the witness slept or its clock jumped, so it is too soon to say; it will know in "
    doubt = Doubt(detail + spoken(left_s), tuple({f.code for f in excused}), passing=True)
    return replace(
        result,
        findings=[finding for finding in result.findings if finding not in excused],
        doubts=[*result.doubts, doubt],
        again_s=min(left_s, result.again_s or left_s),
    )


def _left_ms(finding: Finding, gaps: list[tuple[int, int]], now_ms: int) -> float:
    if finding.event or not gaps:
        return 0
    if finding.allowed_s is None or finding.since_ms is None:
        return max(end + min(abs(length), _WAKING_MS) for end, length in gaps) - now_ms
    since_ms = finding.since_ms
    missed_ms = sum(
        min(length, end - since_ms) for end, length in gaps if end > since_ms and length > 0
    )
    deadline_ms = since_ms + finding.allowed_s * 1000 + missed_ms
    return min(deadline_ms, gaps[-1][0] + _LONGEST_EXCUSE_MS) - now_ms if missed_ms else 0
