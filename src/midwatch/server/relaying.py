"""What makes a gateway a relay: who may call it, and an agent that takes no turns."""

import hmac
import ipaddress

from aiohttp import web
from aiohttp.typedefs import Handler

from midwatch.core.errors import Hopeless
from midwatch.core.protocols import Agent
from midwatch.core.types import Turn
from midwatch.core.work import Answer, Job
from midwatch.gateway.intake import NO_TURNS
from midwatch.relay import wire
from midwatch.relay.relay import Relay
from midwatch.server.place import Scope

_PASSED_ON = ("Forwarded", "X-Forwarded-For", "X-Real-IP")
_NEEDS_KEY = "Forbidden: from another machine the Bot API's root is /key/AGENT_TOKEN"


class NoTurns(Agent):
    """For messages that were still queued when the gateway became a relay."""

    async def run(self, turn: Turn, job: Job) -> Answer:
        raise Hopeless(NO_TURNS)


def routes(relay: Relay, key: str) -> list[tuple[str, str, Scope | None, Handler]]:
    """The key is part of the path, since an agent can be given only an address."""

    async def handle(request: web.Request) -> web.StreamResponse:
        given = request.match_info.get("key")
        if given is None:
            admitted = _is_local(request)
        else:
            admitted = hmac.compare_digest(given.encode(errors="replace"), key.encode())
        return await relay.handle(request) if admitted else wire.refusal(403, _NEEDS_KEY)

    paths = ("/bot{token}/{method}", "/file/bot{token}/{path:.+}")
    return [
        (method, root + path, None, handle)
        for root in ("", "/key/{key}")
        for path in paths
        for method in ("GET", "POST")
    ]


def _is_local(request: web.Request) -> bool:
    """Not so if a reverse proxy on this machine says that it is passing the request on."""
    address = ipaddress.ip_address(request.remote or "0.0.0.0")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback and not any(name in request.headers for name in _PASSED_ON)
