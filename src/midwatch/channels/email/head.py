"""What the start of a mail says about it. The gateway and the witness read it alike."""

import re
from contextlib import suppress
from email.parser import BytesHeaderParser
from email.utils import getaddresses, mktime_tz, parsedate_tz
from hashlib import sha256

from midwatch.channels.email import addresses, decoding, threads

HEAD_BYTES = 131_072
HEADER_BYTES = 98_304
_KEYED_BYTES = HEAD_BYTES - HEADER_BYTES
# With the last two, a list's copy or a forgery cannot take the place of the mail itself.
_KEYED = ("from", "message-id", "date", "subject", "list-id", "authentication-results")
_BLANK_LINE = re.compile(rb"(?:\A|\n)\r?\n")
_DAEMON = re.compile(r"(mailer-daemon|postmaster)@")
_NO_REPLY = re.compile(r"(do[-_.]?not|no)[-_.]?reply[@+-]")
_TELLTALES = ("List-Id", "List-Post", "List-Unsubscribe", "X-Autoreply", "X-Autorespond")
_FROM_CHARS = 2_000


class Head:
    """Nothing in a mail can make it raise."""

    def __init__(self, data: bytes, filed_ms: int) -> None:
        end = found.end() if (found := _BLANK_LINE.search(data)) else len(data)
        self.is_too_long = end > HEADER_BYTES
        self.header, self.body = data[:end], data[end:]
        self._fields = BytesHeaderParser(policy=decoding.LENIENT).parsebytes(self.header)
        self.name, self.sender = self._author()
        self.subject = decoding.words(self.get("subject"))
        self.own_id = "".join(threads.ids(self.get("message-id"))[:1])
        named = threads.ids(self.get("references")) + threads.ids(self.get("in-reply-to"))[:1]
        self.ancestors = list(dict.fromkeys(named))
        self.arrived_ms = self._arrival(filed_ms)

    def get(self, name: str) -> str:
        """The topmost."""
        return self._fields.get(name, "")

    @property
    def key(self) -> str:
        """Not the UID, which a rebuilt mailbox changes; nor the Message-ID, which two can share."""
        fields = "\n".join(map(self.get, _KEYED)).encode() if self.own_id else self.header
        return sha256(fields + b"\0" + self.body[:_KEYED_BYTES]).hexdigest()[:32]

    @property
    def references(self) -> list[str]:
        """As an answer to it has them."""
        return [*self.ancestors, self.own_id] if self.own_id else self.ancestors

    @property
    def is_report(self) -> bool:
        """Whether a mail system wrote it, about some other mail."""
        is_typed = "delivery-status" in self.get("content-type").lower()
        return is_typed or bool(self.get("x-failed-recipients") or _DAEMON.match(self.sender))

    @property
    def automatic(self) -> str | None:
        """What shows that no person is waiting for an answer (RFC 3834)."""
        if self.is_report:
            return "a delivery report"
        if not re.match(r"no\b|$", self.get("auto-submitted"), re.I):
            return "Auto-Submitted"
        if self.get("precedence").lower() in ("bulk", "list", "junk", "auto_reply"):
            return "Precedence"
        if self.get("return-path").replace(" ", "") == "<>":
            return "an empty Return-Path"
        if _NO_REPLY.match(self.sender):
            return "a no-reply address"
        return next((name for name in _TELLTALES if name in self._fields), None)

    def _author(self) -> tuple[str, str]:
        """With two, there is no telling which of them the mail server checked."""
        lines = self._fields.get_all("from", [])
        if len(lines) == 1 and len(lines[0]) <= _FROM_CHARS:
            with suppress(RecursionError):
                named = [(name, each) for name, each in getaddresses(lines) if "@" in each]
                if len({addresses.normal(each) for _, each in named}) == 1:
                    return decoding.words(named[-1][0]), addresses.normal(named[-1][1])
        return "", ""

    def _arrival(self, filed_ms: int) -> int:
        """A restored mailbox may file old mail under today. Our server's Received line stays."""
        with suppress(ValueError, OverflowError, IndexError):
            if stamp := parsedate_tz(self.get("received").rpartition(";")[2]):
                return max(min(filed_ms, 1000 * mktime_tz(stamp)), 0)
        return filed_ms
