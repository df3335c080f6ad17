"""A mailbox on Dovecot and an SMTP server, as the conformance suite wants them."""

import asyncio
import socket
import uuid

from imapclient import IMAPClient

from midwatch.conformance import FastClock, Platform
from midwatch.core.clock import instant
from midwatch.core.types import Attachment
from tests.channels.email.dovecot import PASSWORD
from tests.channels.email.mails import AGENT, ANN, BOB, TRUSTED, mail
from tests.channels.email.servers import Submission, Wire

_WRITERS = {"person": ANN, "stranger": "eve@example.com", "bot": "robot@example.org"}


class MailPlatform(Platform):
    settles_unknown = False
    mailbox = chat = "Für den Agenten"  # unlike INBOX it can be rebuilt
    limit_s = 30

    def __init__(self, dovecot):
        self.clock = FastClock(100)
        self.user = uuid.uuid4().hex
        self.dovecot = dovecot
        self.keys = {}

    async def __aenter__(self):
        self.smtp = await Submission(self).start()
        self.wire = await Wire(self.dovecot.port).start()
        self.imap = IMAPClient("127.0.0.1", self.dovecot.port, ssl=False, timeout=30)
        self.imap.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.imap.login(self.user, PASSWORD)
        self.imap.create_folder(self.mailbox)
        return self

    async def __aexit__(self, *_):
        self.imap.shutdown()
        await self.smtp.close()
        await self.wire.close()

    def table(self):
        keys = {
            "kind": "email",
            "address": AGENT,
            "user": self.user,
            "password": PASSWORD,
            "imap_url": f"imap://127.0.0.1:{self.wire.port}",
            "smtp_url": f"smtp://127.0.0.1:{self.smtp.port}",
            "auth_server": TRUSTED,
            "mailbox": self.mailbox,
            "allow": [ANN.title(), BOB, _WRITERS["bot"]],
        }
        return "\n".join(f"{key} = {value!r}" for key, value in (keys | self.keys).items())

    def read_back(self):
        url = f"imap://127.0.0.1:{self.wire.port}"
        return f"imap_url = {url!r}\nuser = {self.user!r}\npassword = {PASSWORD!r}"

    async def deliver(self, data, ago_s=0):
        at = instant(self.clock.now_ms() - 1000 * ago_s)
        await asyncio.to_thread(self.imap.append, self.mailbox, data, msg_time=at)

    async def say(self, text, by="person", file=None):
        automatic = "auto-generated" if by == "bot" else None
        thread = {"Subject": "Re: plans", "References": "<root@example.org>"}
        await self.deliver(mail(text, _WRITERS[by], file, Auto_Submitted=automatic, **thread))

    def unread(self):
        self.imap.select_folder(self.mailbox, readonly=True)
        return self.imap.search("UNSEEN")

    async def redeliver(self):
        """The mailbox is restored from a backup: a new UIDVALIDITY, new UIDs, and all unread."""
        before = self.imap.select_folder(self.mailbox, readonly=True)[b"UIDVALIDITY"]
        held = self.imap.fetch(self.imap.search(), ["BODY.PEEK[]", "INTERNALDATE"])
        self.imap.create_folder("restored")
        for each in held.values():
            self.imap.append("restored", each[b"BODY[]"], msg_time=each[b"INTERNALDATE"])
        self.imap.unselect_folder()
        self.wire.cut(True)
        self.imap.delete_folder(self.mailbox)
        self.imap.rename_folder("restored", self.mailbox)
        self.wire.cut(False)
        assert self.imap.select_folder(self.mailbox, readonly=True)[b"UIDVALIDITY"] != before

    async def replies(self):
        shown = []
        for each in self.smtp.mails:
            text = each.get_body(["plain"]).get_content().replace("\r\n", "\n")
            shown += [text] if text.strip() else []
            for file in each.iter_attachments():
                shown.append(Attachment(file.get_filename(), file.get_payload(decode=True)))
        return shown

    async def pings(self):
        others = [to for each in self.smtp.envelopes for to in each.rcpt_tos if to != ANN]
        return others + [name for each in self.smtp.mails for name in ("Cc", "Bcc") if name in each]

    async def cut_off(self, is_cut):
        self.wire.cut(is_cut)
