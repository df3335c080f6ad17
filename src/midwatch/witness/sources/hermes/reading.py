"""Following the transcript: the past once, newest first, and after that only what is new."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import apsw
from msgspec import Struct

from midwatch.homes import sqlite
from midwatch.homes.hermes import transcript
from midwatch.homes.hermes.layout import Layout
from midwatch.homes.hermes.transcript import Tail, Turn

_ROWS_AT_ONCE = 20_000
_SESSIONS_AT_ONCE = 1_000
_TURNS_AT_ONCE = 50
_CATCH_UP_ROWS = 100_000  # past this, starting afresh costs less


class Reading(Struct, omit_defaults=True):
    read_to: int | None = None  # the id of the last message that was new
    indexed: bool = False
    past: int = 0  # the rowids up to this are unread: of sessions if indexed, else of messages
    slowed: int = 0  # how often a batch took too long, and was halved
    settled: set[str] = set()  # while the past is read by rows: sessions whose end is known
    found: dict[str, int] = {}  # waiting sessions whose turn is unread, and their last row
    turns: dict[str, Turn] = {}

    @property
    def complete(self) -> bool:
        return not self.past and not self.found


def advance(
    path: Path,
    layout: Layout,
    reading: Reading,
    *,
    last_id: int,
    last_session: int,
    in_time: Callable[[], bool],
) -> Reading:
    """Each batch is a transaction of its own, so that Hermes's checkpoints are never held up."""
    before = reading.read_to
    if before is None or last_id - before > _CATCH_UP_ROWS:
        past = last_session if layout.indexed else last_id
        reading, before = Reading(last_id, layout.indexed, past), last_id
    for after in range(before, last_id, _ROWS_AT_ONCE):
        new = partial(transcript.tails_of_rows, layout=layout, after=after)
        upto = min(after + _ROWS_AT_ONCE, last_id)
        _note(reading, sqlite.read(path, partial(new, upto=upto)))
    if reading.turns:
        _refresh(path, layout, reading, before)
    reading.read_to = max(before, last_id)
    while not reading.complete:
        try:
            if not reading.found:
                _read_past(path, layout, reading)
            if reading.found:
                _read_turns(path, layout, reading)
        except sqlite.TooSlow:
            reading.slowed += 1
        if not in_time():
            break
    if reading.complete:
        reading.slowed = 0
    return reading


def _note(reading: Reading, tails: list[Tail]) -> None:
    for session, last_id, waiting in tails:
        reading.turns.pop(session, None)
        reading.found.pop(session, None)
        if waiting:
            reading.found[session] = last_id
    if reading.past and not reading.indexed:
        reading.settled.update(tail.session for tail in tails)


def _read_past(path: Path, layout: Layout, reading: Reading) -> None:
    size = max((_SESSIONS_AT_ONCE if reading.indexed else _ROWS_AT_ONCE) >> reading.slowed, 1)
    after = max(reading.past - size, 0)
    query = transcript.waiting_sessions if reading.indexed else transcript.tails_of_rows
    tails = sqlite.read(path, lambda db: query(db, layout, after, reading.past))
    _note(reading, [tail for tail in tails if tail.session not in reading.settled])
    reading.past = after
    if not after:
        reading.settled = set()


def _read_turns(path: Path, layout: Layout, reading: Reading) -> None:
    batch = dict(islice(reading.found.items(), max(_TURNS_AT_ONCE >> reading.slowed, 1)))

    def read(db: apsw.Connection) -> list[Turn | None]:
        return [transcript.read_turn(db, layout, session, n) for session, n in batch.items()]

    reading.turns |= {turn.session: turn for turn in sqlite.read(path, read) if turn}
    for session in batch:
        del reading.found[session]


def _refresh(path: Path, layout: Layout, reading: Reading, after: int) -> None:
    def read(turns: list[Turn], db: apsw.Connection) -> list[Turn | None]:
        return [transcript.refresh(db, layout, turn, after) for turn in turns]

    turns, size = list(reading.turns.values()), 10 * _TURNS_AT_ONCE
    reading.turns = {
        turn.session: turn
        for start in range(0, len(turns), size)
        for turn in sqlite.read(path, partial(read, turns[start : start + size]))
        if turn
    }
