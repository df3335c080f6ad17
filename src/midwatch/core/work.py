"""What passes between channels, the store, turns and the outbox."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from midwatch.core import limits
from midwatch.core.errors import InvalidInput, TooLarge
from midwatch.core.states import Lane, MessageState
from midwatch.core.types import Attachment, Exchange, Reply, Result, Silence

if TYPE_CHECKING:
    from midwatch.core.schedules import Appointment

# The channel whose clients fetch their replies, so that a stored reply is its own receipt.
LOCAL = "http"
# The whole of a reply that means "I choose to say nothing".
NO_REPLY = "NO_REPLY"
# After a channel's name: the line in which an agent's own calls to that platform wait.
RELAYED = "+relay"

# How the gateway's own conversations begin.
OURS = "midwatch/"
JOBS, CHILDREN, MEMORIES = f"{OURS}schedule/", f"{OURS}agent/", f"{OURS}memory/"
BACKUPS = (f"{JOBS}backup:", f"{JOBS}shield:")

Origin = Literal[
    "person", "bot", "stop", "post", "schedule", "command", "child", "callback", "chore", "memory"
]
# Messages that the gateway makes itself. A callback is a follow-up, or a child's result.
BACKGROUND: Mapping[str, Lane] = {
    "schedule": "scheduled",
    "command": "scheduled",
    "child": "follow-up",
    "callback": "follow-up",
    "chore": "maintenance",
    "memory": "maintenance",
}


class Address(Struct, frozen=True, gc=False):
    """Where replies go. The threads of one chat share its rate limit and its order of sends."""

    channel: str
    conversation: str
    chat: str


class RemoteFile(Struct, frozen=True):
    """A file that is still on the platform. Its channel fetches it before the turn."""

    name: str
    media_type: str
    handle: str


class Background(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is known about a message that the gateway made."""

    schedule: str = ""
    command: tuple[str, ...] = ()
    agent: str = ""  # a named one, in place of the gateway's own
    remembers: str = ""  # the conversation that it consolidates
    result: Result | None = None
    to: str = ""  # where its reply goes, if not to its own conversation
    tell: bool = False  # somebody there expects it, and is told if it fails
    root: str = ""  # the message that set all this going
    depth: int = 0
    late_s: float | None = None  # how long after it was due it may still begin
    behind_s: float = 0  # how much of that had gone when it was stored
    once: bool = False  # no later run will make up for it
    timeout_s: float | None = None


class Envelope(Struct, frozen=True, omit_defaults=True, gc=False):
    """What is known about a message besides its text. Stored as JSON."""

    sender_name: str = ""
    direct: bool = True
    quoted: str = ""
    reply_to: str = ""  # the platform's id for this message, where a reply should point at it
    background: Background = Background()


class Verdict(Struct, frozen=True):
    """An outcome that is known on arrival."""

    state: Literal["rejected", "silent"]
    reason: str
    unless_album: bool = False  # it does not hold if another part of its album is to be answered


class Part(Struct, frozen=True, gc=False):
    """A piece of a reply that fits one call to the platform."""

    text: str = ""
    layout: str | None = None  # the channel's own formatting data
    attachment: Attachment | None = None


class Update(Struct, frozen=True):
    """A platform's own form of a message, kept to be handed to an agent behind the relay.

    It expects an answer where the agent is known to serve its chat; elsewhere perhaps one.
    """

    id: int
    body: str
    expects: Literal["answer", "perhaps", "nothing"]


class Consent(Struct, frozen=True):
    """An approver's answer."""

    approval: str
    given: bool
    approver: str
    via: str  # "command", "console", or the chat


class Inbound(Struct, frozen=True, kw_only=True, gc=False):
    """A message on its way into the store."""

    address: Address
    text: str
    key: str | None = None  # equal keys on one channel are one message
    origin: Origin = "person"
    sender: str = ""
    lane: Lane = "chat"
    envelope: Envelope = Envelope()
    files: tuple[Attachment | RemoteFile, ...] = ()
    album: str | None = None
    sent_at_ms: int | None = None
    verdict: Verdict | None = None
    parts: tuple[Part, ...] = ()  # a post brings what it will send
    update: Update | None = None
    consent: Consent | None = None


class Accepted(Struct, frozen=True, gc=False):
    id: str
    state: MessageState
    repeat: bool = False
    same_content: bool = True


class Job(Struct, frozen=True, kw_only=True, gc=False):
    """A leased message. `fence` proves the lease when the turn is settled."""

    id: str
    fence: int
    attempt: int
    failures: int  # turns that gave a definite failure; a retry by hand does not reset it
    address: Address
    sender: str
    lane: Lane
    text: str
    envelope: Envelope
    files: tuple[tuple[int, Attachment | RemoteFile], ...]
    history_end: int
    session: str | None
    origin: Origin = "person"
    notes: str = ""
    schedules: tuple[str, ...] = ()
    hops: int = 0  # errands that have come of its root so far


class Delegation(Struct, frozen=True):
    agent: str
    task: str
    timeout_s: float


class Consolidated(Struct, frozen=True, kw_only=True):
    """A chunk of a conversation has been read."""

    start: int
    end: int
    base: int  # the version of the notes from which it began
    notes: str | None  # None if they stay as they are
    why: str  # each note that was dropped, with its reason


class Answer(Struct, frozen=True, gc=False):
    """What an agent gave back. `session` is its own name for the conversation, if it changed."""

    reply: Reply | Silence
    session: str | None = None
    cut_short: bool = False


class Finished(Struct, frozen=True, kw_only=True, gc=False):
    """The turn produced `parts`, or a silence."""

    parts: tuple[Part, ...] = ()
    silence: str | None = None
    exchange: Exchange | None = None  # to append to the history
    session: str | None = None
    errands: "tuple[Delegation | Appointment, ...]" = ()
    consolidated: Consolidated | None = None


class Unfinished(Struct, frozen=True):
    """The turn produced nothing.

    failed: a definite failure. timeout and crashed: the agent may still have done the work.
    hopeless: a failure that no retry mends. deferred: it never began. held: it needs a person.
    """

    kind: Literal["failed", "timeout", "crashed", "hopeless", "deferred", "held"]
    error: str
    wait_s: float = 0
    notice: str | None = None  # for the sender, in place of the usual one


TurnResult = Finished | Unfinished


class Send(Struct, frozen=True, kw_only=True):
    """A leased outbound part."""

    seq: int
    fence: int
    key: str  # the same on every try: the platform's idempotency key, where it has one
    address: Address
    part: Part
    reply_to: str
    doubt_since_ms: int | None  # when the first try with an unknown outcome was recorded
    insist: bool  # never held: a person asked for it again, or it is a notice, whose repeat is safe
    message: str = ""


class Delivered(Struct, frozen=True):
    receipt: str
    rest_s: float = 0  # how long the chat should be left alone before its next send


class Undelivered(Struct, frozen=True):
    """A send without a receipt.

    refused: certainly not sent, and worth another try. limited: the same, after `wait_s`.
    unknown: perhaps sent. held: perhaps sent, and left for a person to decide.
    rejected: this part will never be taken. unreachable: nor will any other for this chat.
    """

    kind: Literal["refused", "limited", "unknown", "held", "rejected", "unreachable"]
    error: str
    wait_s: float = 0


SendResult = Delivered | Undelivered


class Seen(Struct, frozen=True, kw_only=True):
    """A message as the platform shows it to someone else."""

    id: str  # as the channel has it for `Inbound.key`, and for a receipt
    at_ms: int
    sender: str  # as `allow` has it
    by_person: bool  # False for bots, and for whatever a channel would not store
    thread: str = ""
    mentions: frozenset[str] = frozenset()


class Problem(Struct, frozen=True):
    code: str
    detail: str


def callback_envelope(job: Job) -> Envelope:
    """For a message that carries on where `job` leaves off."""
    ours = job.envelope.background
    background = Background(
        agent=ours.agent,
        to=ours.to,
        tell=ours.tell or job.origin == "person",
        root=ours.root or job.id,
        depth=ours.depth,
    )
    return Envelope(direct=job.envelope.direct, background=background)


def check_attachments(attachments: tuple[Attachment, ...]) -> None:
    if len(attachments) > limits.ATTACHMENTS:
        raise TooLarge(f"{len(attachments)} attachments; the limit is {limits.ATTACHMENTS}")
    for file in attachments:
        if not isinstance(file, Attachment) or not isinstance(file.data, bytes):
            raise InvalidInput("each attachment must be a midwatch.Attachment holding bytes")
        limits.check_name("an attachment's name", file.name)
        limits.check_name("an attachment's media_type", file.media_type)
    size = sum(len(file.data) for file in attachments)
    if size > limits.ATTACHMENT_BYTES:
        raise TooLarge(f"attachments of {size:,} bytes; the limit is {limits.ATTACHMENT_BYTES:,}")
