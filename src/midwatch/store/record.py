"""Reading: what the gateway says of one channel, for comparing with the platform itself."""

from msgspec import Struct

from midwatch.core.states import MessageState
from midwatch.store.accept import id_prefix
from midwatch.store.cursors import BEGAN
from midwatch.store.database import Connection


class Receipt(Struct, frozen=True):
    chat: str
    id: str


class Recorded(Struct, frozen=True):
    id: str
    key: str | None  # the platform's id for it
    state: MessageState
    chat: str
    receipts: list[Receipt]


class Record(Struct, frozen=True):
    began_ms: int | None  # None if no such channel has ever run
    messages: list[Recorded]


def record(db: Connection, channel: str, since_ms: int, after: str, limit: int) -> Record:
    """The messages stored since then, in the order of their ids."""
    after = max(after, id_prefix(since_ms))
    rows = db.run("channel_messages", channel=channel, after=after, limit=limit)
    found = {row[0]: Recorded(*row, receipts=[]) for row in rows}  # type: ignore[misc]
    for message, chat, receipt in db.run("channel_receipts", ids=list(found)):
        found[message].receipts.append(Receipt(chat, receipt))
    began = dict(db.run("cursors_of", channel=channel)).get(BEGAN)
    return Record(int(began) if began else None, list(found.values()))
