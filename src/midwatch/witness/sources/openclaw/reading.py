"""Reading one agent's store: only what is new since the last run, in short transactions."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import apsw

from midwatch.homes.openclaw import sessions, stores, transcripts
from midwatch.homes.openclaw.events import Event
from midwatch.homes.openclaw.sessions import Session
from midwatch.homes.openclaw.transcripts import Place
from midwatch.homes.tables import UnknownLayout
from midwatch.witness.results import Doubt
from midwatch.witness.sources.openclaw import losses, telegram
from midwatch.witness.sources.openclaw.ledger import Ledger
from midwatch.witness.sources.openclaw.memory import REMEMBERED_S, Agent
from midwatch.witness.sources.openclaw.shared import Shared
from midwatch.witness.sources.openclaw.visit import MESSAGES, Visit

SLICE_ROWS = 2_000

_ONCE_S = 0.7  # judging what was read takes about half as long again
_SESSIONS_S = 1.2
_TAIL_ROWS = 200
_MOST_TAILS = 200
_FIRST_SWEEP_ROWS = 500
_SWEEP_ROWS = 50


class _Opening(NamedTuple):
    created_ms: int | None
    first_ms: int | None
    last_rowid: int
    read_rowid: int
    gone: list[Place]
    kept: list[Place]


class Reading(NamedTuple):
    sessions: dict[str, Session]  # those with an open turn, or a reply on its way
    current: bool  # all that has been written has been read


def read(visit: Visit, shared: Shared, path: Path, agent: Agent) -> Reading:
    opening = visit.read(path, agent.scan, partial(_open, visit, path, agent))
    if opening is None:
        return Reading({}, current=False)
    if not agent.seen and opening.created_ms:
        losses.first_look(visit, shared, path, opening.created_ms, opening.first_ms)
    losses.compare_agent(visit, path, agent, opening.created_ms, opening.gone)
    agent.samples = [place for place in agent.samples if place in opening.kept]
    ledger = Ledger(agent, visit.memory.replies, visit.now_ms)
    rowid = opening.read_rowid if agent.place else 0
    if visit.once and not agent.place:
        current = _read_once(visit, path, agent, ledger, opening.last_rowid)
    else:
        current = rowid >= opening.last_rowid or _read_events(visit, path, agent, ledger, rowid)
    found = _read_sessions(visit, path, agent)
    _doubt_what_stays_unread(visit, path, agent, found)
    return Reading(found or {}, current and found is not None)


def _open(visit: Visit, path: Path, agent: Agent, db: apsw.Connection) -> _Opening:
    layout = stores.layout(db)
    wanted = ["transcript_events", *["session_nodes"] * (layout.version > stores.AGENT_VERSION)]
    if lacking := [table for table in wanted if table not in layout.tables]:
        raise UnknownLayout(f"it has no table {lacking[0]}")
    kept = [place for place in agent.samples if transcripts.find(db, place)]
    return _Opening(
        layout.created_ms,
        transcripts.first_ms(db),
        transcripts.last_rowid(db),
        transcripts.resume_from(db, agent.place) if agent.place else 0,
        losses.unexplained(visit, db, path, [p for p in agent.samples if p not in kept]),
        kept,
    )


def _read_events(visit: Visit, path: Path, agent: Agent, ledger: Ledger, rowid: int) -> bool:
    while True:
        following = partial(transcripts.after, rowid=rowid, most=SLICE_ROWS)
        if (events := visit.read(path, agent.scan, following, *MESSAGES)) is None:
            return False
        _enter(visit, path, ledger, events)
        if events:
            losses.sample(agent, events)
            agent.place, rowid = Place.of(events[-1]), events[-1].rowid
        if len(events) < SLICE_ROWS:
            return True
        if visit.out_of_time:
            _behind(visit, f"{path} has been read only up to transcript row {rowid:,} so far")
            return False


def _enter(visit: Visit, path: Path, ledger: Ledger, events: list[Event]) -> None:
    if visit.memory.seen:
        telegram.name_askers(visit, events)
    for event in events:
        ledger.enter(event)
        if event.kind == "unreadable":
            _doubt_rows(visit, path)


def _doubt_rows(visit: Visit, path: Path) -> None:
    visit.doubt(f"{path} has transcript rows of a form that is not recognised", *MESSAGES)


def _doubt_what_stays_unread(
    visit: Visit, path: Path, agent: Agent, found: dict[str, Session] | None
) -> None:
    since_ms = visit.now_ms - REMEMBERED_S * 1000
    agent.unreadable = {key: at_ms for key, at_ms in agent.unreadable.items() if at_ms > since_ms}
    if agent.unreadable:
        _doubt_rows(visit, path)
    if found is not None:
        agent.garbled = [key for key, session in found.items() if session.fault][:_MOST_TAILS]
        for key in agent.garbled[:1]:
            detail = f"the entry of session {key} in {path} is not recognised: {found[key].fault}"
            visit.doubt(detail, "undelivered")


def _read_once(visit: Visit, path: Path, agent: Agent, ledger: Ledger, last_rowid: int) -> bool:
    """Backwards, so that what there is no time for is the oldest."""
    slices: list[list[Event]] = []
    rowid = last_rowid + 1
    while True:
        earlier = partial(transcripts.before, rowid=rowid, most=SLICE_ROWS)
        if (events := visit.read(path, agent.scan, earlier, *MESSAGES)) is None:
            return False
        slices.append(events)
        if len(events) < SLICE_ROWS:
            break
        rowid = events[0].rowid
        if visit.spent(_ONCE_S):
            _read_tails(visit, path, agent, ledger, rowid - 1)
            visit.doubt(
                f"there was time only for the latest {sum(map(len, slices)):,} transcript rows of"
                f" {path}, and older sessions that ended badly; `midwatch witness` reads them all",
                "unanswered",
            )
            break
    while slices:
        _enter(visit, path, ledger, slices.pop())
    return True


def _read_tails(visit: Visit, path: Path, agent: Agent, ledger: Ledger, rowid: int) -> None:
    """A chat whose last turn went wrong is found however long ago that was."""

    def tails(db: apsw.Connection) -> list[Event]:
        ids = (session.id for session in sessions.unfinished(db, _MOST_TAILS) if session.id)
        return [event for id in ids for event in transcripts.tail(db, id, rowid, _TAIL_ROWS)]

    _enter(visit, path, ledger, visit.read(path, agent.scan, tails, *MESSAGES) or [])


def _read_sessions(visit: Visit, path: Path, agent: Agent) -> dict[str, Session] | None:
    waiting = {reply.session for reply in visit.memory.replies if reply.state}
    keys = [*agent.turns, *waiting, *agent.garbled]

    def changed(db: apsw.Connection) -> tuple[list[Session], int, sessions.Sweep]:
        found = sessions.named(db, keys)
        if agent.updated_ms is not None:
            found += sessions.traced_since(db, min(agent.updated_ms, visit.now_ms))
        return found, sessions.last_update_ms(db), sweep(db)

    def sweep(db: apsw.Connection) -> sessions.Sweep:
        most = _SWEEP_ROWS if agent.swept else _FIRST_SWEEP_ROWS
        return sessions.sweep(db, agent.sweep_rowid, most, first=not agent.swept)

    if not (first := visit.read(path, agent.scan, changed, *MESSAGES)):
        return None
    found, agent.updated_ms, _ = first
    step: sessions.Sweep | None = first[2]
    while step:
        found += step.sessions
        agent.sweep_rowid, agent.swept = step.after_rowid, agent.swept or not step.after_rowid
        if agent.swept:
            break
        if visit.spent(_SESSIONS_S):
            _behind(visit, f"not all the sessions in {path} have been read so far")
            break
        step = visit.read(path, agent.scan, sweep, "undelivered")
    return {session.key: session for session in found}


def _behind(visit: Visit, detail: str) -> None:
    visit.result.doubts.append(Doubt(detail, MESSAGES, passing=True))
    visit.result.again_s = 1
