"""What a turn asked for besides its reply, and the one result that each of its children gives."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from midwatch.core import limits
from midwatch.core.schedules import Appointment, own_name
from midwatch.core.secrets import excerpt
from midwatch.core.types import Result, Status
from midwatch.core.work import (
    CHILDREN,
    LOCAL,
    Address,
    Background,
    Delegation,
    Envelope,
    Inbound,
    Job,
    Verdict,
    callback_envelope,
)
from midwatch.store import accept, rows
from midwatch.store.background import schedules
from midwatch.store.rows import MessageRow
from midwatch.store.tx import Tx

_AT_ONCE = 50
_TASK_CHARS = 200


class _Callback(Struct, frozen=True):
    address: Address
    sender: str
    envelope: Envelope


def hops(tx: Tx, root: str) -> int:
    return sum(used for (used,) in tx.run("hops_used", root=root)) if root else 0


def carry_out(tx: Tx, job: Job, errands: Sequence[Delegation | Appointment]) -> None:
    """In the transaction that records the turn. So those of a failed attempt never happen."""
    envelope = callback_envelope(job)
    owner = envelope.background.to or job.address.conversation
    tx.run("add_hops", root=envelope.background.root, used=len(errands), now=tx.now)
    for errand in errands:
        if isinstance(errand, Delegation):
            _delegate(tx, job, errand, envelope)
        elif errand.plan:
            schedules.put(tx, own_name(owner, errand.name), errand.plan, "agent", owner)
        else:
            schedules.drop(tx, own_name(owner, errand.name))


def _delegate(tx: Tx, job: Job, errand: Delegation, envelope: Envelope) -> None:
    child, ours = f"{CHILDREN}{errand.agent}/{accept.new_id(tx.now)}", envelope.background
    theirs = Background(
        agent=errand.agent, root=ours.root, depth=ours.depth + 1, timeout_s=errand.timeout_s
    )
    inbound = Inbound(
        address=Address(LOCAL, child, child),
        text=errand.task,
        origin="child",
        sender=job.sender,
        envelope=Envelope(background=theirs),
    )
    tx.record("errand.delegated", job.id, child=accept.admit(tx, inbound, parent=job.id).id)
    tx.run(
        "insert_delegation",
        child=child,
        parent=job.address.conversation,
        agent=errand.agent,
        task=excerpt(errand.task, _TASK_CHARS),
        deadline_at=tx.after(errand.timeout_s),
        callback=msgspec.json.encode(_Callback(job.address, job.sender, envelope)).decode(),
    )


def conclude(tx: Tx) -> None:
    """Give their results to the parents of children that have ended, or run out of time."""
    found = tx.run("delegations_over", now=tx.now, limit=_AT_ONCE)
    ended: set[str] = set()
    for child, agent, task, deadline_at, stopped, callback in found:
        if child in ended:  # along with its parent
            continue
        own = rows.messages(tx, "rows_of_conversation", conversation=child)
        was_working = _end(tx, child, "/stop" if stopped else "its time ran out", ended)
        result = _result(tx, agent, own, was_working, bool(stopped))
        back = msgspec.json.decode(callback, type=_Callback)
        background = replace(back.envelope.background, result=result)
        inbound = Inbound(
            address=back.address,
            text=_wording(task, result),
            origin="callback",
            sender=back.sender,
            envelope=replace(back.envelope, background=background),
            sent_at_ms=deadline_at,  # a time limit that passed last week is no news
            verdict=Verdict("rejected", "a person said /stop") if stopped else None,
        )
        accept.admit(tx, inbound, child=result.message_id)


def _end(tx: Tx, child: str, why: str, ended: set[str]) -> bool:
    """Whether it, or any child of its own, was still at work."""
    ended.add(child)
    tx.run("end_delegation", child=child)
    below = [_end(tx, each, why, ended) for (each,) in tx.run("children_of", conversation=child)]
    own = rows.messages(tx, "rows_of_conversation", conversation=child)
    working = [row for row in own if row.state in ("queued", "running", "held")]
    for row in reversed(working):
        last = f" ({row.reason})" if row.reason else ""
        rows.move(tx, row, "cancelled", f"its task was ended: {why}{last}")
    return bool(working or below)


def _result(tx: Tx, agent: str, own: list[MessageRow], was_working: bool, stopped: bool) -> Result:
    """An error's text stays with the operator: it must never be taken for the child's answer."""
    last = own[-1] if own else None
    result = Result(agent=agent, status="failed", summary="", chars=0, message_id="")
    if last is None:  # only in a store that has been repaired
        return result
    if was_working:
        return replace(result, status="cancelled" if stopped else "timeout", message_id=last.id)
    # A failed step spoils the whole; but one that had nothing to add leaves the answer before it.
    last = next((row for row in own if row.state in ("failed", "cancelled")), None) or next(
        (row for row in reversed(own) if row.state == "answered"), last
    )
    if last.state != "answered":
        statuses: dict[str, Status] = {"silent": "silent", "cancelled": "cancelled"}
        return replace(result, status=statuses.get(last.state, "failed"), message_id=last.id)
    ((chars, head, files),) = tx.run("reply_size", message=last.id)
    summary = head[: limits.SUMMARY_CHARS] + f"\n[With {files} file(s).]" * bool(files)
    return replace(result, status="done", summary=summary, chars=int(chars), message_id=last.id)


def _wording(task: str, result: Result) -> str:
    head = f"[The task that you gave to {result.agent} has ended: {result.status}. It was: {task}]"
    if result.status != "done":
        return f"{head}\n[There is no result. Its record is message {result.message_id}.]"
    cut = f", cut here from {result.chars:,} characters" * (result.chars > limits.SUMMARY_CHARS)
    return f"{head}\n{result.summary}\n[That is result {result.message_id}{cut}.]"
