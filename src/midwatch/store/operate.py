"""What an operator can do to a message."""

from midwatch.core.errors import Conflict, NotFound
from midwatch.core.states import MESSAGE_MOVES
from midwatch.store import rows, sends
from midwatch.store.tx import Tx


def retry(tx: Tx, message_id: str) -> None:
    """Send what is missing of a stored reply; only if there is none, ask the agent again."""
    row = _find(tx, message_id)
    if row.state not in ("failed", "held"):
        raise Conflict(f"message {row.id} is {row.state}; only failed and held ones can be retried")
    rows.unpark(tx, row.address)
    if parts := sends.reply_parts(tx, row.id):
        for part in parts:
            if part.state != "delivered":
                part.tries, part.failing_since, part.insist = 0, None, 1
                rows.move_send(tx, part, "pending")
        rows.move(tx, row, "delivering", by="operator")
    else:
        row.attempts = row.crashes = row.told = 0
        row.fresh_at = tx.now
        tx.run("reset_update", message=row.id, now=tx.now)
        rows.move(tx, row, "queued", by="operator")


def cancel(tx: Tx, message_id: str) -> None:
    row = _find(tx, message_id)
    if "cancelled" not in MESSAGE_MOVES[row.state]:
        raise Conflict(f"message {row.id} is already {row.state}")
    sends.withdraw_waiting(tx, row.id, "its message was cancelled")
    rows.move(tx, row, "cancelled", "cancelled by the operator", by="operator")


def _find(tx: Tx, message_id: str) -> rows.MessageRow:
    if found := rows.messages(tx, "rows_by_id", ids=[message_id]):
        return found[0]
    raise NotFound(f"there is no message {message_id!r}")
