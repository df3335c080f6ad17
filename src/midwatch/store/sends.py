"""Leasing outbound parts, and recording what came of each try."""

from collections.abc import Collection, Container, Mapping

from msgspec import Struct

from midwatch.core.clock import outage_backoff_s, spoken
from midwatch.core.types import Attachment
from midwatch.core.work import RELAYED, Address, Delivered, Part, Send, SendResult, Undelivered
from midwatch.store import rows
from midwatch.store.database import Row
from midwatch.store.rows import MessageRow, SendRow
from midwatch.store.tx import Tx

_ROW_WIDTH = len(SendRow.__struct_fields__)
_UNASKED = ("post", "schedule", "command")


class SendLease(Struct, frozen=True):
    sends: list[Send]
    next_due_s: float | None


def lease(tx: Tx, free: Mapping[str, int]) -> SendLease:
    """Mark parts as being sent, before they are: a crash then leaves `unknown`, and not a lie."""
    found = []
    for channel, slots in free.items():
        found += tx.run("due_sends", channel=channel, now=tx.now, limit=slots)
    sends = [send for columns in found if (send := _start(tx, columns))]
    if len(sends) < len(found):
        return SendLease(sends, 0)
    due = [at for (at,) in tx.run("next_send_due", now=tx.now) if at is not None]
    return SendLease(sends, (min(due) - tx.now) / 1000 if due else None)


def _start(tx: Tx, columns: Row) -> Send | None:
    row = SendRow(*columns[:_ROW_WIDTH])
    reply_to, file, layout, text, parked = columns[_ROW_WIDTH:]
    # A reply gets its one try even in a parked chat: somebody there asked for it.
    if parked is not None and (row.notice or _message(tx, row).origin in _UNASKED):
        reason = f"the chat is parked: {parked}"
        rows.withdraw(tx, row, reason)
        _fail(tx, row, reason, tell=False)
        return None
    row.tries += 1
    rows.move_send(tx, row, "sending")
    assert row.fence is not None
    tx.hold(row.fence)
    attachment = None if file is None else Attachment(*tx.run("file_by_id", id=file)[0])
    return Send(
        seq=row.seq,
        fence=row.fence,
        key=f"{row.message}-{row.seq}",
        address=Address(row.channel, row.conversation, row.chat),
        part=Part(text, layout, attachment),
        reply_to=reply_to,
        doubt_since_ms=row.doubt_since,
        insist=bool(row.insist or row.notice),
        message=row.message,
    )


def settle(tx: Tx, batch: list[tuple[Send, SendResult]]) -> list[bool]:
    owned = []
    for send, result in batch:
        found = rows.sends(tx, "send_by_seq", seq=send.seq)
        owned.append(bool(found) and found[0].fence == send.fence)
        if not owned[-1]:
            continue
        if isinstance(result, Delivered):
            _delivered(tx, found[0], result)
        else:
            _undelivered(tx, found[0], result)
    return owned


def take_back(tx: Tx, after_fence: int, result: Undelivered, spared: Container[str]) -> None:
    """Settle leases that nobody is working on."""
    for row in rows.sends(tx, "sends_in_flight", after_fence=after_fence):
        if str(row.fence) not in spared:
            _undelivered(tx, row, result)


def tend(tx: Tx, channels: Collection[str]) -> None:
    """A send that no channel will ever take becomes a dead letter, and does not wait for ever."""
    for row in rows.sends(tx, "sends_astray", channels=list(channels)):
        reason = f"its channel {row.channel!r} is no longer in the config"
        rows.withdraw(tx, row, reason)
        _fail(tx, row, reason, tell=False)


def _delivered(tx: Tx, row: SendRow, result: Delivered) -> None:
    row.receipt = result.receipt
    rows.move_send(tx, row, "delivered")
    if result.rest_s > 0:
        _pause(tx, row.channel, row.chat, "rest", tx.after(result.rest_s), "keeping to the rate")
    _conclude(tx, row)


def _undelivered(tx: Tx, row: SendRow, result: Undelivered) -> None:
    if result.kind in ("rejected", "unreachable"):
        rows.withdraw(tx, row, result.error)
        if result.kind == "unreachable":
            _pause(tx, row.channel, row.chat, "parked", None, result.error)
            tx.record("chat.parked", None, result.error, chat=row.chat)
        _fail(tx, row, result.error, tell=result.kind == "rejected")
        return
    if result.kind == "held":
        rows.withdraw(tx, row, result.error)
        _conclude(tx, row)
        return
    row.failing_since = row.failing_since or tx.now
    outage_s = (tx.now - row.failing_since) / 1000
    if result.kind == "limited":
        _obey_limit(tx, row, result)
    else:
        row.due_at = tx.after(max(result.wait_s, outage_backoff_s(row.tries, outage_s)))
    rows.move_send(tx, row, "unknown" if result.kind == "unknown" else "pending", result.error)
    _give_up_if_due(tx, row, outage_s)


def _give_up_if_due(tx: Tx, row: SendRow, outage_s: float) -> None:
    if not row.notice and _message(tx, row).state == "cancelled":
        rows.withdraw(tx, row, "its message was cancelled")
    elif outage_s > tx.rules.turns.max_age_s:
        reason = f"gave up after {spoken(outage_s)}: {row.error}"
        rows.withdraw(tx, row, reason)
        _fail(tx, row, reason, tell=True)


def _obey_limit(tx: Tx, row: SendRow, result: Undelivered) -> None:
    """A refusal does not say whose limit it is. A second limited chat means: everyone's.

    Not so for an agent's own calls, which nobody paces: each of its chats may well be limited.
    """
    until_at = tx.after(max(result.wait_s, 1))
    limited = dict(tx.run("limited_chats", channel=row.channel, now=tx.now))
    _pause(tx, row.channel, row.chat, "limit", until_at, result.error)
    others = limited.keys() - {row.chat} and not row.channel.endswith(RELAYED)
    if others and until_at > limited.get("", 0):
        _pause(tx, row.channel, "", "limit", until_at, result.error)


def _pause(tx: Tx, channel: str, chat: str, kind: str, until_at: int | None, reason: str) -> None:
    tx.run("set_pause", channel=channel, chat=chat, kind=kind, until_at=until_at, reason=reason)


def _message(tx: Tx, row: SendRow) -> MessageRow:
    return rows.messages(tx, "rows_by_id", ids=[row.message])[0]


def reply_parts(tx: Tx, message: str) -> list[SendRow]:
    return [part for part in rows.sends(tx, "sends_of", message=message) if not part.notice]


def _fail(tx: Tx, row: SendRow, error: str, *, tell: bool) -> None:
    """The parts behind a dead one stay back too, so that a retry sends them in order."""
    message = _message(tx, row)
    if row.notice or message.state != "delivering":
        return
    withdraw_waiting(tx, message.id, "an earlier part could not be delivered")
    rows.move(tx, message, "failed", f"the reply could not be delivered: {error}")
    if tell:
        rows.tell(tx, message, tx.rules.notices.undelivered)


def withdraw_waiting(tx: Tx, message: str, reason: str) -> None:
    for part in reversed(reply_parts(tx, message)):
        if part.in_line and part.state != "sending":
            rows.withdraw(tx, part, reason)


def _conclude(tx: Tx, row: SendRow) -> None:
    """Give the message its outcome once the outbox has nothing more to do for it."""
    if row.notice:
        return
    parts = reply_parts(tx, row.message)
    if any(part.in_line for part in parts) or (message := _message(tx, row)).state != "delivering":
        return
    if doubtful := [part for part in parts if part.state != "delivered"]:
        rows.move(tx, message, "held", doubtful[0].error)
    else:
        rows.move(tx, message, "answered")
