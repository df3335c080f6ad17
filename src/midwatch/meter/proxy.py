"""`/models/NAME/...`: passes each request to its upstream, and the reply back as it comes."""

import math
import re
from collections.abc import AsyncIterable, Iterable
from contextlib import AsyncExitStack
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from midwatch.core import http, limits
from midwatch.core.errors import CallRefused, InvalidInput, MidwatchError, NotFound, describe
from midwatch.core.protocols import Labels
from midwatch.core.secrets import recordable
from midwatch.meter.meter import Meter, Metered

REQUEST_BYTES = 64 * 1024 * 1024
_WRITES = re.compile(r"(?!.*/threads/).*/(messages|completions|responses|responses/compact)", re.S)
_QUERY = re.compile(r"\?[^\s']+")  # of a URL in an error. It may hold a key
_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
_HOP |= {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
# Bodies are decoded on the way, to be read. A cookie here would be the console's.
_NOT_PASSED = {*_HOP, "content-encoding", "content-length", "cookie", "set-cookie"}
_NOT_SENT = {*_NOT_PASSED, "host", "expect", "accept-encoding"}
_OURS = "x-midwatch-"
# What an upstream says is never a page of the gateway's own origin.
_INERT = {"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff"}
_ERROR_TYPES = {  # Anthropic's, and OpenAI's
    402: ("billing_error", "insufficient_quota"),
    403: ("permission_error", "permission_error"),
    404: ("not_found_error", "invalid_request_error"),
    413: ("request_too_large", "invalid_request_error"),
    429: ("rate_limit_error", "rate_limit_error"),
}


class Proxy:
    def __init__(self, meter: Meter, names: Iterable[str]) -> None:
        self._meter = meter
        self._names = list(names)
        self._sessions: dict[str, aiohttp.ClientSession] = {}

    async def open(self, stack: AsyncExitStack) -> None:
        for name in self._names:
            session = http.session_for(self._meter.upstreams[name].upstream)
            self._sessions[name] = await stack.enter_async_context(session)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        reply = web.StreamResponse()
        name = request.match_info["name"]
        try:
            await self._serve(request, name, reply)
        except MidwatchError as error:
            return refusal(request, error)
        except http.FAILURES as error:
            if reply.prepared:  # the caller must see it break, as it would have without us
                if request.transport:
                    request.transport.close()
                return reply
            timed_out = isinstance(error, TimeoutError)
            said = f"the upstream {name} gave no reply ({_QUERY.sub('', describe(error))})"
            return refusal(request, CallRefused(said, 504 if timed_out else 502))
        return reply

    async def _serve(self, request: web.Request, name: str, reply: web.StreamResponse) -> None:
        if name not in self._sessions:
            raise NotFound(f"there is no [models.{name}]. There are: {', '.join(self._names)}")
        if "Upgrade" in request.headers and "websocket" in request.headers["Upgrade"].lower():
            raise InvalidInput("a WebSocket cannot be metered. Have the agent use plain HTTP")
        path, url = _target(request, self._meter.upstreams[name].upstream)
        writes = bool(_WRITES.fullmatch(path))
        if request.method != "POST" or not (writes or path.endswith("/embeddings")):
            stream = request.content.iter_any() if request.body_exists else None
            return await self._forward(request, name, url, stream, reply, None)
        labels, body = _labels(request), await _body(request)
        async with self._meter.call(name, body, labels, writes=writes) as call:
            return await self._forward(request, name, url, body, reply, call)

    async def _forward(
        self,
        request: web.Request,
        name: str,
        url: URL,
        body: bytes | AsyncIterable[bytes] | None,
        reply: web.StreamResponse,
        call: Metered | None,
    ) -> None:
        headers = _passed(request, _NOT_SENT)
        headers["Accept-Encoding"] = "identity"
        if not isinstance(body, bytes) and (length := _plain_length(request)):
            headers["Content-Length"] = str(length)
        async with self._sessions[name].request(
            request.method,
            url,
            data=aiohttp.BytesPayload(body) if isinstance(body, bytes) else body,
            headers=headers,
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
            allow_redirects=False,
            timeout=http.timeout(self._meter.upstreams[name].timeout_s),
        ) as response:
            if call:
                call.answered(response.status)
            reply.set_status(response.status, response.reason)
            reply.headers.extend(_passed(response, _NOT_PASSED))
            reply.headers.update(_INERT)
            reply.content_length = _plain_length(response)
            await _copy(response, request, reply, call)


async def _copy(
    response: aiohttp.ClientResponse,
    request: web.Request,
    reply: web.StreamResponse,
    call: Metered | None,
) -> None:
    """Each chunk is passed on before it is read."""
    try:
        await reply.prepare(request)
        async for chunk in response.content.iter_any():
            try:
                await reply.write(chunk)
            finally:
                if call:
                    call.feed(chunk)
                    if response.content.at_eof():
                        call.end()
    except ConnectionError:
        if call and (request.transport is None or request.transport.is_closing()):
            call.end("abandoned", "the caller went away")
        raise


def _target(request: web.Request, upstream: str) -> tuple[str, URL]:
    """The path as a server would read it, and the URL exactly as it was asked for."""
    skipped = 4 if "key" in request.match_info else 2
    raw, query = request.rel_url.raw_path, request.rel_url.raw_query_string
    tail = "".join(f"/{part}" for part in raw.split("/")[skipped + 1 :])
    parts = re.split(r"[/\\]", unquote(tail).lower())
    if ".." in parts:
        raise InvalidInput("a path may not leave its upstream's with ..")
    path = "".join(f"/{part}" for part in parts if part not in ("", "."))
    return path, URL(
        str(URL(upstream)).rstrip("/") + tail + f"?{query}" * bool(query), encoded=True
    )


def _passed(source: web.Request | aiohttp.ClientResponse, but: set[str]) -> CIMultiDict[str]:
    listed = {name.strip() for name in source.headers.get("Connection", "").lower().split(",")}
    return CIMultiDict(
        (name, value)
        for name, value in source.headers.items()
        if (lower := name.lower()) not in but and lower not in listed and _OURS not in lower
    )


def _plain_length(source: web.Request | aiohttp.ClientResponse) -> int | None:
    return None if "Content-Encoding" in source.headers else source.content_length


def _labels(request: web.Request) -> Labels:
    found = {}
    for header in ("X-Midwatch-Conversation", "X-Midwatch-Lane"):
        if value := request.headers.get(header, "").strip():
            limits.check_name(header, value)
            found[header] = value
    return Labels(found.get("X-Midwatch-Conversation"), found.get("X-Midwatch-Lane", ""))


async def _body(request: web.Request) -> bytes:
    too_large = CallRefused(f"the request is larger than the limit of {REQUEST_BYTES:,} bytes", 413)
    if (request.content_length or 0) > REQUEST_BYTES:
        raise too_large
    chunks, size = [], 0
    try:
        async for chunk in request.content.iter_any():
            chunks.append(chunk)
            if (size := size + len(chunk)) > REQUEST_BYTES:
                raise too_large
    except web.RequestPayloadError as error:
        raise InvalidInput(f"the request's body cannot be read: {error}") from None
    return b"".join(chunks)


def refusal(request: web.Request, error: MidwatchError) -> web.Response:
    """In the shape of the API that was called, so that the caller's SDK shows it."""
    status, message = error.http_status, "Midwatch: " + recordable(str(error))
    usual = "api_error" if status >= 500 else "invalid_request_error"
    anthropic, openai = _ERROR_TYPES.get(status, (usual, usual))
    headers = {"X-Should-Retry": "false"} if status < 500 else {}
    code = None
    if isinstance(error, CallRefused):
        code = error.code and error.code.replace("-", "_")
        headers |= {"Retry-After": str(math.ceil(error.wait_s))} if error.wait_s else {}
    body: dict[str, object]
    if "anthropic-version" in request.headers or request.path.rstrip("/").endswith("/messages"):
        body = {"type": "error", "error": {"type": anthropic, "message": message}}
    else:
        body = {"error": {"message": message, "type": openai, "param": None, "code": code}}
    return web.json_response(body, status=status, headers=headers)
