"""What every request passes first: its Host and Origin, its token's scope, and its size."""

import ipaddress
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from midwatch.core import limits, requests
from midwatch.core.errors import InvalidInput, MidwatchError
from midwatch.core.secrets import recordable
from midwatch.server.place import Scope

T = TypeVar("T")
Route = tuple[str, str, Scope | None, Handler]  # its method, its path, and the scope that it needs

KEYED = "/key/{key}"
_PASSED_ON = ("Forwarded", "X-Forwarded-For", "X-Real-IP")


class Hosts:
    """A web page can make a browser call loopback under a name of its own; so names are listed."""

    def __init__(self, names: Iterable[str], *, any_address: bool) -> None:
        self._names = {"localhost", *(_hostname(name) or name for name in names)}
        self._any_address = any_address
        self.knows = lru_cache(64)(self._knows)

    def _knows(self, authority: str) -> bool:
        name = _hostname(authority)
        try:
            return (
                ipaddress.ip_address(name).is_loopback or self._any_address or name in self._names
            )
        except ValueError:
            return name in self._names


def _hostname(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def respond(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value) + b"\n",
        status=status,
        content_type="application/json",
        headers={"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"},
    )


def refuse(status: int, error: str) -> web.Response:
    response = respond({"error": recordable(error)}, status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif status == 503:
        response.headers["Retry-After"] = "1"
    return response


@web.middleware
async def explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except MidwatchError as error:
        return refuse(error.http_status, str(error))
    except web.HTTPException as error:
        response = refuse(error.status, f"{error.reason}: {request.method} {request.path[:200]}")
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response


def application(
    routes: Sequence[Route],
    hosts: Hosts,
    tokens: Mapping[Scope, str],
) -> web.Application:
    access = _access(hosts, tokens, {handler: scope for _, _, scope, handler in routes})
    app = web.Application(
        middlewares=[explain_errors, access], client_max_size=limits.REQUEST_BYTES
    )
    app.add_routes(web.route(method, path, handler) for method, path, _, handler in routes)
    return app


def _access(
    hosts: Hosts, tokens: Mapping[Scope, str], needs: Mapping[Handler, Scope | None]
) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host, origin = request.headers.get("Host", "localhost"), request.headers.get("Origin")
        if not hosts.knows(host):
            return refuse(403, "unknown Host. If it is a name for this server, add it to `hosts`")
        if origin is not None and origin.lower().partition("://")[2] != host.lower():
            return refuse(403, "requests from another web origin are refused")
        if request.match_info.http_exception or not (need := needs[request.match_info.handler]):
            return await handler(request)
        if (scope := requests.holder(requests.bearer(request), tokens)) is None:
            return refuse(401, "send a valid token, as `Authorization: Bearer TOKEN`")
        if scope not in ("operator", need):
            return refuse(403, f"this needs the {need} token, and not the {scope} token")
        return await handler(request)

    return check


def keyed(
    methods: Sequence[str],
    paths: Sequence[str],
    key: str,
    handler: Handler,
    forbid: Callable[[web.Request], web.Response],
) -> list[Route]:
    """Open to this machine. Others put the key in the path, since an agent can be given only an
    address."""

    async def handle(request: web.Request) -> web.StreamResponse:
        given = request.match_info.get("key")
        admitted = is_local(request) if given is None else requests.is_same(given, key)
        return await handler(request) if admitted else forbid(request)

    roots = ("", KEYED)
    return [(m, root + path, None, handle) for root in roots for path in paths for m in methods]


def is_local(request: web.Request) -> bool:
    """Not so if a reverse proxy on this machine says that it is passing the request on."""
    address = ipaddress.ip_address(request.remote or "0.0.0.0")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback and not any(name in request.headers for name in _PASSED_ON)


async def parse(request: web.Request, shape: type[T], example: str) -> T:
    body = await requests.read_body(request)
    try:
        # The standard parser also takes the byte order mark and UTF-16 that Windows tools send.
        return msgspec.convert(json.loads(body, parse_constant=_finite, parse_float=_finite), shape)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"the body must be JSON such as {example}: {error}") from None


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number[:20]} is not a finite number")
    return value
