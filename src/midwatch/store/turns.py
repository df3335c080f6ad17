"""Leasing messages to the agent, and recording what came of each turn."""

from collections import Counter
from collections.abc import Container, Mapping

import msgspec
from msgspec import Struct

from midwatch.core import history
from midwatch.core.clock import spoken
from midwatch.core.states import Lane
from midwatch.core.types import Attachment, Exchange
from midwatch.core.work import (
    BACKGROUND,
    BACKUPS,
    Finished,
    Job,
    RemoteFile,
    TurnResult,
    Unfinished,
)
from midwatch.store import halts, rows
from midwatch.store.background import errands, memory, schedules
from midwatch.store.database import Row
from midwatch.store.gate import approvals
from midwatch.store.rows import MessageRow
from midwatch.store.tx import Tx

_ROW_WIDTH = len(MessageRow.__struct_fields__)
_TEND_ROWS = 200
_AGELESS = ("memory", "chore")  # as good late as on time
_OUTLOOK_LANES: tuple[Lane, ...] = ("chat", "follow-up", "scheduled", "maintenance")
_PATIENCE_WHILE_RUNNING = 5  # a turn that is under way gets this many times `tell_after`


class Lease(Struct, frozen=True):
    jobs: list[Job]
    next_due_s: float | None  # when asking again could give more, if nothing else changes


def lease(tx: Tx, free: Mapping[Lane, int], agent_up: bool = True) -> Lease:
    """Start turns. Each is counted here, before it runs, so that a crash cannot uncount it.

    When one message takes down a process, its neighbours are cut off with it. So messages that
    have seen a crash take their last attempt one at a time: only the guilty one is parked.
    """
    if halts.EVERYTHING in tx.halts:
        return _lease_backups(tx, free.get("maintenance", 0))
    free = {lane: slots for lane, slots in free.items() if slots > 0}
    due = {"now": tx.now, "last": tx.rules.turns.attempts - 1, "halted": list(tx.halts)}
    due["agent_up"] = int(agent_up)
    ((first_due_at, due_at, has_callbacks, *has_work),) = tx.run("outlook", now=tx.now)
    found = []
    if first_due_at != due_at:
        found = tx.run("due_suspect", lanes=list(free), **due)
    taken = Counter(columns[_ROW_WIDTH + 1] for columns in found)
    if has_callbacks and agent_up and (limit := free.get("follow-up", 0) - taken["follow-up"]):
        callbacks = tx.run("due_callbacks", **due, limit=limit)
        firsts = {MessageRow(*c[:_ROW_WIDTH]).conversation: c for c in reversed(callbacks)}
        found += firsts.values()
        taken["follow-up"] += len(firsts)
        due_at = tx.now if len(firsts) < len(callbacks) else due_at
    for lane, is_waiting in zip(_OUTLOOK_LANES, has_work, strict=True):
        if is_waiting and lane in free:
            found += tx.run("due_jobs", lane=lane, **due, limit=free[lane] - taken[lane])
    jobs = [job for columns in found if (job := _start(tx, columns))]
    if len(jobs) < len(found):
        return Lease(jobs, 0)
    return Lease(jobs, None if due_at is None else (due_at - tx.now) / 1000)


def _lease_backups(tx: Tx, slots: int) -> Lease:
    due = {"now": tx.now, "last": tx.rules.turns.attempts, "halted": [], "agent_up": 0}
    found = tx.run("due_jobs", lane="maintenance", **due, limit=_TEND_ROWS)
    spared = [each for each in found if not _halt_of(tx, MessageRow(*each[:_ROW_WIDTH]))]
    return Lease([job for each in spared[: max(slots, 0)] if (job := _start(tx, each))], None)


def _halt_of(tx: Tx, row: MessageRow) -> halts.Halt | None:
    """Backups go on when everything is halted, which is just when one may be needed."""
    if row.origin == "chore" and row.conversation.startswith(BACKUPS):
        return tx.halts.get(row.conversation)
    return halts.covering(tx.halts, row.conversation)


def _start(tx: Tx, columns: Row) -> Job | None:
    row = MessageRow(*columns[:_ROW_WIDTH])
    sender, lane, album, text, file_count, history_end, session, owns = columns[_ROW_WIDTH:]
    if row.origin in BACKGROUND and schedules.lapse(tx, row):
        return None
    if row.fresh_at < tx.after(-tx.rules.turns.max_age_s) and row.origin not in _AGELESS:
        _hold_old(tx, row.conversation)
        return None
    if row.origin == "schedule":  # or each run would pay for all the runs before it
        tx.run("forget_history", conversation=row.conversation)
        tx.run("forget_session", conversation=row.conversation)
        history_end, session = 0, None
    envelope = rows.decode_envelope(row.envelope)
    owner = envelope.background.to or (owns and row.conversation)
    if album is not None:
        captions = [text, *(caption for (caption,) in tx.run("album_captions", id=row.id))]
        text = "\n\n".join(filter(None, captions))
    row.attempts, row.head_at = row.attempts + 1, row.head_at or tx.now
    rows.move(tx, row, "running", attempt=row.attempts)
    tx.hold(row.fence)
    return Job(
        id=row.id,
        fence=row.revision,
        attempt=row.attempts,
        failures=row.failures,
        address=row.address,
        sender=sender,
        lane=lane,
        text=text,
        envelope=envelope,
        files=_files(tx, row.id) if file_count else (),
        history_end=history_end,
        session=session,
        origin=row.origin,
        notes=memory.shown(tx, row.conversation, history_end),
        schedules=schedules.owned_by(tx, owner) if owner else (),
        hops=errands.hops(tx, envelope.background.root),
    )


def _files(tx: Tx, message: str) -> tuple[tuple[int, Attachment | RemoteFile], ...]:
    return tuple(
        (file, RemoteFile(name, kind, handle) if data is None else Attachment(name, data, kind))
        for _, file, name, kind, handle, data in tx.run("inbound_files", ids=[message])
    )


def settle(tx: Tx, batch: list[tuple[Job, TurnResult]]) -> list[bool]:
    """False where the lease is no longer the job's own; nothing is recorded for that job."""
    stored = {row.id: row for row in rows.messages(tx, "rows_by_id", ids=[j.id for j, _ in batch])}
    awaited = approvals.find(tx.flushed, "approvals_awaited", ids=list(stored))
    owned = []
    for job, result in batch:
        row = stored.get(job.id)
        if row is None or row.fence != job.fence:
            owned.append(False)
            continue
        halt = _halt_of(tx, row)
        if halt:  # what it says now may only be that its tools were refused
            _give_back(tx, row, Unfinished("deferred", str(halt)))
        elif asked := [approval for approval in awaited if approval.turn == job.fence]:
            approvals.hold(tx, row, asked)
        elif isinstance(result, Finished) and not memory.commit(tx, job, result.consolidated):
            _give_back(tx, row, Unfinished("deferred", "its notes were changed meanwhile"))
        elif isinstance(result, Finished):
            tx.counters["crashes"] = 0
            _finish(tx, row, job, result)
        else:
            _give_back(tx, row, result)
        if row.origin == "chore":
            schedules.after_chore(tx, row)
        owned.append(True)
    if any(job.envelope.background.depth for job, _ in batch):
        errands.conclude(tx)
    if any(job.origin == "memory" for job, _ in batch):
        memory.start_due(tx)
    return owned


def _finish(tx: Tx, row: MessageRow, job: Job, result: Finished) -> None:
    if result.silence is not None:
        rows.move(tx, row, "silent", result.silence)
    else:
        rows.add_sends(tx, row, result.parts)
        rows.move(tx, row, rows.state_with_reply(job.address))
    if result.exchange:
        _remember(tx, job, result.exchange)
    if result.session is not None:
        tx.run("set_session", conversation=row.conversation, session=result.session)
    if result.errands:
        errands.carry_out(tx, job, result.errands)


def _remember(tx: Tx, job: Job, exchange: Exchange) -> None:
    conversation, limit = job.address.conversation, tx.rules.turns.history_chars
    starts, ends = job.history_end, job.history_end + history.weight(exchange)
    columns = {
        "conversation": conversation,
        "starts": starts,
        "ends": ends,
        "message": job.id,
        "sender_name": exchange.sender_name,
        "quoted": exchange.quoted,
        "text": exchange.text,
        "reply": exchange.reply,
    }
    tx.defer("append_history", columns)
    compacts = (cut := history.window_start(ends, limit)) != history.window_start(starts, limit)
    unread_from = memory.heard(tx, conversation, ends, at_boundary=compacts or not starts)
    if compacts:
        kept = {"cut": cut, "ends": min(ends, unread_from + 1)}
        tx.defer("trim_history", {"conversation": conversation, **kept})


def _give_back(tx: Tx, row: MessageRow, result: Unfinished) -> None:
    if result.kind == "held":
        row.attempts -= 1
        rows.move(tx, row, "held", result.error)
        return
    if result.kind == "deferred":
        row.attempts -= 1
        waited_s = (tx.now - (row.head_at or tx.now)) / 1000
        wait_s = max(result.wait_s, min(waited_s / 8, 30), 0.5)
        rows.move(tx, row, "queued", result.error, due_at=tx.after(wait_s), counted=False)
        return
    row.failures += result.kind in ("failed", "hopeless")
    row.crashes += result.kind == "crashed"
    if result.kind == "hopeless" or row.attempts >= tx.rules.turns.attempts:
        rows.move(tx, row, "failed", result.error)
        rows.tell(tx, row, result.notice or tx.rules.notices.failed)
    else:
        backoff_s = min(4 ** (row.attempts - 1), 300)
        rows.move(tx, row, "queued", result.error, due_at=tx.after(backoff_s), counted=True)


def take_back(tx: Tx, after_fence: int, result: Unfinished, spared: Container[str]) -> int:
    """Settle leases that nobody is working on. Returns how many there were."""
    found = rows.messages(tx, "rows_running", after_fence=after_fence)
    running = [row for row in found if str(row.fence) not in spared]
    for row in running:
        _give_back(tx, row, result)
    return len(running)


def tend(tx: Tx) -> None:
    """Hold what has grown too old, and tell senders whose wait has grown long."""
    rules = tx.rules.turns
    oldest = tx.after(-rules.max_age_s)
    stale = tx.run("conversations_too_old", oldest=oldest, ageless=list(_AGELESS), limit=_TEND_ROWS)
    for (conversation,) in stale:
        _hold_old(tx, conversation)
    for row in rows.messages(
        tx,
        "rows_to_tell",
        queued_since=tx.after(-rules.tell_after_s),
        running_since=tx.after(-rules.tell_after_s * _PATIENCE_WHILE_RUNNING),
        limit=_TEND_ROWS,
    ):
        tx.run("mark_told", id=row.id, revision=tx.next_number())
        tx.conversations.add(row.conversation)
        rows.tell(tx, row, tx.rules.notices.waiting)


def heed_halts(tx: Tx) -> halts.Halts:
    """Journal those that have come or gone, and take back the turns that they cover."""
    found = tx.run("fact", name="halts")
    known = msgspec.json.decode(found[0][0], type=list[str]) if found else []
    if sorted(tx.halts) != known:
        tx.run("set_fact", name="halts", value=msgspec.json.encode(sorted(tx.halts)).decode())
        for name in sorted(tx.halts.keys() - known):
            tx.record("gateway.halted", None, str(tx.halts[name]), conversation=name)
        for name in sorted(known - tx.halts.keys()):
            tx.record("gateway.resumed", conversation=name)
    for row in rows.messages(tx, "rows_running", after_fence=0) if tx.halts else ():
        if halt := _halt_of(tx, row):
            _give_back(tx, row, Unfinished("deferred", str(halt)))
            tx.record("turn.halted", row.id)
    return tx.halts


def _hold_old(tx: Tx, conversation: str) -> None:
    oldest = tx.after(-tx.rules.turns.max_age_s)
    old = rows.messages(tx, "rows_too_old", conversation=conversation, oldest=oldest)
    for row in old:
        age = spoken((tx.now - row.fresh_at) / 1000)
        rows.move(tx, row, "held", f"too old to run unasked: it had waited {age}")
    if people := [row for row in old if row.origin == "person" or row.background.tell]:
        rows.tell(tx, people[-1], tx.rules.notices.held)  # one notice, however many there were


def fill_file(tx: Tx, file: int, data: bytes) -> None:
    tx.run("fill_file", id=file, data=data)
