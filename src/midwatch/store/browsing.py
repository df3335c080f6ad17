"""Reading for a person: the newest messages first, a short stretch of the store at a time."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from midwatch.core.states import MESSAGE_MOVES, MESSAGE_STATES, Lane, MessageState
from midwatch.core.types import Message
from midwatch.store import views
from midwatch.store.database import Connection, Row

NEWEST = 2**62
_STRETCH = 500
_AS_PHONES_TYPE = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "i\u0307": "i"}
_ID, _CONVERSATION, _STATE, _REASON, _TEXT, _SENDER, _RECEIVED, _SEQ = 0, 1, 2, 3, 4, 7, 11, 12


class Wanted(NamedTuple):
    words: Sequence[str] = ()  # folded; all must be there
    states: Sequence[MessageState] = MESSAGE_STATES
    conversation: str = ""


class Stretch(NamedTuple):
    found: list[Message]
    before: int | None  # where to go on from; None at the end of the store
    back_to: int | None  # when the oldest that was looked at came


class Call(NamedTuple):
    at: int
    ended_at: int | None
    upstream: str
    model: str
    outcome: str
    error: str | None
    input: int | None
    cache_read: int | None
    cache_write: int | None
    output: int | None
    nano: int | None
    miss_cause: str | None
    miss_detail: str | None
    miss_tokens: int | None


def folded(text: str) -> str:
    """Alike for all the ways in which keyboards type the same word."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).casefold()
    for typed, plain in _AS_PHONES_TYPE.items():
        text = text.replace(typed, plain)
    return text


def search(db: Connection, wanted: Wanted, before: int, most: int) -> Stretch:
    """Text is compared here and not in SQL, where case is known only for ASCII."""
    is_open = not wanted.conversation and all(MESSAGE_MOVES[each] for each in wanted.states)
    sifts = wanted.words or not (is_open or len(wanted.states) == len(MESSAGE_STATES))
    page = {"before": before, "limit": (limit := _STRETCH if sifts else most + 1)}
    if wanted.conversation:
        rows = db.run("newest_in", conversation=wanted.conversation, **page)
    elif is_open:
        rows = [
            row for state in wanted.states for row in db.run("newest_open", state=state, **page)
        ]
    else:
        rows = db.run("newest", **page)
    rows = _newest(rows, limit)
    hits = _holding(db, [row for row in rows if row[_STATE] in wanted.states], wanted.words)
    if len(hits) <= most and len(rows) < limit:
        return Stretch(views.complete(db, hits), None, None)
    last = hits[most - 1] if len(hits) > most else rows[-1]
    return Stretch(views.complete(db, hits[:most]), last[_SEQ], last[_RECEIVED])


def _newest(rows: list[Row], most: int) -> list[Row]:
    return sorted(rows, key=lambda row: -row[_SEQ])[:most]


def _holding(db: Connection, rows: list[Row], words: Sequence[str]) -> list[Row]:
    if not words:
        return rows
    replies: defaultdict[str, list[str]] = defaultdict(list)
    for message, text in db.run("replies_of", ids=[row[_ID] for row in rows]):
        replies[message].append(text)

    def holds(row: Row) -> bool:
        own = (row[_ID], row[_CONVERSATION], row[_SENDER], row[_TEXT], row[_REASON] or "")
        text = folded("\n".join((*own, *replies.get(row[_ID], ()))))
        return all(word in text for word in words)

    return list(filter(holds, rows))


def chat(db: Connection, conversation: str, most: int) -> list[Message]:
    """The latest, oldest first."""
    page = {"conversation": conversation, "before": NEWEST, "limit": most}
    rows = db.run("newest_in", **page) + db.run("newest_for", **page)
    return views.complete(db, _newest(rows, most)[::-1])


def in_doubt(db: Connection, most: int) -> list[Message]:
    """Those with a send that may have arrived, and that the outbox is still settling."""
    ids = list({message for (message,) in db.run("in_doubt", limit=most)})
    return views.complete(db, _newest(db.run("views_by_id", ids=ids), most))


def next_in(db: Connection, lane: Lane, most: int) -> list[Message]:
    return views.complete(db, db.run("lane_heads", lane=lane, limit=most))


def unpriced_days(db: Connection, first_hour: int) -> list[int]:
    """Those on which tokens were used and nothing was charged, in days since 1970."""
    spent = db.run("spend_by_day", first=first_hour)
    return [day for day, nano, tokens in spent if tokens and not nano]


def calls_of(db: Connection, message: str, most: int) -> list[Call]:
    return [Call(*row) for row in db.run("model_calls_of", message=message, limit=most)]
