"""Outbound HTTP: proxy settings, bounded reads, and whether a failed request may have arrived."""

import urllib.request
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from midwatch.core.errors import ConfigError

CONNECT_TIMEOUT_S = 10

PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


class ProxyFailed(aiohttp.ClientError):
    pass


FAILURES = (aiohttp.ClientError, OSError, TimeoutError)
# The failures that come before a single byte of the request has left.
NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    ProxyFailed,
)


class BodyTooLarge(aiohttp.ClientError):
    pass


def session_for(
    url: str, headers: dict[str, str] | None = None, proxy: str | None = None
) -> aiohttp.ClientSession:
    """A session for one server, through `proxy` or else the one that the environment names."""
    proxy = proxy or _proxy_for(url)
    # Callers bound their own concurrency; a limit here would look like a slow server.
    pool: dict[str, Any] = {"limit": 0, "keepalive_timeout": 4}
    if proxy and proxy.lower().startswith("socks"):
        from midwatch.core.socks import SocksConnector

        connector, proxy = SocksConnector.to(proxy, **pool), None
    else:
        connector = aiohttp.TCPConnector(**pool)
    return aiohttp.ClientSession(
        connector=connector,
        timeout=timeout(None),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=headers,
        proxy=proxy,
    )


def timeout(total_s: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=total_s, connect=CONNECT_TIMEOUT_S)


def _proxy_for(url: str) -> str | None:
    # aiohttp's trust_env would also send credentials from ~/.netrc, and misses ALL_PROXY.
    target = urlsplit(url)
    proxies = urllib.request.getproxies()
    proxy = proxies.get(target.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(target.netloc.rpartition("@")[2]):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if urlsplit(proxy).scheme not in PROXY_SCHEMES:
        raise ConfigError(
            f"the proxy set for {target.hostname} is {urlsplit(proxy).scheme}://, and only HTTP "
            f"and SOCKS 5 proxies are supported. Change {target.scheme.upper()}_PROXY, "
            f"or add {target.hostname} to NO_PROXY."
        )
    return proxy


async def read_body(
    response: aiohttp.ClientResponse,
    limit_bytes: int,
    on_chunk: Callable[[bytes], None] | None = None,
) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        if on_chunk:
            on_chunk(chunk)
        body += chunk
        if len(body) > limit_bytes:
            raise BodyTooLarge(f"the response is larger than {limit_bytes:,} bytes")
    return bytes(body)


def seconds(value: object) -> float:
    """A wait that another server asked for, made safe: 0 if unreadable, and at most a day."""
    try:
        wait_s = float(str(value))
    except ValueError:
        return 0
    return min(wait_s, 86_400) if wait_s > 0 else 0
