"""Serving updates to an agent that polls. One is handed over only when a later poll confirms it."""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct

from midwatch.core.clock import spoken
from midwatch.core.work import RELAYED
from midwatch.store import rows
from midwatch.store.relay import answers
from midwatch.store.relay.answers import Open, find
from midwatch.store.tx import Tx

_LONGEST_HOLD_S = 60  # of a chat's newer messages, among which may be a /stop


class Poll(Struct, frozen=True):
    channel: str
    offset: int
    limit: int
    doubt: bool  # the agent has restarted, and may have forgotten what it was given


def serve(tx: Tx, poll: Poll) -> list[str]:
    """An offset confirms only what the last reply held, so it can never drop the backlog.

    Each reply's ids rise, since an agent's next offset follows the last of them.
    """
    if poll.doubt:
        tx.run("doubt_updates", channel=poll.channel, now=tx.now)
    served = find(tx, "updates_served", channel=poll.channel)
    _hand_over(tx, [update for update in served if update.update_id < poll.offset])
    hold_old(tx, poll.channel)
    unconfirmed = {update.row.id for update in served if update.update_id >= poll.offset}
    bodies, last_id = [], None
    for message, update_id, since, body in tx.run(
        "updates_to_serve",
        channel=poll.channel,
        doubted_after=tx.after(-_LONGEST_HOLD_S),
        limit=poll.limit,
    ):
        if last_id is not None and update_id <= last_id:
            break
        if since is None:
            tx.run("set_served", message=message, served=tx.next_number())
        unconfirmed.discard(message)
        bodies.append(body)
        last_id = update_id
    for message in unconfirmed:
        tx.run("set_served", message=message, served=None)
    return bodies


def _hand_over(tx: Tx, updates: list[Open]) -> None:
    """A simple bot answers first and confirms afterwards: its answers are then taken in order."""
    taken: Counter[str] = Counter()
    for update in updates:
        row = update.row
        row.attempts += 1
        tx.run("set_handed", message=row.id, now=tx.now)
        owed = update.expects == "answer"
        rows.move(tx, row, "running", "handed over", attempt=row.attempts, owed=owed)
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
