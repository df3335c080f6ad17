"""What the gateway needs from an agent and from a channel, and what an agent gets of the meter."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol

from midwatch.core.errors import Unavailable
from midwatch.core.types import Reply, Turn
from midwatch.core.work import (
    Accepted,
    Address,
    Answer,
    Delivered,
    Inbound,
    Job,
    Part,
    Problem,
    Seen,
    Send,
    SendResult,
)

# Stores a batch. A channel may acknowledge only those messages that come back Accepted.
Accept = Callable[[Sequence[Inbound]], Awaitable[list[Accepted | Unavailable]]]


class Labels(NamedTuple):
    """Whose model call it is, as far as the caller says."""

    conversation: str | None = None
    lane: str = ""
    message: str | None = None  # only for a turn of the gateway's own


class ModelCall(Protocol):
    """A call that the meter has let through, and must be told about."""

    def answered(self, status: int) -> None: ...

    def feed(self, chunk: bytes) -> None: ...


# Takes the request's body. Raises CallRefused, or Unavailable if a budget cannot be checked.
Metering = Callable[[bytes, Labels], AbstractAsyncContextManager[ModelCall]]


class Agent:
    """Only `run` must be overridden."""

    wants_history: bool = False

    async def open(self) -> None:
        """Raise ConfigError if it can never work. Merely being down is no reason to."""

    async def check(self) -> None:
        """Raise AgentDown if a turn could not begin now. Must not cost a model call."""

    async def run(self, turn: Turn, job: Job) -> Answer:
        """Raise AgentDown if the turn never began, else TurnFailed. Stop when cancelled."""
        raise NotImplementedError

    async def close(self) -> None:
        """Release whatever `open` and turns took."""


class Sender(Protocol):
    """The half of a channel that the outbox uses."""

    on_unknown: Literal["resend", "hold"]

    async def send(self, send: Send, mark: str | None) -> SendResult:
        """Make one try, with `mark` shown to the reader if given. Retrying is the outbox's job."""

    async def resolve(self, send: Send) -> Delivered | Literal["safe", "unknown"]:
        """Find out what became of a send whose outcome is unknown.

        Give its receipt if reading back finds it; "safe" if it is certainly absent, or the
        platform will still recognise `send.key`; otherwise "unknown".
        """


class Inbox(Protocol):
    """A channel's way into the store. It may acknowledge only what has been stored."""

    @property
    def began_ms(self) -> int:
        """When this channel first ran on this store. Nothing said before that is for it."""

    @property
    def cursors(self) -> Mapping[str, str]:
        """Whatever `keep` was given, in this process or an earlier one."""

    async def keep(
        self, batch: Sequence[Inbound], cursors: Mapping[str, str | None] = {}
    ) -> list[Accepted]:
        """Store all of it, and set these cursors (None removes one) in the same commit. Or raise
        Unavailable, and leave the cursors. Giving a message again is always safe."""

    async def refresh(self) -> None:
        """Take in what other nodes have done to the cursors, as they may through `hook`."""

    async def accept(self, batch: Sequence[Inbound]) -> list[Accepted | Unavailable]:
        """For a channel that can acknowledge part of a batch, and keeps to the limits itself."""


class Channel:
    """It must override `address`, `split` and `send`, and `receive` or `hook`."""

    allow: frozenset[str]  # sender ids, or "*"
    on_unknown: Literal["resend", "hold"]
    preview_every_s: float | None = None  # None: it shows no previews

    async def open(self) -> None:
        """Raise ConfigError if it can never work. The platform's being down is no reason to."""

    async def receive(self, inbox: Inbox) -> None:
        """Take in messages until cancelled, surviving any outage of the platform.

        Of several nodes, one at a time runs this, and may later run it again. Any of them sends.
        """

    async def hook(
        self, headers: Mapping[str, str], body: bytes, inbox: Inbox
    ) -> int | Mapping[str, str]:
        """Handle a call from the platform. Give an HTTP status, or JSON to send with 200."""
        return 404

    def problems(self) -> list[Problem]:
        """Why messages cannot be received now, worked out from timestamps on each call."""
        return []

    def address(self, conversation: str) -> Address:
        """Raise InvalidInput if this channel could have no such conversation."""
        raise NotImplementedError

    def split(self, reply: Reply) -> tuple[Part, ...]:
        """Cut a reply into parts. It may be slow: long replies are split on another thread."""
        raise NotImplementedError

    async def send(self, send: Send, mark: str | None) -> SendResult:
        """As `Sender.send`."""
        raise NotImplementedError

    async def resolve(self, send: Send) -> Delivered | Literal["safe", "unknown"]:
        """As `Sender.resolve`. If it raises, it is asked again later, and nothing is sent."""
        return "unknown"

    async def fetch(self, handle: str) -> bytes:
        """Download a RemoteFile. Raise Hopeless if that can never work, else Unavailable."""
        raise NotImplementedError

    async def typing(self, address: Address) -> None:
        """This and the next two are courtesies, and may raise Unavailable."""

    async def preview(self, address: Address, text: str, handle: str | None) -> str | None:
        """Show up to 1,500 UTF-16 units of an unfinished reply, in place of the preview `handle`.
        Give the handle by which to edit or retract it, or None if it goes by itself."""
        return None

    async def retract(self, address: Address, handle: str) -> None:
        """Remove a preview. One that has gone already is no error."""

    async def close(self) -> None:
        """Release whatever `open` took."""


class ReadBack:
    """The witness's view of a platform. It only reads, and opens no connection for events: that
    would take messages from the agent."""

    sees_replies: bool = True  # False where only what people wrote can be seen

    async def open(self) -> None:
        """Without touching the network."""

    async def since(self, chat: str, since_ms: int) -> list[Seen]:
        """All that was written there since then, in threads too, oldest first.

        Raise Unavailable, with the cause, rather than give a list that may lack something.
        """
        raise NotImplementedError

    async def close(self) -> None:
        """Release whatever `open` took."""
