"""What the API and the console both read from a request, and the way that both hand out a file."""

import asyncio
import hmac
from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import quote

from aiohttp import web

from midwatch.core import limits
from midwatch.core.errors import InvalidInput, TooLarge
from midwatch.core.types import Attachment

K = TypeVar("K")

_BODY_WITHIN_S = 30
_LARGEST_NUMBER = 2**62


def bearer(request: web.Request) -> str:
    scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
    return offered.strip() if scheme.lower() == "bearer" else ""


def is_same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode())


def holder(offered: str, tokens: Mapping[K, str]) -> K | None:
    matches = [name for name, token in tokens.items() if is_same(offered, token)]
    return matches[0] if matches else None


def number(name: str, text: str, most: int = _LARGEST_NUMBER) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) <= most):
        raise InvalidInput(f"{name} must be a whole number from 0 to {most:,}")
    return int(text)


async def read_body(request: web.Request) -> bytes:
    too_large = TooLarge(f"the request is larger than the limit of {limits.REQUEST_BYTES:,} bytes")
    if (request.content_length or 0) > limits.REQUEST_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(None if request.content.is_eof() else _BODY_WITHIN_S):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except web.RequestPayloadError as error:
        raise InvalidInput(f"the request's body cannot be read: {error}") from None


def download(file: Attachment) -> web.Response:
    """Never shown in place: its sender chose its contents, and this is the operator's origin."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}",
        "X-Content-Type-Options": "nosniff",
    }
    return web.Response(body=file.data, content_type="application/octet-stream", headers=headers)
