"""One HTTP request for a check, on a connection of its own, and whose fault a failure is."""

import asyncio
import errno
import ipaddress
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp

from midwatch.core import http
from midwatch.core.clock import spoken
from midwatch.core.errors import MidwatchError, describe
from midwatch.witness.checks.base import CannotTell, NoPath

BODY_BYTES = 10 * 1024 * 1024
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
    # Connecting gives up first, which is what tells a missing machine from a frozen server.
    patience = aiohttp.ClientTimeout(connect=min(within_s * 0.8, http.CONNECT_TIMEOUT_S))
    try:
        async with (
            asyncio.timeout(within_s),
            http.session_for(url) as session,
            session.request(
                method, url, headers=headers, json=json, timeout=patience, allow_redirects=redirects
            ) as response,
        ):
            body = await http.read_body(response, limit_bytes)
    except http.BodyTooLarge as error:
        raise CannotTell(f"{shown(url)}: {error}") from None
    except http.FAILURES as error:
        raise _blame(url, error, within_s) from None
    received = {name.lower(): value for name, value in response.headers.items()}
    return Fetched(response.status, received, body, response.charset, str(response.url))


def _blame(url: str, error: Exception, within_s: float) -> MidwatchError:
    timed_out = isinstance(error, TimeoutError)
    said = f"no answer within {spoken(within_s)}" if timed_out else describe(error)
    said = said.replace(url, shown(url))
    number = getattr(error, "errno", None)
    if isinstance(error, aiohttp.ClientProxyConnectionError) or number in _OUR_SIDE:
        return NoPath(said, ours=True)
    answered = number == errno.ECONNREFUSED or isinstance(error, aiohttp.ClientSSLError)
    if remote_host(url) and isinstance(error, http.NEVER_SENT) and not answered:
        return NoPath(said)
    return NoAnswer(said, timed_out=timed_out)
