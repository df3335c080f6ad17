"""Requests and replies in the Bot API's own shapes."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from midwatch.channels.telegram.api import Response
from midwatch.core import limits
from midwatch.core.errors import InvalidInput, TooLarge
from midwatch.core.secrets import recordable
from midwatch.core.types import Attachment
from midwatch.relay.call import Call

_UPLOAD_BYTES = 50 * 1024 * 1024  # the most that Telegram takes in one file
_MOST_PARTS = 100
_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
# aiohttp meets a form's _charset_ field with a RuntimeError, or after a long boundary an assertion.
_MALFORMED = (
    ValueError,
    RuntimeError,
    AssertionError,
    HttpProcessingError,
    web.RequestPayloadError,
)


def ok(result: object) -> web.Response:
    return web.json_response({"ok": True, "result": result}, headers=_HEADERS)


def refusal(code: int, description: str) -> web.Response:
    body = {"ok": False, "error_code": code, "description": recordable(description)}
    return web.json_response(body, status=code, headers=_HEADERS)


def unchanged(response: Response) -> web.Response:
    kind = "application/json" if response.body[:1] == b"{" else "text/plain"
    wait = {key: response.headers[key] for key in ("Retry-After",) if key in response.headers}
    return web.Response(
        status=response.status, body=response.body, content_type=kind, headers=_HEADERS | wait
    )


async def read_call(request: web.Request, method: str) -> Call:
    """Telegram takes parameters in the query, as either kind of form, or as JSON."""
    params: dict[str, Any] = dict(request.query)
    try:
        if request.content_type == "multipart/form-data":
            return await _multipart(request, method, params)
        body = await request.read()
        if request.content_type != "application/json":
            fields = parse_qsl(body.decode(), keep_blank_values=True, errors="strict")
            return Call(method, params | dict(fields), as_form=True)
        given = json.loads(body) if body.strip() else None
    except web.HTTPRequestEntityTooLarge:
        raise TooLarge(f"the request is over {limits.REQUEST_BYTES:,} bytes") from None
    except _MALFORMED as error:
        raise InvalidInput(f"the request's body cannot be read: {error}") from None
    if not isinstance(given, dict | None):
        raise InvalidInput("the request's body must be a JSON object")
    return Call(method, params | (given or {}))


async def _multipart(request: web.Request, method: str, params: dict[str, Any]) -> Call:
    too_large = TooLarge(f"the relay takes {_UPLOAD_BYTES:,} bytes of files in one call")
    room, uploads, parts = _UPLOAD_BYTES + limits.REQUEST_BYTES // 8, [], 0
    if (request.content_length or 0) > room:
        raise too_large
    async for part in await request.multipart():
        if not isinstance(part, BodyPartReader) or (parts := parts + 1) > _MOST_PARTS:
            raise ValueError(f"it must be a flat form of up to {_MOST_PARTS} parts")
        data = bytearray()
        while chunk := await part.read_chunk(1 << 16):
            data += chunk
            if (room := room - len(chunk)) < 0:
                raise too_large
        if part.filename is None:
            params[_tidy(part.name or "")] = data.decode()
        else:  # Telegram decodes a name's %-escapes, and some libraries count on that
            name = _tidy(unquote(part.filename)) or "file"
            kind = _tidy(part.headers.get("Content-Type", "")) or "application/octet-stream"
            uploads.append((_tidy(part.name or ""), Attachment(name, bytes(data), kind)))
    return Call(method, params, as_form=True, uploads=uploads)


def _tidy(name: str) -> str:
    return re.sub("[\x00-\x1f\x7f]", " ", limits.storable(name))[-limits.NAME_CHARS :]
