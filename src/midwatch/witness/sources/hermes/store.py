"""state.db: whether it is there, whole and no shorter than it was, and what is open in it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import apsw
from msgspec import Struct, field
from msgspec.structs import replace

from midwatch.core.paths import exists
from midwatch.homes import sqlite
from midwatch.homes.hermes import ledger, samples, transcript
from midwatch.homes.hermes.files import Malformed
from midwatch.homes.hermes.gateway import Route, read_routes
from midwatch.homes.hermes.layout import Layout, probe
from midwatch.homes.hermes.ledger import Ledger
from midwatch.homes.hermes.samples import Sample
from midwatch.witness.results import Finding, Result
from midwatch.witness.sources import storage
from midwatch.witness.sources.hermes import losses
from midwatch.witness.sources.hermes.reading import MOST_TURNS, Reading, advance

CODES = ("unanswered", "undelivered", "store-corrupt", "store-shrunk", "wal-growing")
# Hermes makes these on first use, also in a file that was emptied while it ran.
_MADE_ON_USE = {"delivery_obligations", "async_delegations", "sqlite_sequence"}


class Store(Struct, omit_defaults=True):
    scan: storage.Scan = field(default_factory=storage.Scan)
    head: transcript.Head | None = None
    reading: Reading = field(default_factory=Reading)
    last_session: int = 0
    sources: list[str] = []
    last_reply: int = 0
    owed: list[int] = []
    receipts: list[str] = []  # the platforms that the ledger has rows for
    set_aside: list[str] = []
    samples: list[Sample] = []


class _Glance(NamedTuple):
    layout: Layout
    head: transcript.Head | None
    rewritten: bool  # the last message that was seen now belongs to another session
    sessions: tuple[int, list[str]]
    ledger: Ledger | None
    samples: list[Sample]
    gone: list[Sample]  # of those that were taken before


def examine(
    home: Path,
    store: Store,
    now_ms: int,
    result: Result,
    *,
    has_gateway: bool,
    once: bool,
    in_time: Callable[[], bool],
) -> list[ledger.Reply] | None:
    """Bring `store` up to date, and give the replies that are owed. None if it is unreadable."""
    path = home / "state.db"
    _judge_set_aside(path, store, result)
    try:
        if storage.examine(path, store.scan, now_ms, result):
            return _read(path, store, now_ms, result, in_time, once=once)
    except sqlite.Missing as error:
        if trace := _trace(path, store, result):
            result.findings.append(storage.corrupt(path, f"{error}, but {trace}"))
        elif has_gateway:
            result.doubt(f"{error}, though a gateway has run from this home", *CODES)
    except sqlite.Damaged as error:
        storage.note_damage(path, store.scan, now_ms, error, result)
    except (sqlite.Unreadable, apsw.SQLError) as error:
        result.doubt(f"the messages cannot be read: {error}", *CODES)
    return None


def _read(
    path: Path,
    store: Store,
    now_ms: int,
    result: Result,
    in_time: Callable[[], bool],
    *,
    once: bool,
) -> list[ledger.Reply]:
    seen = sqlite.read(path, lambda db: _glance(db, store))
    if seen.head and store.head and (seen.rewritten or seen.head.issued < store.head.issued):
        result.findings.append(losses.rolled_back(path, store.head, seen.head))
        store.head, store.reading, store.last_reply = seen.head, Reading(), 0
        seen = sqlite.read(path, lambda db: _glance(db, store))
    elif seen.head and (lost := losses.wiped(path, store.samples, seen.gone, seen.head, now_ms)):
        result.findings.append(lost)
    store.samples = seen.samples
    if seen.ledger:
        store.last_reply, store.owed = seen.ledger.last, [r.rowid for r in seen.ledger.owed]
        store.receipts = sorted({*store.receipts, *seen.ledger.platforms})
    elif "delivery_obligations" in seen.layout.tables:
        result.doubt(f"the delivery ledger in {path} has an unknown layout", "undelivered")
    if seen.head is None:
        _judge_unknown(path, seen.layout, store, result)
        store.reading = Reading()
    else:
        if store.head is None or not seen.head.issued:
            _judge_beginning(path, seen.layout, seen.head, result)
        store.head, store.last_session = seen.head, seen.sessions[0]
        store.sources = sorted({*store.sources, *seen.sessions[1]})
        store.reading = advance(
            path,
            seen.layout,
            store.reading,
            last_id=seen.head.issued,
            last_session=store.last_session,
            in_time=in_time,
            once=once,
        )
    if not store.reading.complete:
        detail = "there was no time to read its oldest chats; the witness does"
        if not once and len(store.reading.turns) >= MOST_TURNS:
            detail = f"{MOST_TURNS:,} turns are open, and older ones are read only as those end"
        result.doubt(detail, "unanswered")
    if "session_admissions" in seen.layout.tables:
        result.coverage["inbox"] = "not covered: a message is followed once its turn has begun"
    return seen.ledger.owed if seen.ledger else []


def _glance(db: apsw.Connection, store: Store) -> _Glance:
    layout = probe(db)
    replies = ledger.read(db, layout, store.last_reply, store.owed) if layout.ledger else None
    if not layout.has_transcript:
        return _Glance(layout, None, False, (0, []), replies, [], [])
    head, was = transcript.head(db, layout), store.head
    if was is None or head == was:
        rewritten = False
    else:
        rewritten = transcript.session_of(db, layout, was.last_id) not in (None, was.last_session)
    sessions = transcript.sources(db, layout, store.last_session)
    gone, taken = samples.gone(db, layout, store.samples), store.samples
    if gone or head != was or not taken:
        taken = samples.take(db, layout, head.last_id)
    return _Glance(layout, head, rewritten, sessions, replies, taken, gone)


def _judge_unknown(path: Path, layout: Layout, store: Store, result: Result) -> None:
    if layout.tables <= _MADE_ON_USE and (trace := _trace(path, store, result)):
        result.findings.append(storage.corrupt(path, f"it has no table of messages, but {trace}"))
    else:
        detail = f"{path} has an unknown layout: its messages and sessions are not recognised"
        result.doubt(detail, "unanswered", "store-shrunk")


def _judge_beginning(path: Path, layout: Layout, head: transcript.Head, result: Result) -> None:
    """Hermes starts afresh on an emptied file, and says nothing. Sessions that were deleted on
    purpose are missing too, but then the first message ever stored is gone or older than they."""
    if (head.issued and head.born_ms is None) or not (routes := _used_routes(path.parent, result)):
        return

    def lost(db: apsw.Connection) -> list[str]:
        started = transcript.started_ms(db, layout, [route.session for route in routes])
        first = transcript.session_of(db, layout, 1)
        absent = [route for route in routes if route.session not in started]
        return [
            *(r.session for r in absent if not head.born_ms or 0 < (r.used_ms or 0) < head.born_ms),
            *(
                r.session
                for r in routes
                if r.session == first and _made_again(r, started.get(first))
            ),
        ]

    if sessions := sqlite.read(path, lost):
        evidence = f"sessions.json shows that session {min(sessions)} is older than the whole store"
        result.findings.append(_begun_afresh(path, evidence, event=bool(head.issued)))


def _made_again(route: Route, started_ms: int | None) -> bool:
    """A session's row is made as it opens, unless the row was lost and the chat went on. A gap of
    whole quarter hours may be only the difference between Hermes's time zone and ours."""
    if route.opened_ms is None or started_ms is None:
        return False
    gap_s = (started_ms - route.opened_ms) / 1000
    return gap_s > 0 and (gap_s > 86_400 or 5 < gap_s % 900 < 899)


def _judge_set_aside(path: Path, store: Store, result: Result) -> None:
    names = sorted(file.name for file in path.parent.glob("state.db.zeroed-*.bak"))
    for name in sorted(set(names) - set(store.set_aside)):
        evidence = f"Hermes found it zeroed, moved it to {name} and began afresh"
        finding = _begun_afresh(path.with_name(name), evidence, event=True)
        result.findings.append(finding)
    store.set_aside = names


def _begun_afresh(path: Path, evidence: str, *, event: bool) -> Finding:
    """The new store works, so this explains nothing else that goes wrong."""
    detail = "the store was emptied, so earlier history is gone"
    found = storage.corrupt(path, evidence)
    return replace(found, detail=detail, action=losses.RESTORE, cause=False, event=event)


def _trace(path: Path, store: Store, result: Result) -> str:
    """What shows that there was a store."""
    if store.head is not None:
        return f"it had numbered {store.head.issued:,} messages"
    if routes := _used_routes(path.parent, result):
        return f"sessions.json names {len(routes)} of its sessions"
    remains = ("state.db-wal", "state.db.*") if not exists(path) else ("state.db.*",)
    for pattern in (*remains, "state-snapshots/*/state.db"):
        for file in path.parent.glob(pattern):
            return f"{file.relative_to(path.parent)} is there"
    return ""


def _used_routes(home: Path, result: Result) -> list[Route]:
    try:
        return [route for route in read_routes(home) if route.used_ms is not None]
    except Malformed as error:
        result.doubt(f"whether the store was emptied cannot be told: {error}", "store-corrupt")
        return []
