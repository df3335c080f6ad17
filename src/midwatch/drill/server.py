"""A loopback server that can refuse connections for a while, and come back on the same port."""

import socket

from aiohttp import web


class Fake:
    def __init__(self) -> None:
        # Bound but never listening: it keeps the port ours while connections are refused.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self._port = self._reserved.getsockname()[1]
        self._runner: web.AppRunner | None = None
        self.url = f"http://127.0.0.1:{self._port}"
        self.refused = ""  # the latest call that was wrong in itself, and not met by a fault

    async def handle(self, request: web.Request) -> web.StreamResponse:
        raise NotImplementedError

    async def open(self) -> None:
        app = web.Application(client_max_size=64 * 1024 * 1024)
        app.router.add_route("*", "/{path:.*}", self.handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, reuse_address=True).start()

    async def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner and runner.server:
            for connection in runner.server.connections:
                connection.force_close()
            await runner.cleanup()


def cut(request: web.Request) -> web.Response:
    """End the connection without an answer."""
    if request.transport:
        request.transport.abort()
    return web.Response()
