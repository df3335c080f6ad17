"""What the journal alone says of each message: whether it has an outcome, and its receipts."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from midwatch.channels.kinds import BUILT_IN
from midwatch.core.states import MESSAGE_MOVES, MessageState
from midwatch.core.work import BACKGROUND, LOCAL, OURS
from midwatch.store.journal import Entry
from midwatch.store.mending.mend import REPAIRED
from midwatch.store.restoring import RESTORED
from midwatch.store.views import Unsettled
from midwatch.witness.sources.gateway import runs
from midwatch.witness.sources.gateway.marks import Marks

_FINAL = {state for state, moves in MESSAGE_MOVES.items() if not moves}
_STARTS_KEPT = 10
_LOSSES_KEPT = 20
_CHANNELS_KEPT = 50
_NEWS_MS = 600_000


class Account(Struct, array_like=True, gc=False):
    """Kept until its message has an outcome that is in order."""

    conversation: str  # or a claim's name
    # A message's; or "gone"; or "handed" to an agent that may ignore it on purpose; or "awaiting"
    # an approval, for which its approver is asked; or "claimed", for a claim that no check covers.
    state: str
    since: int
    moved: int  # when it came to its state; or, where it was given longer, when that runs out
    reason: str | None = None
    whole: bool = False  # every entry of it has been read
    has_reply: bool = False
    awaited: list[int] = []  # the reply's parts that have no receipt
    shown: str = ""  # its text, or that of its stranded reply
    shown_at: int = 0
    patient: bool = False  # background work that waits or runs, and is not late before `moved`

    @property
    def sent(self) -> bool:
        return self.has_reply or self.state in ("delivering", "answered")

    @property
    def code(self) -> str:
        if self.state == "claimed":
            return "claim-unverified"
        of_chat = "undelivered" if self.sent else "unanswered"
        return runs.code(self.conversation, self.state, sent=self.sent) or of_chat

    @property
    def in_order(self) -> bool:
        if self.state == "answered":
            return not self.awaited and (self.has_reply or not self.whole)
        return self.state in _FINAL


class Loss(Struct, frozen=True, array_like=True):
    node: str
    at: int
    silent_ms: int


class Surgery(Struct, frozen=True, array_like=True):
    """An entry which says that the store was repaired, or put back from a backup."""

    seq: int
    at: int
    event: str
    detail: str


Dated = TypeVar("Dated", Loss, Surgery)


class Progress(Struct):
    """How far the journal has been read, and what it has shown of the gateway as a whole."""

    seq: int = 0
    hash: str = ""
    floor: int = 0  # as far as a recorded pruning explains it
    starts: list[int] = []  # those that followed no orderly stop
    stopped: bool = False
    losses: list[Loss] = []
    surgeries: list[Surgery] = []
    channels: list[str] = []
    relayed: bool = False
    backups: dict[str, tuple[int, str]] = {}  # an older gateway's that fail: since when, and why
    marks: Marks = msgspec.field(default_factory=Marks)


class _Detail(Struct, gc=False):
    new: bool = False
    conversation: str = ""
    by: str = ""
    owed: bool | None = None  # only a relay's hand-over has it
    within_s: int = 0  # how long the relay may wait for its agent, or background work may take
    send: int = 0
    text: str | None = None  # only a send's first entry has it
    notice: bool = False
    receipt: str = ""
    floor_seq: int = 0
    claim: str = ""
    name: str = ""
    job: str = ""
    origin: str = ""
    schedule: str = ""
    upto: int | None = None
    length_ms: int = 0
    node: str = ""
    silent_ms: int = 0


_decode = msgspec.json.Decoder(_Detail).decode


def news(seen: Sequence[Dated], told: Sequence[Dated] | None, now_ms: int) -> list[Dated]:
    """`told` is None at a first look, which must not page for all of the past."""
    if told is None:
        return [each for each in seen if now_ms - each.at <= _NEWS_MS]
    return [each for each in seen if each not in told]


def opened(found: Unsettled, state: MessageState, progress: Progress) -> Account:
    """For a message that is older than the first entry to be read."""
    _note_channel(found.conversation, progress)
    return Account(
        found.conversation,
        state,
        found.since,
        found.patient_until or found.since,
        found.reason,
        has_reply=found.has_reply,
        patient=found.patient_until is not None,
    )


def enter(
    entry: Entry, accounts: dict[str, Account], progress: Progress, covered: Collection[str]
) -> None:
    try:
        detail = _decode(entry.detail)
    except ValueError:  # only in an altered entry, which the chain reports
        return
    kind, _, state = entry.event.partition(".")
    if detail.schedule:
        progress.marks.enter(entry, detail.schedule, detail.upto)
    if entry.event == "clock.gap":
        _shift(accounts.values(), detail.length_ms)
    elif entry.message is None:
        _of_gateway(entry, detail, progress)
        if entry.event == "claim.recorded" and detail.name not in covered:
            accounts[detail.claim] = Account(detail.name, "claimed", entry.at, entry.at)
    elif detail.new:
        _note_channel(detail.conversation, progress)
        account = Account(detail.conversation, state, entry.at, entry.at, entry.note, whole=True)
        _allow(account, entry, detail)
        accounts[entry.message] = account
    elif kind == "message":
        if entry.message not in accounts:
            accounts[entry.message] = Account("", state, entry.at, entry.at)
        state = "handed" if detail.owed is False else "awaiting" if detail.by == "gate" else state
        _move(accounts[entry.message], state, entry, detail)
        progress.relayed |= detail.owed is not None
    elif kind == "send" and entry.message in accounts and not detail.notice:
        _send(accounts[entry.message], state, entry, detail)


def _move(account: Account, state: str, entry: Entry, detail: _Detail) -> None:
    if account.patient and state == "delivering":  # the time that it took to run was its due
        account.since = entry.at
    account.state, account.shown_at = state, 0
    _allow(account, entry, detail)
    if state != "running" or detail.owed:
        account.reason = entry.note
    if detail.by in ("operator", "approver"):  # a retry gets the whole time again
        account.since = entry.at


def _allow(account: Account, entry: Entry, detail: _Detail) -> None:
    account.patient = detail.origin in BACKGROUND and detail.within_s > 0
    account.moved = entry.at + 1000 * detail.within_s
    if account.state == "queued" and not account.patient:  # going back in line gains it no time
        account.moved = min(account.since, entry.at)


def _shift(accounts: Iterable[Account], length_ms: int) -> None:
    """The gateway's own time limits do not count a sleep or a step of the clock."""
    for account in accounts:
        if account.patient:
            account.since += length_ms
            account.moved += length_ms


def _send(account: Account, state: str, entry: Entry, detail: _Detail) -> None:
    if detail.text is not None:
        account.has_reply = True
        account.awaited.append(detail.send)
    if detail.send in account.awaited:
        if state == "delivered" and detail.receipt:
            account.awaited.remove(detail.send)
        elif account.state == "delivering":
            account.reason = entry.note or account.reason


def _of_gateway(entry: Entry, detail: _Detail, progress: Progress) -> None:
    if entry.event == "node.lost" or (entry.event == "gateway.started" and not progress.stopped):
        progress.starts = [*progress.starts, entry.at][-_STARTS_KEPT:]
    if entry.event in ("gateway.started", "gateway.stopped"):
        progress.stopped = entry.event == "gateway.stopped"
        progress.backups.clear()  # its config may have changed; it tries them all again soon
    elif entry.event == "node.lost":
        loss = Loss(detail.node, entry.at, detail.silent_ms)
        progress.losses = [*progress.losses, loss][-_LOSSES_KEPT:]
    elif entry.event in (REPAIRED, RESTORED):
        surgery = Surgery(entry.seq, entry.at, entry.event, entry.detail)
        progress.surgeries = [*progress.surgeries, surgery][-_LOSSES_KEPT:]
    elif entry.event == "backup.failed":
        since, _ = progress.backups.get(detail.job, (entry.at, ""))
        progress.backups[detail.job] = (since, entry.note or "")
    elif entry.event == "backup.done":
        progress.backups.pop(detail.job, None)
    elif entry.event == "journal.pruned":
        progress.floor = max(progress.floor, detail.floor_seq)


def _note_channel(conversation: str, progress: Progress) -> None:
    """The journal names no channel, but a channel's conversations are NAME:CHAT_ID."""
    if conversation.startswith(OURS):
        return
    name, _, chat = conversation.partition(":")
    channel = (
        name if chat[:1] == "-" or chat[:1].isdecimal() or (chat and name in BUILT_IN) else LOCAL
    )
    if channel not in progress.channels and len(progress.channels) < _CHANNELS_KEPT:
        progress.channels.append(channel)
