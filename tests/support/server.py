"""A loopback HTTP server that can go away and come back on the same port."""

import asyncio
import socket

from aiohttp import web


class FakeServer:
    def __init__(self):
        self._changed = asyncio.Condition()
        self._runner = None
        # Bound but never listening: it keeps the port ours while connections are refused.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    async def handle(self, request):
        raise NotImplementedError

    async def start(self):
        app = web.Application(client_max_size=60_000_000)
        app.router.add_route("*", "/{path:.*}", self.handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, reuse_address=True).start()

    async def stop(self):
        if self._runner:
            for connection in self._runner.server.connections:
                connection.force_close()
            await self._runner.cleanup()
        self._runner = None

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()
        self._reserved.close()

    async def notify(self):
        async with self._changed:
            self._changed.notify_all()

    async def wait_for(self, condition, within_s=30):
        """On the real clock: until something that this server saw makes `condition()` true."""
        async with asyncio.timeout(within_s), self._changed:
            return await self._changed.wait_for(condition)


def drop(request):
    """Cut the connection without an answer."""
    request.transport.abort()
    return web.Response()
