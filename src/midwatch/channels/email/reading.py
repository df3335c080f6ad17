"""Turns a mail into a message, with a verdict if it is to get no answer."""

import re
from typing import Literal

from msgspec import Struct

from midwatch.channels import base
from midwatch.channels.email import (
    addresses,
    authentication,
    body,
    composing,
    decoding,
    quoting,
    threads,
)
from midwatch.channels.email.head import HEADER_BYTES, Head
from midwatch.core.errors import describe
from midwatch.core.secrets import recordable
from midwatch.core.types import Attachment
from midwatch.core.work import Envelope, Inbound, RemoteFile, Verdict

MAIL_BYTES = 40_000_000
BOUNCE = "bounce: "  # how the reason for one begins
_EXCERPT_CHARS = 200
_EXCERPT_BYTES = 4_096
_SUBJECT_CHARS = 250
_FORWARD = re.compile(r"(fwd?|wg|tr|rv|转发|転送) ?[:\uff1a]", re.I)
_PREFIXED = re.compile(r"\w{1,4} ?[:\uff1a]")  # "Re:", in whatever language
_SIGNATURE = r"\n-- ?\n.*|\n(?:Sent from|Get Outlook for) [^\n]{1,80}"
_COMMAND = re.compile(rf"(/[a-z]+(?:[ _]\S+)?)\s*(?:{_SIGNATURE})?", re.S | re.I)


class Reader(Struct, frozen=True):
    channel: str
    own: str
    auth_server: str
    allow: frozenset[str]

    def is_ours(self, head: Head) -> bool:
        return head.sender == self.own and bool(threads.OUR_ID.fullmatch(head.own_id))

    def verdict(self, head: Head) -> Verdict | None:
        if head.is_too_long:
            return Verdict("rejected", f"its headers are over {HEADER_BYTES:,} bytes")
        if bounce := self.bounce(head):
            return Verdict("rejected", bounce)
        if head.sender == self.own:
            return Verdict("silent", "it is from the channel's own address")
        if sign := head.automatic:
            return Verdict("silent", f"automatic mail gets no reply ({sign})")
        if not head.sender:
            return Verdict("rejected", "its From line does not hold exactly one ASCII address")
        topmost = head.get("authentication-results") or None
        key = f"channels.{self.channel}.auth_server"
        if doubt := authentication.doubt(topmost, head.sender, self.auth_server, key):
            return Verdict("rejected", recordable(f"{head.sender} is not verified: {doubt}"))
        return None

    def bounce(self, head: Head) -> str | None:
        """What went wrong, if it reports that a mail of ours has failed."""
        if not head.is_report:
            return None
        report = decoding.decode(head.header + head.body)
        actions = {each.lower() for each in re.findall(r"(?im)^Action: *(\w+)", report)}
        named = threads.OUR_ID.finditer(report)
        ours = next((each[0] for each in named if each[2] == addresses.domain(self.own)), None)
        # Some servers replace the Message-ID. A From line alone is in bounces of forged spam too.
        returned = report[len(head.header) :]
        is_from_us = self.own in returned and ": ".join(composing.NO_AUTO_REPLIES) in returned
        if not (ours or is_from_us) or (actions and "failed" not in actions):
            return None
        to = _field(report, "Final-Recipient") or _field(report, "X-Failed-Recipients")
        cause = _field(report, "Diagnostic-Code") or _field(report, "Status") or head.subject
        return recordable(
            f"{BOUNCE}{ours or 'our mail'} did not reach {to or 'its reader'}: {cause}"
        )

    def is_allowed(self, head: Head) -> bool:
        return bool(self.allow & {"*", head.sender})

    def unanswered(self, head: Head, verdict: Verdict) -> Inbound:
        """Its From line may be forged, so it gets neither that sender's name nor conversation."""
        return Inbound(
            address=base.address(self.channel, "unanswered"),
            text=_excerpt(head),
            key=head.key,
            origin="bot" if head.automatic else "person",
            sender=f"unverified:{head.sender}",
            sent_at_ms=head.arrived_ms,
            verdict=verdict,
        )

    def message(self, head: Head, data: bytes | None) -> Inbound:
        """`data` is the whole mail. It is None for a stranger's, which the gateway will reject
        unless it is an approver's answer."""
        try:
            text, quoted, files = _read(head, data or _start(head))
        except Exception as error:  # noqa: BLE001 (recorded; it must not hold up the mail behind it)
            return self._unusable(head, "rejected", f"it cannot be read: {describe(error)}")
        if data and not (text.strip() or files):
            return self._unusable(head, "silent", "it is empty")
        subject, references = head.subject[:_SUBJECT_CHARS], threads.shortened(head.references)
        parent = threads.Parent(subject, references, head.arrived_ms)
        thread = threads.thread_of(head.references, head.key)
        return Inbound(
            address=base.address(self.channel, head.sender, thread),
            text=text,
            key=head.key,
            sender=head.sender,
            envelope=Envelope(head.name, quoted=quoted, reply_to=parent.dump() if data else ""),
            files=files if data else (),
            sent_at_ms=head.arrived_ms,
        )

    def unfetched(self, key: str, reason: str) -> Inbound:
        address = base.address(self.channel, "unanswered")
        verdict = Verdict("rejected", recordable(reason))
        return Inbound(address=address, text="", key=key, verdict=verdict)

    def _unusable(self, head: Head, state: Literal["rejected", "silent"], reason: str) -> Inbound:
        return self.unanswered(head, Verdict(state, recordable(reason)))


def _read(head: Head, data: bytes) -> tuple[str, str, tuple[Attachment | RemoteFile, ...]]:
    if len(data) > MAIL_BYTES:
        # Fetching this fails, which makes a dead letter and tells the sender.
        return _excerpt(head), "", (RemoteFile("mail.eml", "message/rfc822", "too large"),)
    text, files = body.contents(data)
    is_answer = bool(head.ancestors) and not _FORWARD.match(head.subject)
    text, quoted = quoting.split(text) if is_answer else (text, "")
    if command := _COMMAND.fullmatch(text):
        return command[1], quoted, files
    if head.subject and not (is_answer and _PREFIXED.match(head.subject) and (text or files)):
        text = f"Subject: {head.subject}\n\n{text}".rstrip()
    return text, quoted, files


def _start(head: Head) -> bytes:
    """Anyone can send a mail, so little of it is parsed."""
    return head.header + head.body[:_EXCERPT_BYTES]


def _excerpt(head: Head) -> str:
    try:
        text, _ = body.contents(_start(head))
    except Exception as error:  # noqa: BLE001 (it takes the place of the text)
        text = f"[It cannot be read: {type(error).__name__}]"
    subject = f"Subject: {head.subject}\n\n" if head.subject else ""
    return (subject + text)[:_EXCERPT_CHARS].rstrip()


def _field(report: str, name: str) -> str:
    found = re.search(rf"(?im)^{name}:(?: *[\w-]+;)?(.*(?:\n[ \t].*)*)", report)
    return decoding.one_line(found[1])[:_EXCERPT_CHARS] if found else ""
