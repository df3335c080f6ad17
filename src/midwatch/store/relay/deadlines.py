"""What becomes of an update to which nothing follows."""

from collections.abc import Iterable

from msgspec import Struct

from midwatch.core.clock import spoken
from midwatch.store import rows
from midwatch.store.relay import answers, updates
from midwatch.store.relay.answers import Open, find
from midwatch.store.tx import Tx

PATIENCE_WHILE_TYPING = 6  # times `answer_within`: an agent also types while its model hangs
# After a restart an agent resumes some turns itself, and an early offer would double them.
_GRACE_S, _QUIET_S = 20, 15
_MOST_OFFERS = 2
_TOLD_TO_WAIT, _TOLD_OF_NONE = 1, 2


class Watch(Struct, frozen=True, kw_only=True):
    channel: str
    answer_within_s: float
    rerun: bool
    present_s: float | None  # for how long the agent has been polling; None while it is not


class Outlook(Struct, frozen=True):
    """The updates that wait, and how long ago each of these was. None is "never"."""

    queued: int = 0
    oldest_queued_s: float | None = None
    handed_s: float | None = None
    owed_s: float | None = None  # the latest hand-over of one to which an answer is owed
    active_s: float | None = None


def tend(tx: Tx, watch: Watch) -> Outlook:
    """An agent that is away cannot answer, and gets its whole time again when it is back."""
    updates.hold_old(tx, watch.channel)
    due = {"channel": watch.channel, "before": tx.after(-watch.answer_within_s)}
    waiting = find(tx, "updates_to_tell", away=int(watch.present_s is None), **due)
    _tell(tx, (each for each in waiting if not _has_answer(tx, each)), _TOLD_TO_WAIT)
    if watch.present_s is not None:
        judged = find(tx, "updates_to_judge", **due)
        _tell(tx, [each for each in judged if _judge(tx, each, watch)], _TOLD_OF_NONE)
    ((queued, *instants),) = tx.run("relay_outlook", channel=watch.channel)
    return Outlook(queued, *(None if at is None else (tx.now - at) / 1000 for at in instants))


def _has_answer(tx: Tx, update: Open) -> bool:
    return update.served is not None and bool(answers.since_served(tx, update))


def _judge(tx: Tx, update: Open, watch: Watch) -> bool:
    """True if it has been given up, and its sender should know."""
    row, present_s = update.row, watch.present_s or 0
    waited_s = (tx.now - update.since) / 1000
    quiet_s = min(waited_s, (tx.now - (update.active_at or 0)) / 1000, present_s)
    doubted = update.doubted_at is not None and update.doubted_at <= tx.after(-_GRACE_S)
    forgotten = doubted and quiet_s >= _QUIET_S
    longest_s = watch.answer_within_s * PATIENCE_WHILE_TYPING
    overdue = quiet_s >= watch.answer_within_s or min(waited_s, present_s) >= longest_s
    if not (forgotten or overdue) or _has_answer(tx, update):
        return False
    if forgotten and row.attempts < _MOST_OFFERS and (watch.rerun or update.active_at is None):
        tx.run("reset_update", message=row.id, now=tx.now)
        rows.move(tx, row, "queued", "offered again: the agent restarted, and has not answered")
        return False
    why = "the agent restarted" if forgotten else f"it was handed over {spoken(waited_s)} ago"
    reason = f"inferred: {why}, and no answer has followed"
    if update.expects == "answer":
        rows.move(tx, row, "held", reason, inferred=True)
        return True
    rows.move(tx, row, "silent", f"{reason}; it is not known to serve this chat", inferred=True)
    return False


def _tell(tx: Tx, found: Iterable[Open], told: int) -> None:
    """One notice covers all that wait in a conversation."""
    notice = tx.rules.notices.waiting if told == _TOLD_TO_WAIT else tx.rules.notices.unanswered
    for row in {u.row.conversation: u.row for u in found if u.row.told < told}.values():
        tx.run("set_told", conversation=row.conversation, told=told)
        rows.tell(tx, row, notice)
