"""Addresses on this machine: finding one for a gateway, and telling whether one is a gateway's."""

import asyncio
import socket
from urllib.parse import urlsplit

import aiohttp

from midwatch.core import http
from midwatch.homes.models import is_loopback

_PORTS = range(8700, 8800, 10)  # the witness takes the one after


def free_port(but: list[str]) -> int:
    """None that is in those addresses, whose servers may not be running now."""
    for port in sorted(set(_PORTS).difference(map(local_port, but))):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    with socket.create_server(("127.0.0.1", 0)) as any_port:
        return int(any_port.getsockname()[1])


def local_port(url: str) -> int | None:
    try:
        parts = urlsplit(url)
        return parts.port if is_loopback(parts.hostname or "") else None
    except ValueError:
        return None


def is_a_gateway(root: str) -> bool:
    """A Bot API server of the user's own is on loopback too, and is a proper upstream."""
    if (port := local_port(root)) is None:
        return False
    return port in _PORTS or asyncio.run(_answers_as_a_gateway(root))


async def _answers_as_a_gateway(root: str) -> bool:
    url = urlsplit(root)._replace(path="/-/healthy").geturl()
    try:
        async with aiohttp.request(
            "GET", url, timeout=http.timeout(3), allow_redirects=False
        ) as response:
            return (await http.read_body(response, 100)).strip() == b'{"alive":true}'
    except http.FAILURES:  # nothing that is running there is ours
        return False
