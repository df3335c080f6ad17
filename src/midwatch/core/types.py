"""What agents and embedding programs see. These types are public."""

from collections.abc import Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Literal, Self

from msgspec import Struct

from midwatch.core import limits
from midwatch.core.files import read_bounded
from midwatch.core.states import Lane, MessageState, SendState

Status = Literal["done", "silent", "failed", "timeout", "cancelled"]


class Attachment(Struct, frozen=True):
    """A file, held whole in memory."""

    name: str
    data: bytes
    media_type: str = "application/octet-stream"

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> Self:
        """Read the file now. It may be deleted afterwards: the gateway sends its own copy."""
        import mimetypes

        file = Path(path)
        media_type = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
        return cls(file.name, read_bounded(file, limits.ATTACHMENT_BYTES), media_type)

    def __repr__(self) -> str:
        return f"Attachment({self.name!r}, <{len(self.data):,} bytes>, {self.media_type!r})"


class Exchange(Struct, frozen=True, gc=False):
    """An earlier message and the agent's reply to it, which is None after a silence."""

    text: str
    reply: str | None
    attachments: tuple[Attachment, ...] = ()
    sender_name: str = ""
    quoted: str = ""


class Result(Struct, frozen=True, kw_only=True):
    """What came of a delegated task. `midwatch.read_result(message_id)` gives the whole of it."""

    agent: str
    status: Status
    summary: str
    chars: int  # of the whole, which only a task that is done has
    message_id: str


class Turn(Struct, frozen=True, kw_only=True):
    """One attempt at a message. A turn can run more than once; `message_id` stays the same."""

    text: str
    conversation: str = ""
    message_id: str = ""
    attempt: int = 1
    history: tuple[Exchange, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    channel: str = "http"
    sender: str = ""
    sender_name: str = ""
    direct: bool = True
    quoted: str = ""
    lane: Lane = "chat"
    notes: str = ""
    schedules: tuple[str, ...] = ()  # the names of those that this conversation's turns have set
    result: Result | None = None


class Reply(Struct, frozen=True):
    """Markdown text, files, or both."""

    text: str = ""
    attachments: Sequence[Attachment] = ()


class Silence(Struct, frozen=True):
    """A deliberate choice to send nothing. It is recorded, and is not a failure."""

    reason: str


class FileInfo(Struct, frozen=True):
    id: int
    name: str
    media_type: str
    size: int | None  # None until it has been fetched from the platform


class SentPart(Struct, frozen=True, kw_only=True):
    """One outbound part of a reply or notice."""

    text: str
    state: SendState
    receipt: str | None
    error: str | None
    attachment: FileInfo | None


class Message(Struct, frozen=True, kw_only=True):
    """A stored message as it stood when it was read."""

    id: str
    conversation: str
    state: MessageState
    reason: str | None
    text: str
    replies: tuple[SentPart, ...]
    notices: tuple[SentPart, ...]
    attachments: tuple[FileInfo, ...]
    channel: str
    origin: str
    sender: str
    lane: Lane
    attempts: int
    merged_into: str | None
    received_at: datetime
    seq: int
    revision: int
