"""Reading: messages as callers see them, their stories, and the state of the whole."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from midwatch.core import history
from midwatch.core.clock import instant
from midwatch.core.errors import NotFound
from midwatch.core.states import MESSAGE_MOVES, MESSAGE_STATES, MOVING, Lane, MessageState
from midwatch.core.types import Attachment, Exchange, FileInfo, Message, SentPart
from midwatch.core.work import BACKGROUND, Address, Problem
from midwatch.store import journal
from midwatch.store.background.views import troubles
from midwatch.store.database import Connection, Row
from midwatch.store.journal import Chain
from midwatch.store.meter.views import refusing


class Step(Struct, frozen=True):
    at: datetime
    event: str
    detail: dict[str, Any]
    note: str | None


class Story(Message, frozen=True, kw_only=True):
    journal: list[Step]


class Unsettled(Struct, frozen=True):
    """A message that is open or a dead letter, without its content."""

    seq: int
    id: str
    conversation: str
    reason: str | None
    since: int  # when it came, or was last given to the agent again by the operator
    has_reply: bool
    patient_until: int | None = None  # background work may wait or run until then


class Line(Struct, frozen=True):
    """The heads of a lane's conversations, or of a channel's chats."""

    count: int
    longest_s: float
    error: str | None = None


class Overview(Struct, frozen=True):
    messages: dict[MessageState, int]
    waiting: dict[Lane, Line]
    running: dict[Lane, Line]
    sending: dict[str, Line]
    parked: dict[str, str]
    journal: list[Chain]
    put_off: dict[str, Line] = {}  # the message that has waited longest for another try
    unknown_effects: int = 0
    pending_approvals: int = 0
    troubles: list[Problem] = []  # of schedules and of the meter
    nodes: dict[str, float] = {}  # on PostgreSQL: each gateway, and the seconds since its last beat


def by_id(db: Connection, ids: list[str]) -> list[Message | None]:
    found = {message.id: message for message in complete(db, db.run("views_by_id", ids=ids))}
    return [found.get(message_id) for message_id in ids]


def at_rest(db: Connection, ids: list[str]) -> list[Message | bool]:
    """Of one that is missing or still moving it says only whether it exists, which costs less."""
    found = {row[0]: row for row in db.run("views_by_id", ids=ids)}
    whole = {m.id: m for m in complete(db, [r for r in found.values() if r[2] not in MOVING])}
    return [whole.get(message_id, message_id in found) for message_id in ids]


def page(db: Connection, states: Sequence[MessageState], after: int, limit: int) -> list[Message]:
    if all(MESSAGE_MOVES[state] for state in states):  # open work has an index of its own
        found = [
            row
            for state in set(states)
            for row in db.run("open_views_after", state=state, after=after, limit=limit)
        ]
        return complete(db, sorted(found, key=lambda row: row[-2])[:limit])
    return complete(db, db.run("views_after", states=list(states), after=after, limit=limit))


def unsettled(db: Connection, state: MessageState, after: int, limit: int) -> list[Unsettled]:
    found = db.run("unsettled_after", state=state, after=after, limit=limit)
    own = [message for _, message, *_, origin in found if origin in BACKGROUND]
    until = _patience(db, own) if own and state in ("queued", "running") else {}
    return [
        Unsettled(seq, message, conversation, reason, since, bool(has_reply), until.get(message))
        for seq, message, conversation, reason, since, has_reply, _ in found
    ]


def _patience(db: Connection, ids: list[str]) -> dict[str | None, int]:
    """When the `within_s` of each one's latest move runs out."""
    entries = (journal.Entry(*row) for row in db.run("entries_of", ids=ids))
    given = ((entry, _detail(entry.detail).get("within_s")) for entry in entries)
    return {e.message: e.at + 1000 * within_s for e, within_s in given if isinstance(within_s, int)}


def before_latest(db: Connection, states: Sequence[MessageState], count: int) -> int:
    """The `after` from which `page` gives the latest `count` messages."""
    found = db.run("latest_seqs", states=list(states), limit=count)
    return int(found[-1][0]) - 1 if found else 0


def changed(db: Connection, conversation: str, after: int, limit: int) -> list[Message]:
    found = db.run("views_changed", conversation=conversation, after=after, limit=limit)
    return complete(db, found)


def complete(db: Connection, found: list[Row]) -> list[Message]:
    if not (ids := [row[0] for row in found]):
        return []
    files: dict[int, FileInfo] = {}
    inbound: defaultdict[str, list[FileInfo]] = defaultdict(list)
    for message, outbound, *info in db.run("file_infos", ids=ids):
        files[info[0]] = FileInfo(*info)
        if not outbound:
            inbound[message].append(files[info[0]])
    parts: defaultdict[tuple[str, int], list[SentPart]] = defaultdict(list)
    for message, notice, text, state, receipt, error, file in db.run("parts_of", ids=ids):
        parts[message, notice].append(
            SentPart(
                text=text, state=state, receipt=receipt, error=error, attachment=files.get(file)
            )
        )
    return [_message(row, parts[row[0], 0], parts[row[0], 1], inbound[row[0]]) for row in found]


def _message(
    row: Row, replies: list[SentPart], notices: list[SentPart], files: list[FileInfo]
) -> Message:
    message_id, conversation, state, reason, text, channel, origin, sender = row[:8]
    lane, attempts, merged_into, received_at, seq, revision = row[8:]
    return Message(
        id=message_id,
        conversation=conversation,
        state=state,
        reason=reason,
        text=text,
        replies=tuple(replies),
        notices=tuple(notices),
        attachments=tuple(files),
        channel=channel,
        origin=origin,
        sender=sender,
        lane=lane,
        attempts=attempts,
        merged_into=merged_into,
        received_at=instant(received_at),
        seq=seq,
        revision=revision,
    )


def story(db: Connection, message_id: str) -> Story:
    (message,) = by_id(db, [message_id])
    if message is None:
        raise NotFound(f"there is no message {message_id!r}")
    entries = (journal.Entry(*row) for row in db.run("entries_of", ids=[message_id]))
    steps = [Step(instant(e.at), e.event, _detail(e.detail), e.note) for e in entries]
    return Story(**asdict(message), journal=steps)


def _detail(text: str) -> dict[str, Any]:
    """An altered entry must not hide the rest of the story; verifying the journal reports it."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except ValueError:
        return {"unreadable": text}


def file(db: Connection, file_id: int) -> Attachment:
    if found := db.run("file_by_id", id=file_id):
        return Attachment(*found[0])
    raise NotFound(f"there is no file {file_id}, or it has not been fetched yet")


def exchanges(db: Connection, conversation: str, end: int, limit: int) -> tuple[Exchange, ...]:
    found = db.run("history", conversation=conversation, cut=history.window_start(end, limit))
    files: defaultdict[str, list[Attachment]] = defaultdict(list)
    for message, _, name, kind, _, data in db.run("inbound_files", ids=[row[0] for row in found]):
        files[message].append(Attachment(name, data, kind))
    return tuple(
        Exchange(text, reply, tuple(files[message]), sender_name, quoted)
        for message, text, reply, sender_name, quoted in found
    )


def conversation_exists(db: Connection, address: Address) -> bool:
    names = {"channel": address.channel, "conversation": address.conversation}
    return bool(db.run("conversation_exists", **names))


def rate_limited(db: Connection, channel: str, chat: str, now: int) -> bool:
    return any(c in (chat, "") for c, _ in db.run("limited_chats", channel=channel, now=now))


def counts(db: Connection) -> dict[MessageState, int]:
    counters = dict(db.run("counters"))
    return {state: counters.get(state, 0) for state in MESSAGE_STATES}


def overview(db: Connection, now: int, halted: Sequence[str] = ()) -> Overview:
    def line(count: int, since: int, error: str | None = None) -> Line:
        return Line(count, max(now - since, 0) / 1000, error)

    lanes = db.run("lane_waits", halted=list(halted))
    put_off = db.run("longest_put_off", halted=list(halted))
    ((unknown_effects, pending_approvals),) = db.run("gate_waits")
    return Overview(
        messages=counts(db),
        waiting={lane: line(*rest) for lane, state, *rest in lanes if state == "queued"},
        running={lane: line(*rest) for lane, state, *rest in lanes if state == "running"},
        sending={channel: line(*rest) for channel, *rest in db.run("send_lines")},
        parked=dict(db.run("parked_chats")),
        journal=journal.chains(db),
        put_off={message: line(1, *rest) for message, *rest in put_off},
        unknown_effects=unknown_effects,
        pending_approvals=pending_approvals,
        troubles=troubles(db) + refusing(db, now),
        nodes={node: max(now - beat_at, 0) / 1000 for node, beat_at, _ in db.run("nodes")},
    )
