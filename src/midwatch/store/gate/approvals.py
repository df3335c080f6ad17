"""Approvals: each for one exact call, usable once, and for a while. And the turns that wait."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from midwatch.core.errors import Conflict, NotFound
from midwatch.core.work import Consent
from midwatch.store import rows
from midwatch.store.database import Connection
from midwatch.store.rows import MessageRow
from midwatch.store.tx import Tx

State = Literal["pending", "approved", "refused", "used", "expired"]

WAITS = "it waits for a person's approval of "
_SHOW_ALL = ("command", "console")  # a chat may have been sent only the start of a call
_SLACK_S = 60  # beyond an approval's end, for the gateway to notice


class Approval(Struct):
    """The columns of `approval_row`, in order."""

    id: str
    conversation: str
    message: str | None
    turn: int | None
    tool: str
    digest: str
    state: State
    expires_at: int
    lasts_ms: int
    by_chat: int
    approver: str | None = None
    via: str | None = None
    answered_at: int | None = None


def find(db: Connection, query: str, /, **params: object) -> list[Approval]:
    return [Approval(*row) for row in db.run(query, **params)]


def move(tx: Tx, approval: Approval, state: State, **detail: object) -> None:
    approval.state = state
    tx.run("save_approval", **asdict(approval))
    tx.record(f"approval.{state}", approval=approval.id, **detail)


def answer(tx: Tx, consent: Consent) -> Approval:
    """Safe to repeat. Raises before it has written anything."""
    found = find(tx.flushed, "approval_by_id", id=consent.approval)
    if not found:
        raise NotFound(f"there is no approval {consent.approval!r}")
    approval = found[0]
    state: State = "approved" if consent.given else "refused"
    if (approval.state, approval.approver) == (state, consent.approver):
        return approval
    waiting = _waiting(tx, approval)
    if objection := _objection(tx, approval, consent, waiting):
        raise Conflict(f"approval {approval.id} {objection}")
    approval.approver, approval.via, approval.answered_at = consent.approver, consent.via, tx.now
    approval.expires_at = tx.now + approval.lasts_ms
    move(tx, approval, state, approver=consent.approver, via=consent.via)
    if waiting and _is_held(waiting, approval):
        asked = find(tx.flushed, "approvals_awaited", ids=[waiting.id])
        _go_on(tx, waiting, [each for each in asked if _is_held(waiting, each)])
    return approval


def _objection(tx: Tx, approval: Approval, consent: Consent, waiting: MessageRow | None) -> str:
    """Until it has been used, a yes can be taken back."""
    if approval.state not in (("pending",) if consent.given else ("pending", "approved")):
        return f"is already {approval.state}" + f", by {approval.approver}" * bool(
            approval.approver
        )
    if approval.expires_at <= tx.now:
        return "has expired"
    if consent.given and waiting and waiting.state == "cancelled":
        return "is for a message that has been cancelled"
    if consent.given and consent.via not in _SHOW_ALL and not approval.by_chat:
        return "was too long to show here, or holds a secret. Use `midwatch approvals`"
    return ""


def _waiting(tx: Tx, approval: Approval) -> MessageRow | None:
    found = rows.messages(tx, "rows_by_id", ids=[approval.message]) if approval.message else []
    return found[0] if found else None


def _is_held(row: MessageRow, approval: Approval) -> bool:
    """For that very one: an earlier attempt may have asked for another."""
    reason = row.reason or ""
    return row.state == "held" and reason.startswith(WAITS) and f"({approval.id})" in reason


def ask_again(tx: Tx, approval: Approval, message: str | None, turn: int | None) -> None:
    """A message that is held for it keeps it, since nothing else would set that one going."""
    if not ((row := _waiting(tx, approval)) and _is_held(row, approval)):
        approval.message, approval.turn = message, turn
        tx.run("save_approval", **asdict(approval))


def _go_on(tx: Tx, row: MessageRow, awaited: Sequence[Approval]) -> None:
    if not any(approval.state == "pending" for approval in awaited):
        row.fresh_at = tx.now
        rows.move(tx, row, "queued", by="approver")


def hold(tx: Tx, row: MessageRow, awaited: Sequence[Approval]) -> None:
    """In place of whatever came of a turn that asked for them. It runs again once all are
    answered, which may be at once."""
    row.attempts -= 1
    if not (pending := [approval for approval in awaited if approval.state == "pending"]):
        _go_on(tx, row, awaited)
        return
    what = ", ".join(f"{approval.tool} ({approval.id})" for approval in pending)
    left_s = (max(approval.expires_at for approval in pending) - tx.now) // 1000
    row.told = 1
    rows.move(tx, row, "held", WAITS + what, by="gate", within_s=left_s + _SLACK_S)
    rows.tell(tx, row, tx.rules.notices.approval)


def tend(tx: Tx) -> None:
    for approval in find(tx.flushed, "approvals_lapsed", now=tx.now):
        was_pending = approval.state == "pending"
        move(tx, approval, "expired")
        if was_pending and (row := _waiting(tx, approval)) and _is_held(row, approval):
            rows.move(tx, row, "failed", f"nobody approved {approval.tool} ({approval.id}) in time")
            rows.tell(tx, row, tx.rules.notices.unapproved)
