"""For a store that has just been taken from a backup. All of it works in every format, so that
a restore migrates nothing: the program may be about to be rolled back too."""

from msgspec import Struct

from midwatch.core.rules import Rules
from midwatch.store import migrations
from midwatch.store.database import Connection
from midwatch.store.opening import Marker
from midwatch.store.tx import Tx

RESTORED = "store.restored"


class Unfinished(Struct, frozen=True):
    id: str
    conversation: str
    state: str


def unfinished(db: Connection) -> list[Unfinished]:
    with db.transaction():
        return [Unfinished(*row) for row in db.run("open_messages")]


def absent(db: Connection, messages: list[Unfinished]) -> list[Unfinished]:
    with db.transaction():
        stored = {found for (found,) in db.run("stored_ids", ids=[each.id for each in messages])}
    return [each for each in messages if each.id not in stored]


def record(db: Connection, now: int, snapshot: str) -> Marker:
    """Whatever was waiting to be sent has probably gone out since, and so goes with the mark."""
    with db.transaction():
        tx = Tx(db, now, Rules())
        tx.run("doubt_sends", now=now)
        tx.record(RESTORED, snapshot=snapshot)
        tx.finish()
        marker = Marker(migrations.fact(db, "id"), tx.entries[-1].seq)
    db.housekeep()  # only the file itself is put in place, so its WAL must be empty
    return marker
