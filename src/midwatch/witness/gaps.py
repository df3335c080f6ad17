"""Time that the witness did not live through: a sleep, a freeze, a clock step or a reboot.

What it watches has probably stood still too, so such time must not make anything look late.
"""

import logging
import time
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import asdict, replace

from midwatch.core.clock import Clock, spoken
from midwatch.core.logs import log
from midwatch.witness.board import Board
from midwatch.witness.results import Doubt, Finding, Result

TICK_S = 1
_SMALLEST_MS = 2_000
_WAKING_MS = 120_000  # an agent can take this long to come back after the machine does
_LONGEST_EXCUSE_MS = 3_600_000  # or a laptop that sleeps every night would excuse a daily job
_MOST_GAPS = 100
_BUSY_SHARE = 0.1


class Gaps:
    def __init__(self, board: Board, clock: Clock) -> None:
        self.count = 0
        self._board = board
        self._clock = clock
        self._wall_ms, self._monotonic = clock.now_ms(), clock.monotonic()
        self._cpu_s = time.process_time()

    def note_boot(self, booted_ms: int) -> None:
        """Other downtime excuses nothing: deadlines outlast a restart of the witness alone."""
        if (alive_ms := self._board.own.alive_ms) and alive_ms < booted_ms <= self._wall_ms:
            self._record(booted_ms, booted_ms - alive_ms)

    def look(self) -> None:
        """Call every TICK_S, and before acting on the time."""
        now_ms, monotonic = self._clock.now_ms(), self._clock.monotonic()
        passed_s, cpu_s = monotonic - self._monotonic, time.process_time()
        busy = cpu_s - self._cpu_s > passed_s * _BUSY_SHARE  # its own hard work excuses nobody
        lived_s = passed_s if busy else min(passed_s, TICK_S)
        length_ms = round(now_ms - self._wall_ms - lived_s * 1000)
        self._wall_ms, self._monotonic, self._cpu_s = now_ms, monotonic, cpu_s
        if abs(length_ms) >= _SMALLEST_MS:
            self._record(now_ms, length_ms)

    def _record(self, end_ms: int, length_ms: int) -> None:
        log(logging.WARNING, "clock.gap", length_ms=length_ms)
        self.count += 1
        board = self._board
        if length_ms < 0:
            _put_back(board.records(), length_ms)
            board.own.gaps = [(end + length_ms, length) for end, length in board.own.gaps]
        else:
            _postpone(board, length_ms)
        board.own.gaps = [*board.own.gaps[-_MOST_GAPS:], (end_ms, length_ms)]


def _postpone(board: Board, by_ms: int) -> None:
    """What waits for a time to pass does not count time that was skipped."""
    for track in board.tracks.values():
        _shift(track, by_ms, "due_ms", "unknown_since_ms")
        for sighting in track.sightings.values():
            _shift(sighting, by_ms, "since_ms")
    for incident in board.incidents.values():
        _shift(incident, by_ms, "next_ms", "not_before_ms", "clear_since_ms")
    for inbox in board.inboxes.values():
        _shift(inbox, by_ms, "failing_since_ms")


def _put_back(records: Iterable[tuple[object, object]], by_ms: int) -> None:
    """Every instant of the witness's own goes back with the clock. They are named `..._ms`."""
    for _, record in records:
        if isinstance(record, Struct) and not isinstance(record, Result):
            for name, value in asdict(record).items():
                if name.endswith("_ms"):
                    _shift(record, by_ms, name)
                elif isinstance(value, dict):
                    _put_back(value.items(), by_ms)


def _shift(record: object, by_ms: int, *fields: str) -> None:
    for name in fields:
        if at_ms := getattr(record, name):
            setattr(record, name, at_ms + by_ms)


def excuse(
    result: Result, gaps: list[tuple[int, int]], now_ms: int, keep: set[str], so_far_s: float
) -> Result:
    """Turn findings that a gap could explain into doubts, unless their code is in `keep`.

    However many gaps follow each other, there is a limit to how long that goes on.
    """
    excused = {
        finding: left_ms
        for finding in result.findings
        if finding.code not in keep
        and so_far_s * 1000 < (_LONGEST_EXCUSE_MS if finding.allowed_s else 2 * _WAKING_MS)
        and (left_ms := _left_ms(finding, gaps, now_ms)) > 0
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
