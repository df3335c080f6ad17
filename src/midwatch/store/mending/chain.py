"""Carrying on a journal that has gaps. No entry is made up, and none is hashed again."""

from collections.abc import Iterator
from typing import NamedTuple

from midwatch.store import audit, journal
from midwatch.store.database import Connection
from midwatch.store.journal import Chain, Entry

_PAGE = 1_000


class Rejoined(NamedTuple):
    chain: Chain
    is_whole: bool
    altered: int  # entries that were left out


def rejoin(db: Connection) -> Rejoined:
    """Raise the floor above the last break, so that the chain is whole from there to its head.

    The entries below stay, for the stories of their messages, but prove nothing any more.
    """
    chain = journal.chain(db)
    floor = end = before = (chain.floor_seq, chain.floor_hash)
    altered = 0
    for entry in _entries(db, chain):
        faults, position = audit.follow(end, [entry])
        if faults:
            floor = position
        if faults and entry.seq == end[0] + 1:
            db.run("drop_entry", node=entry.node, seq=entry.seq)
            altered += 1
        end = position
    if chain.head_seq >= end[0] and end != (chain.head_seq, chain.head_hash):
        floor = end = (chain.head_seq, chain.head_hash)
    db.run("set_head", node=chain.node, seq=end[0], hash=end[1], at=chain.head_at)
    db.run("set_floor", node=chain.node, seq=floor[0], hash=floor[1])
    return Rejoined(journal.chain(db), floor == before, altered)


def _entries(db: Connection, chain: Chain) -> Iterator[Entry]:
    after = chain.floor_seq
    while page := journal.entries_after(db, chain.node, after, _PAGE):
        yield from page
        after = page[-1].seq
