"""The two sockets: the API, and the one that platforms call, which serves nothing else."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager

from aiohttp import web

from midwatch.core.files import write_private
from midwatch.core.logs import log
from midwatch.core.secrets import Secret
from midwatch.server import api, guard, sockets
from midwatch.server.config import Config
from midwatch.server.parts import Parts
from midwatch.server.place import TOKEN_KEYS, Scope

_SHORT_TOKEN_CHARS = 16


class Listeners:
    """Bound early, so that the agent can be told the URL; served once the gateway is whole."""

    def __init__(self, config: Config, stack: ExitStack) -> None:
        process = config.process
        self._config = config
        self._api = self._bind("listen", process.listen, stack)
        self._hooks = self._bind("hooks_listen", process.hooks_listen, stack)
        self.tokens: dict[Scope, Secret] = {}
        self.url = sockets.url_of(self._api) if self._api else None
        process.address_file.unlink(missing_ok=True)
        if self.url:
            self.tokens = {scope: process.token(scope, generate=True) for scope in TOKEN_KEYS}
            write_private(process.address_file, self.url.encode() + b"\n")
            stack.callback(process.address_file.unlink, missing_ok=True)

    @classmethod
    @asynccontextmanager
    async def bind(cls, config: Config) -> AsyncIterator["Listeners"]:
        with ExitStack() as stack:
            yield await asyncio.to_thread(cls, config, stack)

    def _bind(
        self, key: str, endpoint: sockets.Endpoint | None, stack: ExitStack
    ) -> socket.socket | None:
        if endpoint is None:
            return None
        return stack.enter_context(sockets.bind(endpoint, self._config.file, key))

    @asynccontextmanager
    async def serve(self, parts: Parts) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if self._api:
                await sockets.serve(self._api_app(self._api, parts), self._api, stack)
            if self._hooks:
                await sockets.serve(api.hooks_app(parts), self._hooks, stack)
            yield

    def _api_app(self, bound: socket.socket, parts: Parts) -> web.Application:
        process = self._config.process
        assert process.listen is not None
        exposed = sockets.is_exposed(bound)
        if exposed:
            weak = any(len(token) < _SHORT_TOKEN_CHARS for token in self.tokens.values())
            detail = "the API is plain HTTP, and can be reached from other machines"
            log(logging.WARNING, "api.exposed", detail=detail + (" with a short token" * weak))
        hosts = guard.Hosts((process.listen.host, *process.hosts), any_address=exposed)
        return api.api_app(parts, hosts, self.tokens, with_hooks=self._hooks is None)
