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


class Channel(Sender, Protocol):
    allow: frozenset[str]  # sender ids, or "*"

    async def open(self) -> None: ...

    async def receive(self, accept: Accept) -> None:
        """Take in messages until cancelled, surviving any outage of the platform."""

    def address(self, conversation: str) -> Address:
        """Raise InvalidInput if this channel could have no such conversation."""

    def split(self, reply: Reply) -> tuple[Part, ...]:
        """Cut a reply into parts. It may be slow: long replies are split on another thread."""

    async def fetch(self, handle: str) -> bytes:
        """Download a RemoteFile. Raise Hopeless if that can never work, else Unavailable."""

    async def typing(self, address: Address) -> None: ...

    async def hook(self, headers: Mapping[str, str], body: bytes, accept: Accept) -> int:
        """Handle a call from the platform, and give the HTTP status with which to answer it."""

    def problems(self) -> list[Problem]:
        """Why messages cannot be received now, worked out from timestamps on each call."""

    async def close(self) -> None: ...
