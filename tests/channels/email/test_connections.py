"""TLS, what each SMTP failure means, and stopping."""

import asyncio
import ssl
from types import SimpleNamespace

import pytest

from midwatch.channels.email import servers, smtp
from midwatch.channels.email.imap import Imap
from midwatch.channels.hearing import Refused
from tests.channels.email.dovecot import PASSWORD
from tests.channels.email.mails import AGENT, ANN
from tests.channels.email.servers import Submission

pytestmark = pytest.mark.slow
MAIL = b"Subject: dots\r\n\r\n.\r\n..two\r\nend\r\n"


def account(scheme, port, password=PASSWORD):
    return servers.account(f"{scheme}://127.0.0.1:{port}", "someone", password)


@pytest.fixture
async def server():
    server = Submission(SimpleNamespace(fault=None))
    yield server
    await server.close()


@pytest.fixture
def trust(authority, tmp_path, monkeypatch):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return lambda: monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))


@pytest.mark.parametrize("scheme", ["imaps", "imap+starttls"])
async def test_imap_verifies_the_certificate(dovecot, trust, scheme):
    where = account(scheme, dovecot.tls_port if scheme == "imaps" else dovecot.port)
    with pytest.raises(Refused, match="certificate"):
        await Imap(where).__aenter__()
    trust()
    async with Imap(where) as imap:
        assert await imap.select("INBOX") and await imap.last_uid() == 0


@pytest.mark.parametrize("scheme", ["smtps", "smtp+starttls"])
async def test_smtp_verifies_the_certificate(server, authority, trust, scheme):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    await server.start(**{"implicit" if scheme == "smtps" else "tls_context": context})
    failure = await smtp.submit(account(scheme, server.port), AGENT, ANN, MAIL)
    assert failure.kind == "refused" and "certificate" in failure.error
    trust()
    assert await smtp.submit(account(scheme, server.port), AGENT, ANN, MAIL) is None
    assert [each.content for each in server.envelopes] == [MAIL]


async def test_a_server_without_starttls_gets_nothing(server):
    await server.start()
    failure = await smtp.submit(account("smtp+starttls", server.port), AGENT, ANN, MAIL)
    assert failure.kind == "refused" and "STARTTLS" in failure.error and not server.mails


async def test_a_wrong_password_can_be_mended(server):
    await server.start()
    failure = await smtp.submit(account("smtp", server.port, "wrong"), AGENT, ANN, MAIL)
    assert failure.kind == "refused" and "password" in failure.error


async def test_a_mail_over_the_server_s_size_is_rejected(server):
    await server.start(data_size_limit=10)
    assert (await smtp.submit(account("smtp", server.port), AGENT, ANN, MAIL)).kind == "rejected"


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ("hang up", "refused"),
        ("450 4.2.0 Greylisted", "refused"),
        ("421 4.7.0 Too many connections", "limited"),
        ("550 5.4.5 Daily user sending limit exceeded", "limited"),
        ("550 5.1.1 User unknown", "unreachable"),
        ("554 5.7.1 Relay access denied", "refused"),
        ("550 No", "rejected"),
    ],
)
async def test_no_failure_before_the_final_dot_is_unknown(server, answer, kind):
    await server.start()
    server.to_recipient = answer
    assert (await smtp.submit(account("smtp", server.port), AGENT, ANN, MAIL)).kind == kind


async def test_a_connection_to_a_hung_server_stops_at_once():
    asked, ended = asyncio.Event(), asyncio.Event()

    async def hang(reader, writer):
        writer.write(b"* OK ready\r\n")
        tag = (await reader.readline()).split()[0]
        writer.write(b"* CAPABILITY IMAP4rev1\r\n%s OK done\r\n" % tag)
        await reader.readline()
        asked.set()
        await reader.read()
        ended.set()
        writer.close()

    async with await asyncio.start_server(hang, "127.0.0.1", 0) as hung, asyncio.timeout(20):
        task = asyncio.create_task(
            Imap(account("imap", hung.sockets[0].getsockname()[1])).__aenter__()
        )
        await asked.wait()
        task.cancel()
        await asyncio.wait([task])
        await ended.wait()
