"""The e-mail channel: its settings, and its parts put together."""

import asyncio
import re
from typing import Annotated, ClassVar

from midwatch.channels import base
from midwatch.channels.base import ChannelSettings, ReadBackSettings
from midwatch.channels.email import addresses, composing, servers, smtp, threads
from midwatch.channels.email.read_back import EmailReadBackSettings
from midwatch.channels.email.reading import MAIL_BYTES, Reader
from midwatch.channels.email.receiver import Receiver
from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.errors import Hopeless, describe
from midwatch.core.protocols import Channel, Inbox
from midwatch.core.types import Reply
from midwatch.core.work import Address, Delivered, Part, Problem, Send, SendResult, Undelivered

_REST_S = 1


def _address(value: object) -> str:
    if not (found := addresses.normal(config.text(value))):
        raise ValueError('must be a bare address in ASCII, such as "agent@example.org"')
    return found


def _auth_server(value: object) -> str:
    if not re.fullmatch(r"[\w.-]+", found := config.text(value).lower()):
        raise ValueError(
            'must be the name after "Authentication-Results:" in mail that this mailbox has '
            'received, such as "mx.google.com"'
        )
    return found


class EmailSettings(ChannelSettings, frozen=True, kw_only=True):
    read_back: ClassVar[type[ReadBackSettings] | None] = EmailReadBackSettings

    address: Annotated[str, _address]
    password: servers.Password
    imap_url: Annotated[str, servers.url_of("imap")]
    smtp_url: Annotated[str, servers.url_of("smtp")]
    auth_server: Annotated[str, _auth_server]
    user: config.Text | None = None
    mailbox: config.Text = "INBOX"

    def __post_init__(self) -> None:
        for sender in sorted(self.allow - {"*"}):
            if not addresses.normal(sender) or sender.startswith("*@"):
                raise ValueError(
                    f'allow holds {sender!r}, but takes whole addresses, such as "ann@example.org"'
                )
            if addresses.normal(sender) == self.address:
                raise ValueError(
                    "allow holds the channel's own address, whose mail is never answered. "
                    "Give the agent a mailbox of its own."
                )

    def build(self, name: str, clock: Clock) -> Channel:
        return Email(name, self, clock)


class Email(Channel):
    """SMTP has no idempotency key and nothing to read back, so `unknown` stays so."""

    def __init__(self, name: str, settings: EmailSettings, clock: Clock) -> None:
        self.allow, self.on_unknown = settings.allow, settings.on_unknown
        self._name = name
        self._own = settings.address
        self._clock = clock
        login = (settings.user or settings.address, settings.password)
        self._smtp = servers.account(settings.smtp_url, *login)
        reader = Reader(name, settings.address, settings.auth_server, self.allow)
        imap = servers.account(settings.imap_url, *login)
        self._receiver = Receiver(imap, settings.mailbox, reader, clock)

    async def receive(self, inbox: Inbox) -> None:
        await self._receiver.run(inbox)

    def problems(self) -> list[Problem]:
        return self._receiver.problems()

    def address(self, conversation: str) -> Address:
        return base.address(self._name, *addresses.parse(conversation))

    def split(self, reply: Reply) -> tuple[Part, ...]:
        return composing.split(reply)

    async def send(self, send: Send, mark: str | None) -> SendResult:
        recipient, thread = addresses.parse(send.address.conversation)
        message_id = threads.our_id(self._own, thread, send.key)
        answered = send.reply_to or (thread and self._receiver.latest_in(send.address.conversation))
        parent = threads.load(answered) if answered else None
        heading = (parent, self._own, recipient, message_id, self._clock.now_ms())
        try:
            mail = await asyncio.to_thread(composing.compose, send.part, mark, *heading)
        except ValueError as error:
            return Undelivered("rejected", f"it cannot be made into a mail: {describe(error)}")
        failure = await smtp.submit(self._smtp, self._own, recipient, mail)
        return failure or Delivered(message_id, _REST_S)

    async def fetch(self, handle: str) -> bytes:
        """Files are stored with their mail. Only a mail past the limit is left on the server."""
        raise Hopeless(f"the mail is over the limit of {MAIL_BYTES:,} bytes")
