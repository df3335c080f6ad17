"""The line between one gateway and PostgreSQL."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit


class Wire:
    def __init__(self, database):
        self._database = database
        self.flowing = asyncio.Event()  # while it is clear, nothing passes and nobody is told
        self.flowing.set()
        self.lose_commit = None  # the reply to the next COMMIT after a statement with these bytes
        self.lost = 0
        self.on_data = lambda data: None
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        ours, self._port = self._server.sockets[0].getsockname()[1], urlsplit(self._database).port
        self.url = self._database.replace(f":{self._port}/", f":{ours}/")
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _connect(self, from_gateway, to_gateway):
        async def carry(reader, writer):
            nonlocal is_doomed, is_due
            while data := await reader.read(65_536):
                await self.flowing.wait()
                self.on_data(data)
                if reader is from_gateway:
                    is_due = is_due or bool(self.lose_commit and self.lose_commit in data)
                    is_doomed = is_due and b"COMMIT\0" in data
                elif is_doomed:
                    self.lose_commit, self.lost = None, self.lost + 1
                    break
                writer.write(data)
            await self.flowing.wait()
            raise ConnectionError

        self._tasks.add(asyncio.current_task())
        is_doomed = is_due = False
        with suppress(OSError, ExceptionGroup, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
            try:
                async with asyncio.TaskGroup() as both:
                    both.create_task(carry(from_gateway, to_server))
                    both.create_task(carry(from_server, to_gateway))
            finally:
                to_server.close()
        to_gateway.close()
