"""The steps of a mending, and its entries in the journal."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import apsw
from msgspec import Struct

from midwatch.core.errors import StoreUnusable
from midwatch.core.rules import Rules
from midwatch.core.states import MESSAGE_MOVES
from midwatch.store import audit, migrations
from midwatch.store.database import Connection
from midwatch.store.journal import Chain
from midwatch.store.mending import chain, sifting, work
from midwatch.store.opening import TAIL_ENTRIES, Marker
from midwatch.store.restoring import Unfinished
from midwatch.store.sqlite import Sqlite
from midwatch.store.tx import Tx

REPAIRED = "store.repaired"
_IDS_PER_ENTRY = 200
_CLOSED = {state for state, moves in MESSAGE_MOVES.items() if not moves}


class Loss(NamedTuple):
    snapshot: str  # which has the damaged file
    rows: Mapping[str, int | None]  # of each table that is short; None is an unknown number
    of_commits: bool


class Mended(Struct, frozen=True, kw_only=True):
    left_out: dict[str, int]  # rows that were saved, but are garbled or belong to a lost one
    lost: list[Unfinished]  # messages that are gone, and for which the journal shows no outcome
    stopped: list[Unfinished]
    stand_ins: int  # answered messages whose replies are gone
    unverified_to: int | None  # the journal's new floor, if it had a break
    went_back: bool  # its latest commits are gone, and nothing says what was in them
    marker: Marker


def mend(file: Path, known: Marker | None, loss: Loss, now: int) -> Mended:
    """Raises StoreUnusable unless the result passes the checks of a gateway that starts."""
    try:
        with closing(apsw.Connection(str(file))) as raw, raw:
            left_out = sifting.sift(raw, known)
        with closing(Sqlite(file).connect(write=True)) as db:
            with db.transaction():
                mended = _mend(db, known, loss, left_out, now)
                if faults := audit.invariants(db) + audit.tail(db, TAIL_ENTRIES):
                    raise StoreUnusable("; ".join(faults))
            db.housekeep()  # only the file itself is put in place, so its WAL must be empty
    except (apsw.Error, ValueError) as error:
        raise StoreUnusable(f"what is left of it does not fit together ({error})") from None
    return mended


def _mend(
    db: Connection, known: Marker | None, loss: Loss, left_out: Counter[str], now: int
) -> Mended:
    head, is_whole, altered = chain.rejoin(db)
    left_out += Counter(journal=altered)
    went_back = loss.of_commits or bool(known and known.journal_seq > head.head_seq)
    tx = Tx(db, now, Rules())
    tx.record(
        REPAIRED, snapshot=loss.snapshot, lost=loss.rows, left_out=left_out, went_back=went_back
    )
    if went_back:  # whatever was waiting to be sent may have gone out since
        tx.run("doubt_sends", now=now)
    if not is_whole:
        _record_break(tx, head)
    lost = _record_vanished(tx)
    work.recount(tx)
    stand_ins = work.stand_in_for_replies(tx)
    stopped = work.stop_doubtful(tx, short={*loss.rows, *left_out})
    work.restart_lines(tx)
    tx.finish()
    return Mended(
        left_out=dict(left_out),
        lost=lost,
        stopped=stopped,
        stand_ins=stand_ins,
        unverified_to=None if is_whole else head.floor_seq,
        went_back=went_back,
        marker=Marker(migrations.fact(db, "id"), tx.entries[-1].seq),
    )


def _record_break(tx: Tx, head: Chain) -> None:
    """With each state whose own entry was lost in it."""
    tx.record("journal.pruned", floor_seq=head.floor_seq, floor_hash=head.floor_hash, by="repair")
    for message, state in tx.run("states_not_journalled"):
        tx.record(f"message.{state}", message, by="repair")


def _record_vanished(tx: Tx) -> list[Unfinished]:
    messages, claims = tx.run("vanished_messages"), tx.run("vanished_claims")
    for event, key, found in (
        ("store.lost", "messages", messages),
        ("claims.lost", "claims", claims),
    ):
        for at in range(0, len(found), _IDS_PER_ENTRY):
            tx.record(event, **{key: [row[0] for row in found[at : at + _IDS_PER_ENTRY]]})
    return [
        Unfinished(message, conversation or "unknown", state or "unknown")
        for message, state, conversation in messages
        if state not in _CLOSED
    ]
