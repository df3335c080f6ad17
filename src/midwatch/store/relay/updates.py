"""Serving updates to an agent that polls. One is handed over only when a later poll confirms it."""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct

from midwatch.core.clock import spoken
from midwatch.core.work import RELAYED
from midwatch.store import rows
from midwatch.store.halts import EVERYTHING
from midwatch.store.relay import answers
from midwatch.store.relay.answers import Open, find
from midwatch.store.tx import Tx

_LONGEST_HOLD_S = 60  # of a chat's newer messages, among which may be a /stop
_MOST_SERVINGS = 3


class Poll(Struct, frozen=True, kw_only=True):
    channel: str
    offset: int
    limit: int
    longest_s: float  # that an answer may take
    again: bool = False  # the same poll is looking once more, and so confirms nothing
    afresh: bool = False  # it may come from a new process, which has seen none of our replies
    doubt: bool = False  # the agent has restarted, and may have forgotten what it had confirmed


def serve(tx: Tx, poll: Poll) -> list[str]:
    """An offset confirms only what the last reply held, so it can never drop the backlog.

    Each reply's ids rise, since an agent's next offset follows the last of them.
    """
    if poll.doubt:
        tx.run("doubt_updates", channel=poll.channel, now=tx.now)
    served = find(tx, "updates_served", channel=poll.channel)
    _hand_over(tx, [update for update in served if _confirms(poll, update)], poll)
    hold_old(tx, poll.channel)
    unconfirmed = {update.row.id: update for update in served if update.row.state == "queued"}
    bodies, last_id = [], None
    for message, update_id, body in tx.run(
        "updates_to_serve",
        channel=poll.channel,
        doubted_after=tx.after(-_LONGEST_HOLD_S),
        halted=list(tx.halts),
        limit=0 if EVERYTHING in tx.halts else poll.limit,
    ):
        if last_id is not None and update_id <= last_id:
            break
        before = unconfirmed.pop(message, None)
        is_news = not before or poll.afresh or (poll.offset == 0 and before.served_to > 0)
        since = before.served if before and not is_news else tx.next_number()
        servings = before.servings + 1 if before and before.served_to == poll.offset else 1
        tx.run("set_served", message=message, served=since, offset=poll.offset, servings=servings)
        bodies.append(body)
        last_id = update_id
    for message in unconfirmed:
        tx.run("set_served", message=message, served=None, offset=0, servings=0)
    return bodies


def _confirms(poll: Poll, update: Open) -> bool:
    """An update may be served below the agent's offset. If that offset then comes again, our
    reply was lost; or it is an agent whose offset never goes down."""
    is_news = poll.offset != update.served_to or update.servings >= _MOST_SERVINGS
    return not poll.again and update.update_id < poll.offset and is_news


def _hand_over(tx: Tx, updates: list[Open], poll: Poll) -> None:
    """A simple bot answers first and confirms afterwards: its answers are then taken in order."""
    taken: Counter[str] = Counter()
    for update in updates:
        row = update.row
        row.attempts += 1
        tx.run("set_handed", message=row.id, now=tx.now)
        owed, within_s = update.expects == "answer", round(poll.longest_s)
        rows.move(
            tx, row, "running", "handed over", attempt=row.attempts, owed=owed, within_s=within_s
        )
        if update.expects == "nothing":
            rows.move(tx, row, "silent", "handed over; it asks for no answer")
        elif found := answers.since_served(tx, update):
            answer = found[min(taken[row.conversation], len(found) - 1)]
            taken[row.conversation] += 1
            if answer.receipt:
                answers.close(tx, [update], answer)


def hold_old(tx: Tx, channel: str) -> None:
    oldest = tx.after(-tx.rules.turns.max_age_s)
    old = find(tx, "updates_too_old", channel=channel, oldest=oldest)
    for row in (update.row for update in old):
        age = spoken((tx.now - row.fresh_at) / 1000)
        rows.move(tx, row, "held", f"too old to hand over unasked: it had waited {age}")
    for row in {u.row.conversation: u.row for u in old if u.expects == "answer"}.values():
        rows.tell(tx, row, tx.rules.notices.held)


def hold_astray(tx: Tx, senders: Collection[str]) -> None:
    """What no relay will ever serve waits for a person, and not for ever."""
    relayed = [name.removesuffix(RELAYED) for name in senders if name.endswith(RELAYED)]
    for update in find(tx, "updates_astray", channels=relayed):
        reason = f"channel {update.row.channel!r} no longer has a relay"
        if update.row.state == "running" and update.expects != "answer":
            rows.move(tx, update.row, "silent", f"handed over; {reason}")
        else:
            rows.move(tx, update.row, "held", reason)


def note_activity(tx: Tx, chat: str) -> None:
    tx.run("set_active", chat=chat, now=tx.now)
