"""Outbound HTTP: proxy settings, bounded reads, and whether a failed request may have arrived."""

import urllib.request
from urllib.parse import urlsplit

import aiohttp

from midwatch.core.errors import ConfigError

CONNECT_TIMEOUT_S = 10

FAILURES = (aiohttp.ClientError, OSError, TimeoutError)
# The failures that come before a single byte of the request has left.
NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)


class BodyTooLarge(aiohttp.ClientError):
    pass


def session_for(url: str, headers: dict[str, str] | None = None) -> aiohttp.ClientSession:
    """A session for one server, through the proxy that the environment names for it."""
    return aiohttp.ClientSession(
        # Callers bound their own concurrency; a limit here would look like a slow server.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        timeout=timeout(None),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=headers,
        proxy=_proxy_for(url),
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
    if not proxy.lower().startswith(("http://", "https://")):
        raise ConfigError(
            f"the proxy set for {target.hostname} is {urlsplit(proxy).scheme}://, and only HTTP "
            f"proxies are supported. Set {target.scheme.upper()}_PROXY to an http:// address, "
            f"or add {target.hostname} to NO_PROXY."
        )
    return proxy


async def read_body(response: aiohttp.ClientResponse, limit_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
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
