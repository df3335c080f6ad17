"""One call of the agent's to the Bot API, and what kind of call it is."""

import json
import re
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from midwatch.channels.telegram.api import Uploads
from midwatch.core.types import Attachment

_CAPTIONED = ("photo", "audio", "document", "video", "animation", "voice", "paidmedia")
_BARE = ("videonote", "sticker", "location", "venue", "contact", "poll", "dice", "checklist")
CAPTIONED = frozenset(f"send{kind}" for kind in _CAPTIONED)
_CREATING = CAPTIONED | {
    *(f"send{kind}" for kind in (*_BARE, "message", "richmessage", "mediagroup")),
    *("sendinvoice", "sendgame", "copymessages", "forwardmessages"),
    "copymessage",
    "forwardmessage",
}
_SEVERAL = {
    "sendmediagroup": "media",
    "copymessages": "message_ids",
    "forwardmessages": "message_ids",
}
_SIGNS_OF_WORK = ("sendchataction", "sendmessagedraft", "sendrichmessagedraft")


def number(value: object) -> int | None:
    """Telegram takes a number as a string too."""
    if type(value) in (int, str) and re.fullmatch(r"-?[0-9]{1,18}", str(value).strip()):
        return int(str(value))
    return None


class Call(Struct, frozen=True):
    method: str  # as the agent spelt it
    params: dict[str, Any]
    as_form: bool = False
    uploads: Uploads = ()

    @property
    def name(self) -> str:
        return self.method.lower()

    @property
    def chat_id(self) -> int | None:
        """None also for a @name, of which we could not tell whose line it belongs in."""
        return number(self.params.get("chat_id")) or None

    @property
    def creates(self) -> bool:
        return self.name in _CREATING

    @property
    def edits(self) -> bool:
        return self.name.startswith("editmessage")

    @property
    def deletes(self) -> bool:
        return self.name in ("deletemessage", "deletemessages")

    @property
    def shows_work(self) -> bool:
        return self.name in _SIGNS_OF_WORK

    @property
    def count(self) -> int:
        """Of the messages that it makes."""
        several = self.nested(_SEVERAL.get(self.name, ""))
        return min(max(len(several), 1), 100) if isinstance(several, list) else int(self.creates)

    @property
    def makes_several(self) -> bool:
        return self.name in _SEVERAL

    def nested(self, key: str) -> Any:
        """A list or an object, which may have come as JSON inside a string."""
        value = self.params.get(key)
        try:
            return json.loads(value) if isinstance(value, str) else value
        except (ValueError, RecursionError):
            return value

    def changed(self, **changes: object) -> Self:
        """None takes a parameter out."""
        params = {k: v for k, v in (self.params | changes).items() if changes.get(k, k) is not None}
        return replace(self, params=params)

    def layout(self, ticket: str) -> str:
        fields = [field for field, _ in self.uploads]
        return json.dumps([ticket, self.method, self.params, self.as_form, fields])


def ticket_of(layout: str) -> str:
    return str(json.loads(layout)[0])


def stored_call(layout: str, files: list[Attachment]) -> Call:
    _, method, params, as_form, fields = json.loads(layout)
    return Call(method, params, as_form, list(zip(fields, files, strict=True)))
