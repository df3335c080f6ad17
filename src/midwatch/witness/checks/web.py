"""One HTTP request for a check, on a connection of its own, and whose fault a failure is."""

import asyncio
import errno
import ipaddress
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

import aiohttp

from midwatch.core import config, http
from midwatch.core.clock import spoken
from midwatch.core.errors import MidwatchError, describe
from midwatch.witness.checks.base import CannotTell, NoPath

BODY_BYTES = 10 * 1024 * 1024
_REDIRECTS = 10
_MOVED = (301, 302, 303, 307, 308)
_HARMLESS = ("accept", "accept-language", "cache-control", "pragma", "user-agent")
_OUR_SIDE = (errno.ENETUNREACH, errno.ENETDOWN)


class NoAnswer(MidwatchError):
    """The machine is there, but the server refused, dropped or ignored the request."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class Fetched(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names in lower case
    body: bytes
    charset: str | None
    url: str  # after any redirects


def remote_host(url_or_host: str) -> str | None:
    """The host's name, or None where it is this machine."""
    host = urlsplit(url_or_host).hostname if "//" in url_or_host else url_or_host
    try:
        return None if ipaddress.ip_address(host or "::1").is_loopback else host
    except ValueError:
        return None if host == "localhost" else host


def shown(url: str) -> str:
    """Without its user, password and query, any of which may be a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


async def fetch(
    url: str,
    within_s: float,
    *,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    json: object = None,
    redirects: bool = False,
    limit_bytes: int = BODY_BYTES,
) -> Fetched:
    """Raises NoPath, NoAnswer, or CannotTell for a body past the limit."""
    deadline = asyncio.get_running_loop().time() + within_s
    sent = dict(headers or {})
    for _ in range(_REDIRECTS + 1):
        try:
            async with asyncio.timeout_at(deadline):
                got = await _request(method, url, sent, json, within_s, limit_bytes)
        except http.BodyTooLarge as error:
            raise CannotTell(f"{shown(url)}: {error}") from None
        except http.FAILURES as error:
            raise _blame(url, error, within_s) from None
        if not redirects or got.status not in _MOVED or "location" not in got.headers:
            return got
        onward = resolve(url, got.headers["location"])
        if not same_server(url, onward):  # aiohttp itself would pass on a header like X-Api-Key
            sent = {name: value for name, value in sent.items() if name.lower() in _HARMLESS}
        if got.status < 307:
            method, json = "GET", None
        url = onward
    raise NoAnswer(f"it redirects more than {_REDIRECTS} times, last to {shown(url)}")


async def _request(
    method: str, url: str, headers: dict[str, str], json: object, within_s: float, limit_bytes: int
) -> Fetched:
    # Connecting gives up first, which is what tells a missing machine from a frozen server.
    patience = aiohttp.ClientTimeout(connect=min(within_s * 0.8, http.CONNECT_TIMEOUT_S))
    async with (
        http.session_for(url) as session,
        session.request(
            method, url, headers=headers, json=json, timeout=patience, allow_redirects=False
        ) as response,
    ):
        body = await http.read_body(response, limit_bytes)
    received = {name.lower(): ", ".join(response.headers.getall(name)) for name in response.headers}
    return Fetched(response.status, received, body, response.charset, str(response.url))


def resolve(url: str, link: str) -> str:
    """Where a link leads that the server at `url` gave. A password stays with its own server."""
    try:
        base, onward = urlsplit(url), urlsplit(urljoin(url, link))
        if not config.is_url(onward.geturl()):
            raise ValueError
    except ValueError:
        raise NoAnswer("it points onward to something that is no web address") from None
    if same_server(url, onward.geturl()) and onward.scheme == base.scheme:
        onward = onward._replace(netloc=base.netloc)
    return onward.geturl()


def same_server(url: str, onward: str) -> bool:
    """Whether what was meant for `url` may be sent there too. A move up to HTTPS counts."""
    here, there = (
        (parts.hostname, parts.scheme, parts.port or (443 if parts.scheme == "https" else 80))
        for parts in (urlsplit(url), urlsplit(onward))
    )
    return here == there or (here[1:] == ("http", 80) and there == (here[0], "https", 443))


def _blame(url: str, error: Exception, within_s: float) -> MidwatchError:
    timed_out = isinstance(error, TimeoutError)
    said = f"no answer within {spoken(within_s)}" if timed_out else describe(error)
    said = re.sub(r"https?://[^\s'\"\[\]]+", lambda found: shown(found[0]), said)
    number = getattr(error, "errno", None)
    if isinstance(error, aiohttp.ClientProxyConnectionError) or number in _OUR_SIDE:
        return NoPath(said, ours=True)
    answered = number == errno.ECONNREFUSED or isinstance(error, aiohttp.ClientSSLError)
    if remote_host(url) and isinstance(error, http.NEVER_SENT) and not answered:
        return NoPath(said)
    return NoAnswer(said, timed_out=timed_out)
