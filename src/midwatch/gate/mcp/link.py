"""One connection to the server that we stand in front of."""

import itertools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp.types import (
    CONNECTION_CLOSED,
    PROTOCOL_VERSION_META_KEY,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    RequestId,
)

from midwatch.core.errors import describe
from midwatch.core.logs import log

Json = dict[str, Any]
Reply = JSONRPCResponse | JSONRPCError
Tell = Callable[[JSONRPCMessage], Awaitable[None]]
Streams = tuple[Any, Any]  # to read and to write; the SDK keeps their types private
Connect = Callable[[], AbstractAsyncContextManager[Streams]]

CANCELLED = "notifications/cancelled"
CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError)
NOT_SENT = -32019  # ours, from the range that is left to implementations
_EVENT_BYTES = 64 * 1024 * 1024


def by_command(command: Sequence[str], env: dict[str, str]) -> Connect:
    server = StdioServerParameters(command=command[0], args=list(command[1:]), env=env)
    return lambda: stdio_client(server)


def by_url(url: str, token: str | None) -> Connect:
    @asynccontextmanager
    async def connect() -> AsyncIterator[Streams]:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        patient = httpx2.Timeout(30, read=None)  # how long a tool may take is the client's affair
        async with (
            httpx2.AsyncClient(headers=headers, timeout=patient) as http,
            streamable_http_client(
                url,
                http_client=http,
                max_sse_event_size=_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    return connect


def failure(request: RequestId | None, code: int, message: str) -> JSONRPCError:
    return JSONRPCError(jsonrpc="2.0", id=request, error=ErrorData(code=code, message=message))


def part(value: object, name: str) -> Json:
    """The object of that name in `value`, whatever either turns out to be."""
    found = value.get(name) if isinstance(value, dict) else None
    return found if isinstance(found, dict) else {}


def version_of(request: JSONRPCRequest) -> str | None:
    """From 2026-07-28 on there is no handshake, and each request names its version."""
    version = part(request.params, "_meta").get(PROTOCOL_VERSION_META_KEY)
    return version if isinstance(version, str) and request.method != "initialize" else None


@dataclass
class _Waiting:
    request: JSONRPCRequest
    tell: Tell
    done: anyio.Event = field(default_factory=anyio.Event)
    reply: Reply | None = None

    def settle(self, reply: Reply) -> None:
        self.reply = reply.model_copy(update={"id": self.request.id})
        self.done.set()


class Link:
    """Requests go under our own numbers, since several clients may share it, and we ask too."""

    def __init__(self, connect: Connect, unrelated: Tell) -> None:
        self._connect, self._unrelated = connect, unrelated
        self._numbers = itertools.count(1)
        self._waiting: dict[object, _Waiting] = {}
        self._version: str | None = None
        self._opened = anyio.Event()
        self._reading = anyio.CancelScope()
        self.ended = anyio.Event()
        self.why_ended = ""
        self.tools: dict[str, Json] = {}  # as they were last listed

    async def run(self) -> None:
        try:
            async with self._connect() as (read, self._write):
                self._opened.set()
                with self._reading:
                    async for item in read:
                        if isinstance(item, SessionMessage):  # the SDK has logged anything else
                            await self._heard(item)
                self.end("the MCP server has gone")
        except OSError as error:
            self.end(f"the MCP server could not be started ({describe(error)})")
        finally:
            self.end("the proxy was stopped")

    def end(self, why: str) -> None:
        self.why_ended = self.why_ended or why
        for waiting in self._waiting.values():
            waiting.settle(failure(None, CONNECTION_CLOSED, self.why_ended))
        self._waiting.clear()
        self._reading.cancel()
        self._opened.set()
        self.ended.set()

    async def ask(
        self, request: JSONRPCRequest, tell: Tell, headers: Mapping[str, str] | None = None
    ) -> Reply:
        """`tell` gets what the server sends about it meanwhile. A cancellation is passed on."""
        if self.ended.is_set():
            return failure(request.id, NOT_SENT, self.why_ended)
        number = next(self._numbers)
        self._waiting[number] = waiting = _Waiting(request, tell)
        try:
            await self.send(_numbered(request, number), _routing(request) | dict(headers or {}))
            await waiting.done.wait()
        finally:
            if self._waiting.pop(number, None):
                with anyio.move_on_after(2, shield=True):
                    given_up = {"requestId": number}
                    await self.send(
                        JSONRPCNotification(jsonrpc="2.0", method=CANCELLED, params=given_up)
                    )
        assert waiting.reply
        return waiting.reply

    async def send(self, message: JSONRPCMessage, headers: Mapping[str, str] | None = None) -> None:
        agreed = {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version} if self._version else {}
        metadata = ClientMessageMetadata(headers=agreed | dict(headers or {}))
        await self._opened.wait()
        if not self.ended.is_set():
            with suppress(*CLOSED):  # `run` is about to find that too, and tells all who wait
                await self._write.send(SessionMessage(message, metadata))

    async def _heard(self, item: SessionMessage) -> None:
        message = item.message
        if not isinstance(message, Reply):
            await self._pass_on(message)
        elif not (waiting := self._waiting.pop(message.id, None)):
            log(logging.INFO, "mcp.unawaited", detail="an answer came that nobody waits for")
        elif getattr(item.metadata, "error_type", None) is SessionNotFoundError:
            self.end("the MCP server has ended the session")
            waiting.settle(failure(None, NOT_SENT, self.why_ended))
        else:
            if isinstance(message, JSONRPCResponse):
                self._learn(waiting.request.method, message.result)
                _name_subscription(message.result, waiting)
            waiting.settle(message)

    def _learn(self, method: str, result: Json) -> None:
        if method == "initialize":
            self._version = str(result.get("protocolVersion", ""))
        elif method == "tools/list" and isinstance(tools := result.get("tools"), list):
            self.tools |= {str(tool.get("name")): tool for tool in tools if isinstance(tool, dict)}

    async def _pass_on(self, message: JSONRPCRequest | JSONRPCNotification) -> None:
        params = message.params or {}
        if message.method == "notifications/tools/list_changed":
            self.tools.clear()
        if message.method == "notifications/progress":
            if waiting := self._find(params.get("progressToken")):
                token = part(waiting.request.params, "_meta").get("progressToken")
                params["progressToken"] = token
                await waiting.tell(message)
        elif SUBSCRIPTION_ID_META_KEY in part(params, "_meta"):
            if waiting := self._find(params["_meta"][SUBSCRIPTION_ID_META_KEY]):
                _name_subscription(params, waiting)
                await waiting.tell(message)
        elif len(self._waiting) == 1:  # nothing says whose it is, but it can be no other's
            await next(iter(self._waiting.values())).tell(message)
        else:
            await self._unrelated(message)

    def _find(self, number: object) -> _Waiting | None:
        return self._waiting.get(number) if isinstance(number, int) else None


def _numbered(request: JSONRPCRequest, number: int) -> JSONRPCRequest:
    changes: Json = {"id": number}
    if request.params and "progressToken" in (meta := part(request.params, "_meta")):
        changes["params"] = request.params | {"_meta": meta | {"progressToken": number}}
    return request.model_copy(update=changes)


def _name_subscription(body: Json, waiting: _Waiting) -> None:
    if SUBSCRIPTION_ID_META_KEY in (meta := part(body, "_meta")):
        meta[SUBSCRIPTION_ID_META_KEY] = waiting.request.id


def _routing(request: JSONRPCRequest) -> dict[str, str]:
    """The headers in which a request with no session repeats its body."""
    if not (version := version_of(request)):
        return {}
    name = (request.params or {}).get(inbound.NAME_BEARING_METHODS.get(request.method, ""))
    found = {
        inbound.MCP_PROTOCOL_VERSION_HEADER: version,
        inbound.MCP_METHOD_HEADER: request.method,
        inbound.MCP_NAME_HEADER: name,
    }
    return {k: inbound.encode_header_value(v) for k, v in found.items() if isinstance(v, str)}
