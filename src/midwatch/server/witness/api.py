"""The witness's HTTP routes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from aiohttp import web

from midwatch.core import limits
from midwatch.server import guard, openapi
from midwatch.server.guard import respond
from midwatch.server.place import Scope
from midwatch.witness import actions
from midwatch.witness.witness import Witness

ACTION_PATHS: dict[type[actions.Action], str] = {
    actions.Ack: "/v1/acks",
    actions.Hush: "/v1/silences",
    actions.Test: "/v1/test-pages",
}
_EXAMPLES: dict[type[actions.Action], str] = {
    actions.Ack: '{"incidents": ["3"]}',
    actions.Hush: '{"check": "site", "for_s": 3600}',
    actions.Test: '{"recipient": "on-call"}',
}
_PING = "/ping/{key:[^/]+}{signal:(/[^/]*)?/?}"
_PING_TAIL_BYTES = 10_000


def app(
    witness: Witness,
    console: Sequence[guard.Route],
    hosts: guard.Hosts,
    tokens: Mapping[Scope, str],
) -> web.Application:
    api = _Api(witness)
    routes: list[guard.Route] = [
        ("GET", "/-/healthy", None, api.healthy),
        ("GET", "/-/ready", None, api.ready),
        ("GET", "/metrics", "read", api.metrics),
        ("GET", "/v1/status", "read", api.status),
        ("GET", _PING, None, api.ping),
        ("POST", _PING, None, api.ping),
    ]
    routes += [("POST", path, "operator", api.act) for path in ACTION_PATHS.values()]
    return guard.application([*openapi.described("witness", routes), *console], hosts, tokens)


class _Api:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness

    async def healthy(self, request: web.Request) -> web.Response:
        return respond({"alive": True})

    async def ready(self, request: web.Request) -> web.Response:
        """True while its checks really run and its pages get out, whatever those checks find."""
        fit = not self._witness.unfit()
        return respond({"ready": fit}, 200 if fit else 503)

    async def status(self, request: web.Request) -> web.Response:
        return respond(self._witness.status())

    async def metrics(self, request: web.Request) -> web.Response:
        from midwatch.server.exposition import CONTENT_TYPE
        from midwatch.server.witness.metrics import exposition

        body = exposition(self._witness.status(), fit=not self._witness.unfit())
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def act(self, request: web.Request) -> web.Response:
        shape = next(shape for shape, path in ACTION_PATHS.items() if path == request.path)
        action = await guard.parse(request, shape, _EXAMPLES[shape])
        return respond({"said": await self._witness.act(action)})

    async def ping(self, request: web.Request) -> web.Response:
        key, signal = request.match_info["key"], request.match_info["signal"].strip("/")
        await self._witness.ping(key, signal, await _tail(request))
        return web.Response(text="OK", headers={"Cache-Control": "no-store"})


async def _tail(request: web.Request) -> bytes:
    """A job may send its whole log. That must not cost it its ping, nor us our memory."""
    tail, size = b"", 0
    with suppress(web.RequestPayloadError):  # such as a body that is not packed as it claims
        async for chunk in request.content.iter_any():
            tail, size = (tail + chunk)[-_PING_TAIL_BYTES:], size + len(chunk)
            if size > limits.REQUEST_BYTES:
                break
    return tail
