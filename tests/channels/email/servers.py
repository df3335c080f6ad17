"""The SMTP server, with its faults, and a line to Dovecot that can be cut."""

import asyncio
from contextlib import suppress
from email import message_from_bytes, policy

from aiosmtpd.smtp import SMTP, AuthResult

from tests.channels.email.dovecot import PASSWORD

_FAULTS = {
    "limit": "450 4.7.1 Rate limit exceeded",
    "reject": "554 5.7.1 Message content rejected",
    "outage": "451 4.3.0 Queue file write error",
}


def _check(server, session, envelope, mechanism, login):
    return AuthResult(success=login.password == PASSWORD.encode(), handled=False)


class Submission:
    """`faults.fault` is as the conformance suite has it."""

    def __init__(self, faults):
        self.mails = []
        self.envelopes = []
        self.to_recipient = None  # an answer to RCPT, or "hang up"
        self._faults = faults
        self._sessions = []

    async def start(self, implicit=None, **options):
        def session():
            fixed = {"hostname": "smtp.test", "auth_require_tls": False}
            self._sessions.append(SMTP(self, authenticator=_check, **fixed, **options))
            return self._sessions[-1]

        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(session, "127.0.0.1", 0, ssl=implicit)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def handle_RCPT(self, server, session, envelope, address, options):
        if not session.authenticated:
            return "530 5.7.0 Authentication required"
        envelope.rcpt_tos.append(address)
        if self.to_recipient == "hang up":
            server.transport.abort()
        return self.to_recipient or "250 OK"

    async def handle_DATA(self, server, session, envelope):
        fault = self._faults.fault
        if fault in ("lose", "limit"):
            self._faults.fault = None
        if fault in _FAULTS:
            return _FAULTS[fault]
        self.envelopes.append(envelope)
        self.mails.append(message_from_bytes(envelope.content, policy=policy.default))
        if fault == "lose":
            server.transport.abort()
        return "250 2.0.0 Ok: queued"

    async def close(self):
        self._server.close()
        for session in self._sessions:
            if session.transport:
                session.transport.abort()
        await asyncio.sleep(0)


class Wire:
    """Passes IMAP through to Dovecot."""

    def __init__(self, port):
        self.is_cut = False
        self.cut_at = None  # a command that is never answered
        self._target = port
        self._writers = set()

    async def start(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def _join(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        self._writers |= {writer, far_writer}
        await asyncio.gather(self._pass(reader, far_writer), self._pass(far_reader, writer))

    async def _pass(self, reader, writer):
        with suppress(OSError):
            while not self.is_cut and (data := await reader.read(1 << 20)):
                if self.cut_at and self.cut_at in data:
                    break
                writer.write(data)
        writer.close()

    def cut(self, is_cut):
        self.is_cut = is_cut
        while is_cut and self._writers:
            self._writers.pop().transport.abort()

    async def close(self):
        self._server.close()
        self.cut(True)
        await asyncio.sleep(0)
