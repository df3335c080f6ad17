"""What the gateway's routes take, where no lower package has a type for it."""

from typing import Any

from msgspec import Struct

from midwatch.core.states import Lane
from midwatch.core.types import Attachment


class Post(Struct, forbid_unknown_fields=True):
    conversation: str
    text: str
    attachments: tuple[Attachment, ...] = ()


class Submission(Post):
    sender: str = ""
    bot: bool = False
    lane: Lane = "chat"


class NewClaim(Struct, forbid_unknown_fields=True):
    name: str
    text: str
    values: dict[str, Any] = {}


class Conversation(Struct, forbid_unknown_fields=True):
    conversation: str


class Reversion(Conversation):
    version: int | None = None


class Resolution(Struct, forbid_unknown_fields=True):
    done: bool


class Approve(Struct, forbid_unknown_fields=True):
    approve: bool
