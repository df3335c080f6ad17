"""Messages that have lost something. None goes on as though it were whole."""

from collections.abc import Collection

from midwatch.core.states import MESSAGE_STATES, MessageState
from midwatch.core.work import Part
from midwatch.store import rows, sends
from midwatch.store.audit import count_states
from midwatch.store.relay.calls import FIRST_PROVISIONAL
from midwatch.store.restoring import Unfinished
from midwatch.store.rows import MessageRow
from midwatch.store.tx import Tx

STAND_IN = "[This reply, or a part of it, was lost when the store was damaged.]"
_LEAP = 1_000_000  # past the numbers of lost rows, which a client may have as its cursor


def recount(tx: Tx) -> None:
    stored = count_states(tx.flushed)
    for state in MESSAGE_STATES:
        tx.counters[state] = stored.get(state, 0)
    ((highest, provisional),) = tx.run("highest_numbers")
    if tx.counters["sequence"] < max(highest, 1):
        tx.counters["sequence"] = highest + _LEAP
    if provisional:
        tx.counters["provisional"] = max(
            tx.counters["provisional"], provisional - FIRST_PROVISIONAL
        )


def stand_in_for_replies(tx: Tx) -> int:
    """A message became `answered` only with a receipt, so it stays so."""
    found = rows.messages(tx, "rows_without_reply")
    for row in found:
        rows.add_sends(tx, row, [Part(STAND_IN)], receipt="lost")
    return len(found)


def stop_doubtful(tx: Tx, short: Collection[str]) -> list[Unfinished]:
    """`short` are the tables that may have lost rows. Returns those that were held or cancelled."""
    stopped = rows.messages(tx, "rows_without_update")
    for row in stopped:
        _stop(tx, row, "cancelled", "the update that the agent was to be given was lost")
    for row in rows.messages(tx, "rows_open"):
        if why := _doubt(tx, row, short):
            _stop(tx, row, "held", why)
            stopped.append(row)
        if row.state in ("held", "failed"):
            _leave_something_to_retry(tx, row)
    return [Unfinished(row.id, row.conversation, row.state) for row in stopped]


def _doubt(tx: Tx, row: MessageRow, short: Collection[str]) -> str | None:
    if row.state == "delivering":
        is_idle = not any(part.in_line for part in sends.reply_parts(tx, row.id))
        return "a part of its reply may have been lost" if is_idle or "sends" in short else None
    if row.state in ("queued", "running") and "files" in short:
        return "a file that came with it may have been lost"
    return None


def _stop(tx: Tx, row: MessageRow, state: MessageState, why: str) -> None:
    reason = f"{why} when the store was damaged"
    for part in sends.reply_parts(tx, row.id):
        if part.state == "sending":
            rows.move_send(tx, part, "unknown", reason)
    sends.withdraw_waiting(tx, row.id, reason)
    rows.move(tx, row, state, reason, by="repair")


def _leave_something_to_retry(tx: Tx, row: MessageRow) -> None:
    """A retry sends the parts that have no receipt, and would otherwise never end."""
    parts = sends.reply_parts(tx, row.id)
    if parts and all(part.state == "delivered" for part in parts):
        rows.add_sends(tx, row, [Part(STAND_IN)])
        sends.withdraw_waiting(tx, row.id, "it stands in for a part that was lost")


def restart_lines(tx: Tx) -> None:
    """Those whose head was lost."""
    for conversation in {row.conversation for row in rows.messages(tx, "rows_open")}:
        tx.run("promote_message", conversation=conversation, now=tx.now)
    for channel, chat in tx.run("waiting_chats"):
        tx.run("promote_send", channel=channel, chat=chat, now=tx.now)
