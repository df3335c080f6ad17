"""Schedules. An occurrence's message, or its skip, commits with the step to the next one."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from midwatch.core import limits
from midwatch.core.clock import instant, spoken
from midwatch.core.errors import Conflict, InvalidInput, NotFound, TooLarge, describe
from midwatch.core.schedules import Plan, Source
from midwatch.core.timing import written
from midwatch.core.work import JOBS, Inbound, Verdict
from midwatch.store import accept, rows
from midwatch.store.rows import MessageRow
from midwatch.store.tx import Tx

ON_TIME_S = 30
_AT_ONCE = 10  # in one transaction, during which chat waits
_MOST_WAITING = 100
_CHORE_AGAIN_S = 3_600
_CORRECTION_MS = 3 * 3_600_000  # a clock that goes back further than this had been wrong


class Row(Struct):
    """The columns of `schedule_row`, in order."""

    name: str
    source: Source
    owner: str | None
    plan: str
    settled_at: int
    next_at: int | None = None
    last_run: str | None = None
    state: Literal["active", "broken", "gone"] = "active"
    error: str | None = None

    def decoded(self) -> Plan | None:
        try:
            return msgspec.json.decode(self.plan, type=Plan)
        except ValueError:
            return None


class Added(Struct, frozen=True):
    name: str
    next_at: datetime


class Outlook(Struct, frozen=True):
    overdue: int
    caught_up: bool  # one of those was started
    next_due_s: float | None


def _find(tx: Tx, query: str, /, **params: object) -> list[Row]:
    return [Row(*columns) for columns in tx.run(query, **params)]


def _named(tx: Tx, name: str) -> Row | None:
    return next(iter(_find(tx, "schedule_named", name=name)), None)


def _save(tx: Tx, row: Row, event: str, note: str | None = None) -> None:
    tx.run("save_schedule", **asdict(row))
    tx.record(f"schedule.{event}", None, note, schedule=row.name, upto=row.settled_at)


def owned_by(tx: Tx, owner: str) -> tuple[str, ...]:
    return tuple(name.rpartition("@")[0] for (name,) in tx.run("schedules_owned", owner=owner))


def put(tx: Tx, name: str, plan: Plan, source: Source, owner: str | None = None) -> Row:
    """What it is due for stays due, unless its timing has changed."""
    text = msgspec.json.encode(plan).decode()
    row = _named(tx, name) or Row(name, source, owner, "", tx.now)
    if (row.plan, row.source, row.state) == (text, source, "active"):
        return row
    before = row.decoded()
    if not before or before.timing != plan.timing or (row.state == "gone" and source != "config"):
        row.settled_at = min(tx.now, (plan.timing.at_ms or tx.now + 1) - 1)
        if source == "config" and not before and _has_run(tx, name, plan):
            row.settled_at = tx.now
        row.next_at = plan.timing.following(row.settled_at)
    row.plan, row.source, row.state, row.error = text, source, "active", None
    _save(tx, row, "set")
    return row


def _has_run(tx: Tx, name: str, plan: Plan) -> bool:
    """A one-off that has ended is dropped when it leaves the config, and may come back."""
    at_ms, latest = plan.timing.at_ms, tx.run("latest_ids", conversation=JOBS + name, limit=1)
    return at_ms is not None and any(at_ms <= accept.id_time(run) for (run,) in latest)


def add(tx: Tx, name: str, plan: Plan) -> Added:
    if plan.timing.following(tx.now) is None:
        raise InvalidInput(f"at: that time has passed. It is now {written(tx.now)}")
    if (row := _named(tx, name)) and row.source != "operator" and row.state != "gone":
        raise Conflict(f"the schedule {name} is in the config file; change it there")
    if row is None and tx.run("schedules_count")[0][0] >= limits.SCHEDULES:
        raise TooLarge(f"there are {limits.SCHEDULES:,} schedules, which is the limit")
    return Added(name, instant(put(tx, name, plan, "operator").next_at or 0))


def remove(tx: Tx, name: str) -> None:
    """By the operator."""
    if (row := _named(tx, name)) is None:
        raise NotFound(f"there is no schedule {name!r}")
    if row.source in ("config", "gateway") and row.state != "gone":
        raise Conflict(f"{name} comes from the config file. Take it out there, and restart")
    drop(tx, name)


def drop(tx: Tx, name: str) -> None:
    """The journal keeps its plan, until retention."""
    if row := _named(tx, name):
        tx.record("schedule.removed", None, row.plan, schedule=name)
        tx.run("remove_schedule", name=name)


def declare(tx: Tx, jobs: Mapping[str, Plan | str], chores: Mapping[str, tuple[Plan, int]]) -> None:
    """Bring the store into line with the config. A job that cannot be used comes as the reason,
    and a chore with the seconds that must pass after a start before it runs."""
    for row in _find(tx, "schedules_all"):
        if row.source == "gateway" and row.name not in chores:
            _dismiss_failures(tx, row, "the config no longer asks for it")
            drop(tx, row.name)
        elif row.source == "config" and row.name not in jobs and row.state != "gone":
            # A file that was cut short looks just like one from which a job was taken on purpose.
            if row.next_at is None:
                drop(tx, row.name)
            else:
                row.state, row.error = "gone", None
                _save(tx, row, "gone")
    for name, plan in jobs.items():
        if isinstance(plan, str):
            row = _named(tx, name) or Row(name, "config", None, "", tx.now)
            _break(tx, replace(row, source="config"), plan)
        else:
            put(tx, name, plan, "config")
    for name, (plan, first_s) in chores.items():
        before, row = _named(tx, name), put(tx, name, plan, "gateway")
        if not before or before.plan != row.plan or (row.next_at or 0) < tx.after(first_s):
            _move_to(tx, row, tx.after(first_s), plan.timing.every_ms)


def _move_to(tx: Tx, row: Row, next_at: int, every_ms: int) -> None:
    row.settled_at, row.next_at = next_at - every_ms, next_at
    _save(tx, row, "moved")


def _break(tx: Tx, row: Row, error: str) -> None:
    """Its plan and its place stay as they are, so that it goes on from there once it is mended."""
    row.state, row.error = "broken", error
    _save(tx, row, "broken", error)


def set_back(tx: Tx, length_ms: int) -> None:
    """Only a step takes the clock backwards. An interval then keeps its real length; a time of day
    is not lived through twice, unless the clock had been far out."""
    for row in _find(tx, "schedules_all"):
        if row.state != "active" or row.next_at is None or not (plan := row.decoded()):
            continue
        if plan.timing.every_ms:
            _move_to(tx, row, row.next_at + length_ms, plan.timing.every_ms)
        elif plan.timing.cron and row.settled_at > tx.now + _CORRECTION_MS:
            row.settled_at, row.next_at = tx.now, plan.timing.following(tx.now)
            _save(tx, row, "moved")


def fire(tx: Tx, may_catch_up: bool) -> Outlook:
    """Start what is due now, and at most one that was missed."""
    missed = tx.after(-ON_TIME_S)
    for row in _find(tx, "schedules_due", after=missed, until=tx.now, limit=_AT_ONCE):
        _fire(tx, row)
    overdue = _find(tx, "schedules_due", after=0, until=missed, limit=_AT_ONCE * may_catch_up)
    caught_up = any(_catch_up(tx, row) for row in overdue)
    ((count, next_at),) = tx.run("schedules_outlook", missed=missed)
    return Outlook(count, caught_up, None if next_at is None else (next_at - tx.now) / 1000)


def _catch_up(tx: Tx, row: Row) -> bool:
    """All that a job must make up are queued at one go, as far as there is room. At one for each
    step of the stagger, a job that is due more often than that would only fall further behind."""
    began = _fire(tx, row)
    if began and (plan := row.decoded()) and plan.missed == "all":
        waiting = tx.run("rows_in_line", conversation=plan.address.conversation)
        for _ in range(_MOST_WAITING - len(waiting)):
            if row.state != "active" or row.next_at is None or row.next_at > tx.now:
                break
            _fire(tx, row)
    return began


def _fire(tx: Tx, row: Row) -> bool:
    """Whether a run began."""
    assert row.next_at is not None
    try:
        plan = msgspec.json.decode(row.plan, type=Plan)
        last_skipped, due = _choose(plan, row.next_at, tx.now)
        upto = due or last_skipped or row.next_at
        following = plan.timing.following(upto)
    except Exception as error:  # noqa: BLE001 (recorded; one bad job must stop no other)
        _break(tx, row, f"its stored plan cannot be used: {describe(error)}")
        return False
    if last_skipped:
        span = written(row.next_at) + f" to {written(last_skipped)}" * (last_skipped > row.next_at)
        _enter(tx, row, plan, last_skipped, f"skipped: what was due at {span} was missed")
    began = due is not None and _start(tx, row, plan, due)
    row.settled_at, row.next_at = upto, following
    tx.run("save_schedule", **asdict(row))
    if following is None and row.source != "config":
        drop(tx, row.name)
    return began


def _choose(plan: Plan, first: int, now: int) -> tuple[int | None, int | None]:
    """Of the occurrences from `first` to now: the last to skip, and the one to run."""
    timing = plan.timing
    if timing.at_ms is not None:  # if it is too late, it is held: nothing will take its place
        return None, first
    late_s = min(plan.late_s or now, ON_TIME_S) if plan.missed == "skip" else plan.late_s
    oldest = now - round(1000 * late_s) if late_s else first
    latest = timing.latest(first, now)
    if latest < oldest:
        return latest, None
    run_from = oldest if plan.missed == "all" else latest
    if first >= run_from:
        return None, first
    skipped = timing.latest(first, run_from - 1)
    return skipped, timing.following(skipped)


def _start(tx: Tx, row: Row, plan: Plan, due: int) -> bool:
    open_ = rows.messages(tx, "rows_in_line", conversation=plan.address.conversation)
    earlier = [each for each in open_ if each.origin == plan.origin and not lapse(tx, each)]
    ((undelivered,),) = tx.run("runs_delivering", conversation=plan.address.conversation)
    room = _MOST_WAITING if plan.overlap == "queue" else 1
    if plan.overlap == "replace":
        for each in earlier:
            rows.move(tx, each, "cancelled", f"the run of {written(due)} takes its place")
    elif len(earlier) + undelivered >= room and plan.timing.at_ms is None:
        _enter(tx, row, plan, due, f"skipped: at {written(due)}, an earlier run had not ended")
        return False
    row.last_run = _enter(tx, row, plan, due)
    return True


def run_now(tx: Tx, name: str) -> str:
    """One more run, which takes the place of no occurrence. Gives its message's id."""
    if (row := _named(tx, name)) is None:
        raise NotFound(f"there is no schedule {name!r}")
    if row.state != "active" or (plan := row.decoded()) is None:
        raise Conflict(f"{name} cannot run: {row.error or 'it has gone from the config'}")
    row.last_run = _enter(tx, row, replace(plan, late_s=None), row.settled_at)
    tx.run("save_schedule", **asdict(row))
    return row.last_run


def _enter(tx: Tx, row: Row, plan: Plan, due: int, skip: str | None = None) -> str:
    last = rows.messages(tx, "rows_by_id", ids=[row.last_run]) if row.last_run else []
    background = replace(
        plan.envelope.background,
        late_s=plan.late_s,
        once=plan.timing.at_ms is not None,
        behind_s=max(tx.now - due, 0) / 1000 if plan.late_s else 0,
        tell=plan.envelope.background.tell and not (last and last[0].state in ("failed", "held")),
    )
    inbound = Inbound(
        address=plan.address,
        text=plan.text,
        origin=plan.origin,
        sender=plan.sender,
        envelope=replace(plan.envelope, background=background),
        verdict=Verdict("rejected", skip) if skip else None,
    )
    message = accept.admit(tx, inbound, schedule=row.name, upto=due).id
    if not skip and background.behind_s > ON_TIME_S:
        lapse(tx, *rows.messages(tx, "rows_by_id", ids=[message]))
    return message


def lapse(tx: Tx, row: MessageRow) -> bool:
    """Put aside a run that has waited past its limit. A retry by hand gives it the time again."""
    background = row.background
    is_renewed = row.fresh_at > accept.id_time(row.id)
    late_s = (tx.now - row.fresh_at) / 1000 + (0 if is_renewed else background.behind_s)
    if row.state != "queued" or background.late_s is None or late_s <= background.late_s:
        return False
    reason = f"it was {spoken(late_s)} late, and its limit is {spoken(background.late_s)}"
    if row.attempts or is_renewed or background.once:
        rows.move(tx, row, "held", f"not run: {reason}")
        rows.tell(tx, row, tx.rules.notices.background)
    else:
        rows.move(tx, row, "cancelled", f"skipped: {reason}")
    return True


def after_chore(tx: Tx, message: MessageRow) -> None:
    """Only a chore's latest failure is kept as a dead letter, and it is tried again soon."""
    row = _named(tx, message.background.schedule)
    if message.state not in ("silent", "failed") or not row or not (plan := row.decoded()):
        return
    _dismiss_failures(tx, row, "a later run has taken its place", message.seq)
    if message.state == "failed" and (row.next_at or 0) > tx.after(_CHORE_AGAIN_S):
        _move_to(tx, row, tx.after(_CHORE_AGAIN_S), plan.timing.every_ms)


def _dismiss_failures(tx: Tx, row: Row, reason: str, before: int = 2**62) -> None:
    for each in rows.messages(tx, "rows_failed_before", conversation=JOBS + row.name, seq=before):
        rows.move(tx, each, "cancelled", reason)
