"""Hands one mail to the SMTP server. Only after the final dot can it have been taken."""

import re
import smtplib
import ssl
from contextlib import suppress
from typing import Literal

from midwatch.channels.email.line import Line
from midwatch.channels.email.servers import Account
from midwatch.core.errors import describe
from midwatch.core.work import Undelivered

Step = Literal["connect", "login", "sender", "recipient", "mail"]

_SILENT_S = 60
_VERDICT_WITHIN_S = 600  # RFC 5321: giving up sooner is how mail comes to be sent twice
_CHUNK_BYTES = 65_536
_LIMIT_S = 30
_QUOTA_S = 900
_STATUS = re.compile(r"[45]\.\d{1,3}\.\d{1,3}")
_TOO_FAST = re.compile(r"\brate\b|too many|throttl|^4\.(7\.28|4\.5)\b", re.I)
_HINTS = {"connect": "smtp_url", "login": "user and password", "sender": "address and user"}


async def submit(account: Account, sender: str, recipient: str, mail: bytes) -> Undelivered | None:
    """None if the server has taken responsibility for it."""
    line, session = Line(), _Session(account)
    try:
        try:
            await line.run(session.connect, sender)
            await line.run(session.offer, sender, recipient, mail)
        except smtplib.SMTPResponseException as error:
            return classify(session.step, error.smtp_code, error.smtp_error)
        except (OSError, ValueError) as error:
            return Undelivered("refused", f"SMTP at {account.host}: {describe(error)}")
        try:
            code, said = await line.run(session.commit)
        except OSError as error:
            return Undelivered("unknown", f"SMTP gave no answer to the mail: {describe(error)}")
        if 400 <= code < 600:
            return classify("mail", code, said)
        return None if code == 250 else Undelivered("unknown", f"SMTP answered {code} {said!r}")
    finally:
        line.close(session.client.sock if session.client else None, session.hang_up)


def classify(step: Step, code: int, answer: bytes | str) -> Undelivered:
    """What a refusal means depends on what was refused."""
    said = answer if isinstance(answer, str) else answer.decode(errors="replace")
    status = found[0] if (found := _STATUS.match(said)) else ""
    error = f"SMTP {code} at the {step} step: {' '.join(said.split())}"
    if status == "5.4.5":  # the day's quota
        return Undelivered("limited", error, _QUOTA_S)
    if code < 500:
        is_limit = _TOO_FAST.search(said)
        return (
            Undelivered("limited", error, _LIMIT_S) if is_limit else Undelivered("refused", error)
        )
    if code == 552 or step == "mail":
        return Undelivered("rejected", error)
    # Many servers keep their objections to the sender until they have heard the recipient.
    is_about_us = code == 530 or status.startswith("5.7.") or status in ("5.1.7", "5.1.8")
    if step != "recipient" or is_about_us:
        return Undelivered("refused", f"{error}. Check {_HINTS.get(step, _HINTS['sender'])}")
    return Undelivered(
        "unreachable" if status in ("5.1.1", "5.1.2", "5.2.1") else "rejected", error
    )


class _Session:
    """It blocks."""

    def __init__(self, account: Account) -> None:
        self.client: smtplib.SMTP | None = None
        self.step: Step = "connect"
        self._account = account

    def connect(self, sender: str) -> None:
        host, port, security, *_ = self._account
        name = sender.rpartition("@")[2]
        context = None if security == "plain" else ssl.create_default_context()
        if security == "tls":
            self.client = smtplib.SMTP_SSL(host, port, name, timeout=_SILENT_S, context=context)
        else:
            self.client = smtplib.SMTP(host, port, name, timeout=_SILENT_S)
        if security == "starttls":
            self.client.starttls(context=context)
        self.client.ehlo_or_helo_if_needed()

    def offer(self, sender: str, recipient: str, mail: bytes) -> None:
        """All but the final dot."""
        client = self.client
        assert client
        if client.has_extn("auth"):
            self.step = "login"
            client.login(self._account.user, self._account.password)
        size = [f"SIZE={len(mail)}"] if client.has_extn("size") else []
        self._expect("sender", client.mail(sender, size), 250)
        self._expect("recipient", client.rcpt(recipient), 250, 251)
        self._expect("mail", client.docmd("DATA"), 354)
        stuffed = mail.replace(b"\n.", b"\n..").removesuffix(b"\r\n") + b"\r\n"
        for start in range(0, len(stuffed), _CHUNK_BYTES):  # each has the time limit to itself
            client.send(stuffed[start : start + _CHUNK_BYTES])

    def commit(self) -> tuple[int, bytes]:
        assert self.client and self.client.sock
        self.client.sock.settimeout(_VERDICT_WITHIN_S)
        self.client.send(b".\r\n")
        return self.client.getreply()

    def hang_up(self) -> None:
        if self.client:
            with suppress(OSError):
                self.client.send(b"QUIT\r\n")
            self.client.close()

    def _expect(self, step: Step, answer: tuple[int, bytes], *codes: int) -> None:
        self.step = step
        if answer[0] not in codes:
            raise smtplib.SMTPResponseException(*answer)
