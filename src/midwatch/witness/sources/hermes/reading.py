"""Following the transcript: the past once, newest first, and after that only what is new."""

from collections.abc import Callable
from functools import partial
from heapq import nlargest
from pathlib import Path

import apsw
from msgspec import Struct

from midwatch.homes import sqlite
from midwatch.homes.hermes import transcript
from midwatch.homes.hermes.layout import Layout
from midwatch.homes.hermes.transcript import Tail, Turn

MOST_TURNS = 1_000

_ROWS_AT_ONCE = 20_000
_SESSIONS_AT_ONCE = 1_000
_TURNS_AT_ONCE = 50
_REFRESHED = 50  # on each poll: this many of the newest turns, and as many others by rota
_CATCH_UP_ROWS = 100_000  # past this, starting afresh costs less


class Reading(Struct, omit_defaults=True):
    read_to: int | None = None  # the id of the last message that was new
    indexed: bool = False
    past: int = 0  # the rowids up to this are unread: of sessions if indexed, else of messages
    orphans: str | None = None  # sessions named after this may have lost their row, unnoticed
    rota: int = 0
    slowed: int = 0  # how often a batch took too long, and was halved
    settled: set[str] = set()  # while the past is read by rows: sessions whose end is known
    found: dict[str, int] = {}  # waiting sessions whose turn is unread, and their last row
    turns: dict[str, Turn] = {}

    @property
    def complete(self) -> bool:
        return not self.past and not self.found and self.orphans is None


def advance(
    path: Path,
    layout: Layout,
    reading: Reading,
    *,
    last_id: int,
    last_session: int,
    in_time: Callable[[], bool],
    once: bool,
) -> Reading:
    """Each batch is a transaction of its own, so that Hermes's checkpoints are never held up.

    Only the newest turns are followed, and older ones wait for room. A single look keeps nothing,
    so time alone limits it.
    """
    before = reading.read_to
    if before is None or last_id - before > _CATCH_UP_ROWS:
        past = last_session if layout.indexed else last_id
        reading, before = (
            Reading(last_id, layout.indexed, past, "" if layout.indexed else None),
            last_id,
        )
    for after in range(before, last_id, _ROWS_AT_ONCE):
        new = partial(transcript.tails_of_rows, layout=layout, after=after)
        upto = min(after + _ROWS_AT_ONCE, last_id)
        _note(reading, sqlite.read(path, partial(new, upto=upto)))
    if reading.turns:
        _refresh(path, layout, reading, last_id, everyone=once)
    reading.read_to = max(before, last_id)
    while not reading.complete and (once or _make_room(reading)):
        try:
            if not reading.found:
                _read_past(path, layout, reading)
            if reading.found:
                _read_turns(path, layout, reading)
        except sqlite.TooSlow:
            reading.slowed += 1
        if not in_time():
            break
    if not once:
        _make_room(reading)
    if reading.complete:
        reading.slowed = 0
    return reading


def _make_room(reading: Reading) -> bool:
    """Put back the oldest turns that are too many. False if nothing unread would be followed."""
    if len(reading.turns) < MOST_TURNS:
        return True
    turns = sorted(reading.turns.values(), key=lambda turn: turn.last_id)
    for turn in turns[:-MOST_TURNS]:
        reading.found[turn.session] = reading.turns.pop(turn.session).last_id
    return not reading.found or max(reading.found.values()) > turns[-MOST_TURNS].last_id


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
    if not reading.past:
        orphans = partial(transcript.waiting_orphans, after=reading.orphans or "", most=5 * size)
        tails, reading.orphans = sqlite.read(path, partial(orphans, layout=layout))
        _note(reading, tails)
        return
    after = max(reading.past - size, 0)
    query = transcript.waiting_sessions if reading.indexed else transcript.tails_of_rows
    tails = sqlite.read(path, lambda db: query(db, layout, after, reading.past))
    _note(reading, [tail for tail in tails if tail.session not in reading.settled])
    reading.past = after
    if not after:
        reading.settled = set()


def _read_turns(path: Path, layout: Layout, reading: Reading) -> None:
    size = max(_TURNS_AT_ONCE >> reading.slowed, 1)
    batch = dict(nlargest(size, reading.found.items(), key=lambda item: item[1]))

    def read(db: apsw.Connection) -> list[Turn | None]:
        return [transcript.read_turn(db, layout, session, n) for session, n in batch.items()]

    reading.turns |= {turn.session: turn for turn in sqlite.read(path, read) if turn}
    for session in batch:
        del reading.found[session]


def _refresh(path: Path, layout: Layout, reading: Reading, last_id: int, *, everyone: bool) -> None:
    def read(db: apsw.Connection) -> dict[str, Turn | None]:
        return {turn.session: transcript.refresh(db, layout, turn, last_id) for turn in due}

    due = sorted(reading.turns.values(), key=lambda turn: -turn.last_id)
    if not everyone and (older := due[_REFRESHED:]):
        start = reading.rota if reading.rota < len(older) else 0
        reading.rota = start + _REFRESHED
        due[_REFRESHED:] = older[start : reading.rota]
    turns = reading.turns | sqlite.read(path, read)
    reading.turns = {session: turn for session, turn in turns.items() if turn}
