"""Listening: the address in a config, its socket, and serving an application on it."""

import ipaddress
import os
import re
import socket
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from midwatch.core.errors import ConfigError


class Endpoint(NamedTuple):
    host: str
    port: int


def endpoint(value: object) -> Endpoint:
    found = isinstance(value, str) and re.fullmatch(r"([\w.-]+|\[[\w:.%]+\]):(\d+)", value.strip())
    if not found or int(found[2]) > 65_535:
        raise ValueError('must be HOST:PORT in quotes, such as "127.0.0.1:8700"')
    return Endpoint(found[1].strip("[]"), int(found[2]))


def bind(where: Endpoint, file: Path, key: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in where.host else socket.AF_INET
    try:
        return socket.create_server(where, family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise ConfigError(
            f"{file}: {key}: cannot listen on {where.host}:{where.port} "
            f"({cause}). Stop whatever uses it, or choose another address."
        ) from None


def is_exposed(bound: socket.socket) -> bool:
    return not ipaddress.ip_address(bound.getsockname()[0]).is_loopback


def url_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve(app: web.Application, bound: socket.socket, stack: AsyncExitStack) -> None:
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=2,
        max_line_size=100_000,  # a bot may put a whole message in the query
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, bound, backlog=1_024).start()
