"""The only code that changes the state of a message or a send.

Each move is checked against the transition table, journalled, and followed by whatever keeps the
lines moving. Messages stand in line per conversation and sends per chat; only a line's head is
ever leased, which is what keeps order.
"""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from midwatch.core.states import (
    MESSAGE_MOVES,
    SEND_MOVES,
    IllegalMove,
    MessageState,
    SendState,
)
from midwatch.core.types import Attachment
from midwatch.core.work import (
    BACKGROUND,
    LOCAL,
    Address,
    Background,
    Envelope,
    Origin,
    Part,
    RemoteFile,
)
from midwatch.store.journal import digest
from midwatch.store.tx import Tx

decode_envelope = msgspec.json.Decoder(Envelope).decode
_BACKGROUND_WAIT_S, _CHORE_WAIT_S = 3_600, 43_200


class MessageRow(Struct, gc=False):
    """The columns of `message_row`, in order."""

    seq: int
    id: str
    channel: str
    conversation: str
    chat: str
    origin: Origin
    envelope: str
    state: MessageState
    reason: str | None = None
    revision: int = 0
    attempts: int = 0
    failures: int = 0
    crashes: int = 0
    told: int = 0
    fence: int | None = None
    fresh_at: int = 0
    head_at: int | None = None
    due_at: int = 0
    closed_at: int | None = None

    @property
    def address(self) -> Address:
        return Address(self.channel, self.conversation, self.chat)

    @property
    def background(self) -> Background:
        return decode_envelope(self.envelope).background


class SendRow(Struct, gc=False):
    """The columns of `send_row`, in order."""

    seq: int
    message: str
    notice: int
    channel: str
    conversation: str
    chat: str
    state: SendState
    in_line: int
    head_at: int | None
    due_at: int
    fence: int | None
    tries: int
    failing_since: int | None
    doubt_since: int | None
    insist: int
    receipt: str | None
    error: str | None


def messages(tx: Tx, query: str, /, **params: object) -> list[MessageRow]:
    return [MessageRow(*row) for row in tx.run(query, **params)]


def sends(tx: Tx, query: str, /, **params: object) -> list[SendRow]:
    return [SendRow(*row) for row in tx.run(query, **params)]


def enter(tx: Tx, row: MessageRow, before: MessageState | None, **detail: object) -> None:
    """Account for `row` having come to its state. The caller writes the row."""
    if row.state not in MESSAGE_MOVES[before]:
        raise IllegalMove(f"message {row.id}: {before} -> {row.state}")
    if before:
        tx.counters[before] -= 1
    tx.counters[row.state] += 1
    row.closed_at = None if MESSAGE_MOVES[row.state] else tx.now
    row.revision = tx.next_number()
    tx.conversations.add(row.conversation)
    if row.origin != "person":
        detail["origin"] = row.origin
    if row.origin in BACKGROUND:
        tx.conversations.add(row.chat)
        if row.state in ("queued", "running"):
            detail["within_s"] = round(_patience_s(tx, row))
    tx.record(f"message.{row.state}", row.id, row.reason, **detail)


def _patience_s(tx: Tx, row: MessageRow) -> float:
    """For the witness: nobody sits waiting for background work, and it may rightly be slow."""
    if row.state == "running":
        return (row.background.timeout_s or tx.rules.turns.timeout_s) + 60
    is_chore = BACKGROUND[row.origin] == "maintenance"
    return _CHORE_WAIT_S if is_chore else max(_BACKGROUND_WAIT_S, row.background.late_s or 0)


def move(
    tx: Tx,
    row: MessageRow,
    state: MessageState,
    reason: str | None = None,
    *,
    due_at: int = 0,
    **detail: object,
) -> None:
    before, row.state, row.reason, row.due_at = row.state, state, reason, due_at
    enter(tx, row, before, **detail)
    row.fence = row.revision if state == "running" else None
    if state != "running" and (state != "queued" or row.origin == "callback"):
        row.head_at = None
    tx.defer("save_message", asdict(row))
    if row.head_at is None:
        tx.defer("promote_message", {"conversation": row.conversation, "now": tx.now})


def move_send(
    tx: Tx, row: SendRow, state: SendState, error: str | None = None, *, stay_in_line: bool = True
) -> None:
    if state not in SEND_MOVES[row.state]:
        raise IllegalMove(f"send {row.seq}: {row.state} -> {state}")
    row.state = state
    row.in_line = int(stay_in_line and state not in ("delivered", "dead"))
    row.fence = tx.next_number() if state == "sending" else None
    if state != "sending":
        row.error = error
    if state == "unknown":
        row.doubt_since, row.insist = row.doubt_since or tx.now, 0
    if not row.in_line:
        row.head_at, row.due_at = None, 0
    receipt = {"receipt": row.receipt} if row.receipt else {}
    tx.record(f"send.{state}", row.message, error, send=row.seq, **receipt)
    tx.defer("save_send", asdict(row))
    if row.head_at is None:
        tx.defer("promote_send", {"channel": row.channel, "chat": row.chat, "now": tx.now})


def withdraw(tx: Tx, row: SendRow, reason: str) -> None:
    """Take a send out of line. One that may have arrived is never called dead."""
    move_send(tx, row, "unknown" if row.doubt_since else "dead", reason, stay_in_line=False)


def state_with_reply(address: Address) -> MessageState:
    return "answered" if address.channel == LOCAL else "delivering"


def add_sends(
    tx: Tx,
    row: MessageRow,
    parts: Sequence[Part],
    *,
    notice: bool = False,
    receipt: str | None = None,
) -> None:
    """With a `receipt` they have been delivered already."""
    receipt = "stored" if row.channel == LOCAL else receipt
    state: SendState = "delivered" if receipt else "pending"
    reply_to = "" if receipt else decode_envelope(row.envelope).reply_to
    to = (row.origin in BACKGROUND and row.background.to) or row.conversation
    for part in parts:
        seq = tx.next_number()
        detail: dict[str, object] = {"send": seq, "text": digest(part.text)}
        file = None
        if part.attachment:
            (file,) = add_files(tx, row.id, [part.attachment], outbound=True)
            detail["file"] = digest(part.attachment.data)
        if receipt:
            detail["receipt"] = receipt
        if notice:
            detail["notice"] = True
        columns = {
            "seq": seq,
            "message": row.id,
            "notice": int(notice),
            "channel": row.channel,
            "conversation": to,
            "chat": row.chat,
            "state": state,
            "in_line": int(not receipt),
            "receipt": receipt,
            "reply_to": reply_to,
            "file": file,
            "layout": part.layout,
            "text": part.text,
        }
        tx.defer("insert_send", columns)
        tx.record(f"send.{state}", row.id, **detail)
        reply_to = ""  # only the first part quotes the question
    if not receipt:
        tx.defer("promote_send", {"channel": row.channel, "chat": row.chat, "now": tx.now})


def add_files(
    tx: Tx, message: str, files: Iterable[Attachment | RemoteFile], *, outbound: bool
) -> list[int]:
    ids = []
    for file in files:
        ids.append(tx.next_number())
        columns = {
            "id": ids[-1],
            "message": message,
            "outbound": int(outbound),
            "name": file.name,
            "media_type": file.media_type,
            "handle": file.handle if isinstance(file, RemoteFile) else None,
            "data": file.data if isinstance(file, Attachment) else None,
        }
        tx.defer("insert_file", columns)
    return ids


def tell(tx: Tx, row: MessageRow, notice: str) -> None:
    """Only people are told: a notice to a bot is how two bots come to talk for ever."""
    if row.origin in BACKGROUND and row.background.tell:
        notices = tx.rules.notices  # the others speak of "your message"
        notice = notice if notice in (notices.approval, notices.unapproved) else notices.background
    elif row.origin != "person":
        return
    add_sends(tx, row, [Part(notice.replace("{id}", row.id))], notice=True)


def unpark(tx: Tx, address: Address) -> None:
    if address.channel != LOCAL and tx.run("unpark", channel=address.channel, chat=address.chat):
        tx.record("chat.unparked", chat=address.chat)
