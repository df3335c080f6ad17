import asyncio
import errno
import gzip
import socket

import pytest

from midwatch.witness.checks import web
from midwatch.witness.checks.base import CannotTell, NoPath
from tests.support.site import Site


@pytest.fixture
async def site():
    async with Site() as fake:
        yield fake


async def test_a_refusal_and_a_frozen_server_are_told_apart(site):
    site.pages["/"] = lambda _: asyncio.Event().wait()
    with pytest.raises(web.NoAnswer) as frozen:
        await web.fetch(site.url, 0.1)
    await site.stop()
    with pytest.raises(web.NoAnswer) as refused:
        await web.fetch(site.url, 5)
    assert (frozen.value.timed_out, refused.value.timed_out) == (True, False)


@pytest.mark.parametrize(
    ("error", "ours"),
    [
        (socket.gaierror(socket.EAI_NONAME, "Name or service not known"), False),
        (OSError(errno.ENETUNREACH, "Network is unreachable"), True),
    ],
)
async def test_a_machine_that_cannot_be_found_has_no_path(monkeypatch, error, ours):
    def look_up(*_, **__):
        raise error

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with pytest.raises(NoPath) as raised:
        await web.fetch("http://site.invalid/", 5)
    assert raised.value.ours is ours


async def test_a_body_is_bounded_after_it_is_unpacked(site):
    site.serve(gzip.compress(b"0" * 100_000), headers={"Content-Encoding": "gzip"})
    assert len((await web.fetch(site.url, 5)).body) == 100_000
    with pytest.raises(CannotTell, match="larger than 5,000 bytes"):
        await web.fetch(site.url, 5, limit_bytes=5_000)


async def test_credentials_follow_a_redirect_only_on_their_own_server(site):
    async with Site() as other:
        site.serve(status=302, headers={"Location": f"{site.url}/next"})
        site.serve(path="/next", status=301, headers={"Location": other.url})
        other.serve("there")
        url = site.url.replace("//", "//user:password@")
        got = await web.fetch(url, 5, headers={"X-Api-Key": "k"}, redirects=True)
    assert got.body == b"there"
    assert {"X-Api-Key", "Authorization"} <= set(site.requests[1].headers)
    assert not {"X-Api-Key", "Authorization"} & set(other.requests[0].headers)


@pytest.mark.parametrize(("to", "said"), [("/", "more than 10"), ("mailto:a", "no web address")])
async def test_a_redirect_that_leads_nowhere_is_no_answer(site, to, said):
    site.serve(status=302, headers={"Location": to})
    assert (await web.fetch(site.url, 5)).status == 302
    with pytest.raises(web.NoAnswer, match=said):
        await web.fetch(site.url, 5, redirects=True)


async def test_a_repeated_header_keeps_every_value(site):
    site.serve("x", headers=[("X-Cache", "MISS"), ("x-cache", "HIT")])
    assert (await web.fetch(site.url, 5)).headers["x-cache"] == "MISS, HIT"


async def test_an_error_does_not_repeat_the_query():
    async def not_http(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"SSH-2.0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(not_http, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        with pytest.raises(web.NoAnswer) as raised:
            await web.fetch(f"http://127.0.0.1:{port}/é?q=private", 5)
    assert str(port) in str(raised.value) and "private" not in str(raised.value)
