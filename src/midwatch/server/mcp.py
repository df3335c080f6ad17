"""Assembles `midwatch mcp`: the gate that it asks, the server behind it, and where it listens."""

import logging
import os
import shutil
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import anyio

from midwatch.core import config, limits
from midwatch.core.errors import ConfigError, MidwatchError
from midwatch.core.logs import log, logging_to_stderr
from midwatch.core.secrets import Secret
from midwatch.gate.client import NOT_SET, Client
from midwatch.gate.mcp import link
from midwatch.gate.mcp.calls import Calls
from midwatch.gate.mcp.session import serve_stdio
from midwatch.gate.wire import Attempt
from midwatch.server import client, environment, guard, lifetime, sockets
from midwatch.server.place import Place, locate

OUR_TOKEN, SERVERS_TOKEN = "MIDWATCH_MCP_TOKEN", "MIDWATCH_MCP_SERVER_TOKEN"
_TOKENS = ("MIDWATCH_AGENT_TOKEN", OUR_TOKEN, SERVERS_TOKEN)

Serve = Callable[[], Awaitable[None]]


def assemble(
    name: str, command: Sequence[str], url: str | None, listen: str | None, file: Path | None
) -> Serve:
    """Raises for anything that could never work. A gateway that is not running is no such thing."""
    limits.check_name("NAME", name)
    limits.check_name("NAME", conversation := f"mcp:{name}")
    if bool(command) == bool(url):
        raise ConfigError("name the server either by `-- COMMAND...` or by `--url URL`")
    tokens = {each: token for each in _TOKENS if (token := _token(each))}
    place = locate(file, "agent") if file else None
    calls = Calls(_located(place) if place else _named(), conversation, None if listen else _turn())
    if url:
        connect = link.by_url(_url(url), tokens.get(SERVERS_TOKEN))
    elif shutil.which(command[0]):
        ours = [*tokens.values(), *(environment.secrets_in(place) if place else ())]
        connect = link.by_command(command, environment.scrubbed(ours))
    else:
        raise ConfigError(f"the MCP server's command {command[0]!r} was not found, or cannot run")
    if listen is None:
        return partial(serve_stdio, calls, connect)
    return _listening(calls, connect, listen, tokens.get(OUR_TOKEN))


def run(serve: Serve) -> None:
    async def until_stopped() -> None:
        with anyio.CancelScope() as scope:
            for number in (signal.SIGINT, signal.SIGTERM):
                lifetime.on_signal(number, scope.cancel)
            await serve()

    with logging_to_stderr():
        anyio.run(until_stopped)


def _token(variable: str) -> Secret | None:
    try:
        return config.token(value) if (value := os.environ.get(variable)) else None
    except ValueError as error:
        raise ConfigError(f"{variable}: {error}") from None


def _turn() -> Attempt | None:
    """Only a `command` agent has MIDWATCH_TURN. A Python one may keep us for its later turns."""
    message, attempt = os.environ.get("MIDWATCH_MESSAGE_ID"), os.environ.get("MIDWATCH_ATTEMPT", "")
    if not os.environ.get("MIDWATCH_TURN"):
        return None
    if not (message and attempt.isdecimal()):
        raise ConfigError(
            "with MIDWATCH_TURN, pass on MIDWATCH_MESSAGE_ID and MIDWATCH_ATTEMPT too"
        )
    return Attempt(message, int(attempt))


def _url(url: str) -> str:
    try:
        config.url(urlsplit(url)._replace(query="").geturl())
    except ValueError as error:
        raise ConfigError(f"--url: {error}") from None
    return url


def _named() -> Client:
    if not all(gate := Client.from_environment()):
        raise ConfigError(f"give the gateway's config with -c FILE; or else {NOT_SET}")
    return gate


def _located(place: Place) -> Client:
    class Located(Client):
        """Looks at each try: a gateway may come back on another port, even in mid-call."""

        def post_once(
            self, path: str, data: bytes, headers: Mapping[str, str]
        ) -> tuple[int, bytes]:
            try:
                found = Client(client.Client(place, "agent").url(), place.token("agent"))
            except MidwatchError as error:
                raise ConnectionError(str(error)) from None
            return found.post_once(path, data, headers)

    return Located(str(place.address_file), str(place.token_file("agent")))


def _listening(calls: Calls, connect: link.Connect, listen: str, token: str | None) -> Serve:
    from midwatch.gate.mcp import http

    try:
        where = sockets.endpoint(f"127.0.0.1:{listen}" if listen.isdecimal() else listen)
    except ValueError:
        raise ConfigError("--listen must be PORT or HOST:PORT, such as 127.0.0.1:8710") from None
    bound = sockets.bind(where, Path("mcp"), "--listen")
    if (exposed := sockets.is_exposed(bound)) and not token:
        bound.close()
        raise ConfigError(f"{listen} can be reached from other machines, so set {OUR_TOKEN}")
    front = http.Front(calls, connect, guard.Hosts([where.host], any_address=exposed).knows, token)

    async def serve() -> None:
        log(logging.INFO, "mcp.listening", url=sockets.url_of(bound) + http.PATH)
        await front.serve(bound)

    return serve
