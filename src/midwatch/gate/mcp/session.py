"""One client, on stdio or in an HTTP session, with a connection to the server of its own."""

import io
import logging
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import stdio_server
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from mcp.types import JSONRPCMessage, JSONRPCNotification, JSONRPCRequest, RequestId

from midwatch.core.errors import MidwatchError
from midwatch.core.logs import log
from midwatch.core.threads import in_thread
from midwatch.gate.mcp.calls import Calls
from midwatch.gate.mcp.link import CANCELLED, CLOSED, Connect, Link, Streams

_LEFT = "the client has gone"


class Session:
    def __init__(self, calls: Calls, connect: Connect, client: Streams) -> None:
        self._calls = calls
        self._read, self._write = client
        self._link = Link(connect, partial(self._tell, None))
        self._open: dict[str, anyio.CancelScope] = {}

    async def run(self) -> str | None:
        """Until either side has gone and each call is reported. Says why, if it was the server."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._link.run)
            async with anyio.create_task_group() as reading:
                reading.start_soon(self._listen, tasks)
                await self._link.ended.wait()
                reading.cancel_scope.cancel()
        return None if self._link.why_ended == _LEFT else self._link.why_ended

    async def _listen(self, tasks: TaskGroup) -> None:
        with suppress(*CLOSED):
            async for item in self._read:
                if isinstance(item, SessionMessage):  # the SDK has answered anything else
                    self._heard(item, tasks)
        self._link.end(_LEFT)

    def _heard(self, item: SessionMessage, tasks: TaskGroup) -> None:
        message = item.message
        if isinstance(message, JSONRPCRequest):
            self._open[str(message.id)] = scope = anyio.CancelScope()
            tasks.start_soon(self._answer, message, item.metadata, scope)
        elif not isinstance(message, JSONRPCNotification):
            tasks.start_soon(self._link.send, message)
        elif message.method == CANCELLED:
            if found := self._open.get(str((message.params or {}).get("requestId"))):
                found.cancel()
        elif message.method.startswith("notifications/"):
            tasks.start_soon(self._link.send, message)
        else:  # such as a tool call with no id, which some servers would run
            log(logging.WARNING, "mcp.refused", method=message.method[:100], why="it has no id")

    async def _answer(self, request: JSONRPCRequest, about: Any, scope: anyio.CancelScope) -> None:
        tell = partial(self._tell, request.id)
        with scope:
            await tell(await self._calls.answer(self._link, request, tell))
        self._open.pop(str(request.id), None)
        if scope.cancelled_caught and (close := getattr(about, "on_request_unanswered", None)):
            with suppress(*CLOSED):
                await close()

    async def _tell(self, request: RequestId | None, message: JSONRPCMessage) -> None:
        metadata = ServerMessageMetadata(related_request_id=request)
        with suppress(*CLOSED):  # `_listen` finds that too
            await self._write.send(SessionMessage(message, metadata))


class _Input(anyio.AsyncFile[str]):
    """The SDK's own cannot be given up, and so would keep us alive after the server has died."""

    def __init__(self) -> None:
        super().__init__(io.TextIOWrapper(io.FileIO(0, closefd=False), "utf-8", "replace"))
        self._reading = anyio.CancelScope()
        self._is_ended = False

    async def readline(self, size: int = -1) -> str:
        with anyio.CancelScope() as self._reading:
            if not self._is_ended:
                return str(await in_thread(self.wrapped.readline))
        return ""

    def end(self) -> None:
        self._is_ended = True
        self._reading.cancel()


async def serve_stdio(calls: Calls, connect: Connect) -> None:
    """It ends with the server, so that the client sees what it would have seen without us."""
    async with stdio_server(lines := _Input()) as (read, write), write:
        why = await Session(calls, connect, (read, write)).run()
        lines.end()
        async for _ in read:
            pass
    if why:
        raise MidwatchError(why)
