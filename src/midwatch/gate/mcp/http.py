"""Serving streamable HTTP: sessions on the SDK's transport, and the requests that have none."""

import hmac
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import uvicorn
from anyio.abc import TaskGroup, TaskStatus
from mcp import types
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER, StreamableHTTPServerTransport
from mcp.server.transport_security import RequestBodyLimitMiddleware
from mcp.shared import inbound
from mcp.types import JSONRPCMessage, JSONRPCRequest
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from midwatch.core import limits
from midwatch.core.logs import log
from midwatch.gate.mcp.calls import Calls
from midwatch.gate.mcp.link import CLOSED, Connect, Link, Reply, failure
from midwatch.gate.mcp.session import Session

PATH = "/mcp"
MOST_SESSIONS = 64  # each may be a process
_IDLE_S = 1_800
_BACKLOG = 1_000


class Front:
    """`knows` says whether a Host header names us."""

    def __init__(
        self, calls: Calls, connect: Connect, knows: Callable[[str], bool], token: str | None
    ) -> None:
        self._calls, self._connect, self._knows, self._token = calls, connect, knows, token
        self._sessions: dict[str, StreamableHTTPServerTransport] = {}
        self._shared: Link | None = None
        self._tasks: TaskGroup

    async def serve(self, bound: socket.socket) -> None:
        """Until it is cancelled."""
        async with anyio.create_task_group() as self._tasks:
            await serve(RequestBodyLimitMiddleware(self._handle, limits.REQUEST_BYTES), bound)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        version = request.headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER)
        if refusal := self._refusal(request):
            await refusal(scope, receive, send)
        elif version not in (None, *HANDSHAKE_PROTOCOL_VERSIONS):
            await (await self._alone(request))(scope, receive, send)
        elif (name := request.headers.get(MCP_SESSION_ID_HEADER)) is None:
            await self._open(request, send)
        elif transport := self._sessions.get(name):
            await transport.handle_request(scope, receive, send)
        else:
            await _refuse(404, "Session not found")(scope, receive, send)

    def _refusal(self, request: Request) -> Response | None:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        offered = offered.strip() if scheme.lower() == "bearer" else ""
        if not self._knows(host):
            return _refuse(403, "unknown Host. Use an IP address, or the name given to --listen")
        if origin is not None and origin.lower().partition("://")[2] != host.lower():
            return _refuse(403, "requests from another web origin are refused")
        if self._token and not hmac.compare_digest(offered.encode(), self._token.encode()):
            return _refuse(401, "send a valid token, as `Authorization: Bearer TOKEN`")
        if request.scope["path"].rstrip("/") != PATH:
            return _refuse(404, f"MCP is served at {PATH}")
        return None

    async def _open(self, request: Request, send: Send) -> None:
        """The server is started only for a session that the SDK has accepted."""
        if len(self._sessions) >= MOST_SESSIONS:
            refusal = _refuse(503, f"{MOST_SESSIONS} sessions are open, which is the limit")
            return await refusal(request.scope, request.receive, send)
        name, accepted = secrets.token_hex(16), anyio.Event()
        self._sessions[name] = transport = StreamableHTTPServerTransport(name, idle_timeout=_IDLE_S)
        life = await self._tasks.start(self._session, name, accepted)

        async def watched(message: Any) -> None:
            if message.get("status") == 200:
                accepted.set()
            await send(message)

        try:
            await transport.handle_request(request.scope, request.receive, watched)
        finally:
            if not accepted.is_set():
                life.cancel()

    async def _session(
        self, name: str, accepted: anyio.Event, task_status: TaskStatus[anyio.CancelScope]
    ) -> None:
        transport = self._sessions[name]
        async with transport.connect() as streams:
            assert transport.idle_scope
            with transport.idle_scope as life:
                task_status.started(life)
                await accepted.wait()
                if why := await Session(self._calls, self._connect, streams).run():
                    log(logging.WARNING, "mcp.session_ended", why=why)
                    del self._sessions[name]
                    await anyio.sleep(1)  # the transport gives no sign that its last words are out
            self._sessions.pop(name, None)
            with anyio.CancelScope(shield=True):
                await transport.terminate()

    async def _alone(self, request: Request) -> Response:
        """From 2026-07-28 on, a POST is one request, and hanging up cancels it."""
        if request.method != "POST":
            return Response(status_code=405, headers={"Allow": "POST"})
        try:
            message = types.jsonrpc_message_adapter.validate_json(await request.body())
        except ValueError:
            return _refuse(400, "the body must be one JSON-RPC request")
        if not isinstance(message, JSONRPCRequest):
            return Response(status_code=202)  # that protocol has no use for a notification
        route = inbound.classify_inbound_request(message.model_dump(), headers=request.headers)
        if isinstance(route, inbound.InboundLadderRejection):
            refusal = failure(message.id, route.code, route.message)
            refusal.error.data = route.data
            return _whole(refusal)
        return _Exchange(self._calls, self._link(), message)

    def _link(self) -> Link:
        if self._shared is None or self._shared.ended.is_set():
            self._shared = Link(self._connect, _drop)
            self._tasks.start_soon(self._shared.run)
        return self._shared


class _Exchange(Response):
    """Plain JSON if the answer is the first thing that the server says, and otherwise events."""

    def __init__(self, calls: Calls, link: Link, request: JSONRPCRequest) -> None:
        self._calls, self._link, self._request = calls, link, request
        self._said, self._heard = anyio.create_memory_object_stream[JSONRPCMessage](_BACKLOG)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._said, self._heard:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._answer)
                tasks.start_soon(_until_hung_up, receive, tasks.cancel_scope)
                first = None
                with anyio.move_on_after(15):  # events can be kept alive by pings
                    first = await self._heard.receive()
                is_whole = isinstance(first, Reply)
                response = _whole(first) if is_whole else EventSourceResponse(self._events(first))
                await response(scope, receive, send)
                tasks.cancel_scope.cancel()

    async def _answer(self) -> None:
        with self._said:
            await self._said.send(await self._calls.answer(self._link, self._request, self._tell))

    async def _tell(self, message: JSONRPCMessage) -> None:
        try:
            self._said.send_nowait(message)  # one slow client must not hold up the others
        except (anyio.WouldBlock, *CLOSED):
            await _drop(message)

    async def _events(self, first: JSONRPCMessage | None) -> AsyncIterator[dict[str, str]]:
        if first:
            yield {"event": "message", "data": _json(first)}
        async for message in self._heard:
            yield {"event": "message", "data": _json(message)}


async def _until_hung_up(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


async def _drop(message: JSONRPCMessage) -> None:
    log(logging.INFO, "mcp.undeliverable", method=getattr(message, "method", ""))


def _json(message: JSONRPCMessage) -> str:
    return message.model_dump_json(by_alias=True, exclude_unset=True)


def _whole(reply: Any, status: int | None = None) -> Response:
    code = reply.error.code if isinstance(reply, types.JSONRPCError) else 0
    status = status or inbound.ERROR_CODE_HTTP_STATUS.get(code, 200)
    return Response(_json(reply), status, media_type="application/json")


def _refuse(status: int, why: str) -> Response:
    return _whole(failure(None, types.INVALID_REQUEST, why), status)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the process's own


async def serve(app: Any, bound: socket.socket) -> None:
    """Serves an ASGI application until it is cancelled, and then lets its requests end."""
    config = uvicorn.Config(
        app, interface="asgi3", lifespan="off", ws="none", log_config=None, access_log=False
    )
    server = _Server(config)
    # asyncio turns off Nagle's 40 ms delay only for a socket that names its protocol.
    bound = socket.socket(bound.family, bound.type, socket.IPPROTO_TCP, bound.detach())

    async def stop() -> None:
        try:
            await anyio.sleep_forever()
        finally:
            server.should_exit = True
            for connection in list(server.server_state.connections):
                connection.transport.close()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stop)
        with anyio.CancelScope(shield=True):
            await server.serve([bound])
