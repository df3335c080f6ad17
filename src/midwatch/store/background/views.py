"""Reading: schedules with their latest runs, and notes with their progress."""

from datetime import datetime

from msgspec import Struct

from midwatch.core.clock import instant
from midwatch.core.errors import NotFound
from midwatch.core.rules import MemoryRules
from midwatch.core.schedules import Source
from midwatch.core.states import MessageState
from midwatch.core.timing import Timing
from midwatch.core.work import BACKUPS, CHILDREN, JOBS, OURS, Problem
from midwatch.store.background.schedules import Row
from midwatch.store.database import Connection


class Run(Struct, frozen=True):
    id: str
    state: MessageState
    reason: str | None


class Listed(Struct, frozen=True, kw_only=True):
    name: str
    source: Source
    state: str
    error: str | None
    timing: Timing | None
    text: str
    to: str | None
    settled_at: datetime
    next_at: datetime | None
    last_run: Run | None


class Version(Struct, frozen=True):
    version: int
    at: datetime
    why: str
    chars: int


class Remembered(Struct, frozen=True, kw_only=True):
    conversation: str
    notes: str
    version: int
    version_in_prompt: int
    read_chars: int
    total_chars: int
    next_at: datetime | None
    last_run: Run | None
    versions: list[Version]


def schedules(db: Connection, after: str, limit: int) -> list[Listed]:
    found = db.run("schedules_listed", after=after, limit=limit)
    return [_listed(Row(*columns), state, reason) for *columns, state, reason in found]


def _listed(row: Row, state: MessageState | None, reason: str | None) -> Listed:
    plan = row.decoded()
    return Listed(
        name=row.name,
        source=row.source,
        state="ended" if row.state == "active" and row.next_at is None else row.state,
        error=row.error,
        timing=plan.timing if plan else None,
        text=plan.text[:500] if plan else "",
        to=(plan and plan.envelope.background.to) or row.owner,
        settled_at=instant(row.settled_at),
        next_at=instant(row.next_at) if row.next_at and row.state == "active" else None,
        last_run=Run(row.last_run, state, reason) if row.last_run and state else None,
    )


def runs(db: Connection, name: str, limit: int) -> list[str]:
    """The ids of its latest runs and skips, oldest first."""
    return [run for (run,) in db.run("latest_ids", conversation=JOBS + name, limit=limit)][::-1]


def troubles(db: Connection) -> list[Problem]:
    gone = "it is no longer in the config. If that is meant, run `midwatch schedules remove`"
    found = [
        Problem(f"schedule-{state}", f"{name} does not run: {error or gone}")
        for name, state, error in db.run("schedules_troubled")
    ]
    return found + [
        Problem("backup-failing", f"{conversation.removeprefix(JOBS)}: {reason}")
        for conversation, reason in db.run("chores_failing")
        if conversation.startswith(BACKUPS)
    ]


def result(db: Connection, message: str) -> str:
    """Only a child's, since the agent's token may ask for it."""
    if not any(row[1].startswith(CHILDREN) for row in db.run("views_by_id", ids=[message])):
        raise NotFound(f"there is no delegated task's result {message!r}")
    return "".join(text for _, notice, text, *_ in db.run("parts_of", ids=[message]) if not notice)


def memories(db: Connection, rules: MemoryRules, conversation: str = "") -> list[Remembered]:
    """Notes outlive their conversation's history, and so may have no progress to show."""
    progress = {row[0]: row[1:] for row in db.run("memories_listed", conversation=conversation)}
    scopes = {scope for (scope,) in db.run("notes_scopes")}
    if conversation:
        names = {conversation} if progress or rules.scope(conversation) in scopes else set()
    else:
        names = progress.keys() | {scope for scope in scopes if not scope.startswith(OURS)}
    nothing = (0, 0, None, None, None, None)
    return [_remembered(db, rules, name, *progress.get(name, nothing)) for name in sorted(names)]


def _remembered(
    db: Connection,
    rules: MemoryRules,
    conversation: str,
    read_to: int,
    ends: int,
    due_at: int | None,
    run: str | None,
    state: MessageState | None,
    reason: str | None,
) -> Remembered:
    scope = rules.scope(conversation)
    version, notes = next(iter(db.run("latest_notes", scope=scope)), (0, ""))
    shown = db.run("shown_notes", conversation=conversation, scope=scope)
    versions = db.run("notes_versions", scope=scope)
    return Remembered(
        conversation=conversation,
        notes=notes,
        version=version,
        version_in_prompt=shown[0][0] if shown else 0 if ends else version,
        read_chars=read_to,
        total_chars=ends,
        next_at=instant(due_at) if due_at else None,
        last_run=Run(run, state, reason) if run and state else None,
        versions=[Version(number, instant(at), why, size) for number, at, why, size in versions],
    )


def notes_at(db: Connection, scope: str, version: int) -> str:
    if not (found := db.run("notes_at", scope=scope, version=version)) and version:
        raise NotFound(f"there is no version {version} of those notes")
    return str(found[0][0]) if found else ""
