"""The witness's HTTP routes."""

import json
from collections.abc import Mapping, Sequence
from html import escape

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from midwatch.core import limits
from midwatch.core.errors import InvalidInput, NotFound
from midwatch.server import guard
from midwatch.server.guard import respond
from midwatch.server.place import Scope
from midwatch.witness import actions
from midwatch.witness.witness import Witness

ACTION_PATHS: dict[type[actions.Action], str] = {
    actions.Ack: "/v1/acks",
    actions.Hush: "/v1/silences",
    actions.Test: "/v1/test-pages",
}
_PING = "/ping/{key:[^/]+}{signal:(/[^/]*)?/?}"
_PING_TAIL_BYTES = 10_000
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="robots" content="noindex">
<title>Midwatch</title>
<style>
body {{ font: 1.1rem/1.5 system-ui; max-width: 36rem; margin: 2rem auto; padding: 0 1rem }}
h1 {{ font-size: 1.3rem; overflow-wrap: anywhere }}
button {{ font: inherit; padding: .8rem 2rem }}
</style>
<h1>{title}</h1>
{body}
</html>
"""
_PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
}


def app(witness: Witness, hosts: guard.Hosts, tokens: Mapping[Scope, str]) -> web.Application:
    api = _Api(witness)
    routes: list[tuple[str, str, Scope | None, Handler]] = [
        ("GET", "/-/healthy", None, api.healthy),
        ("GET", "/-/ready", None, api.ready),
        ("GET", "/metrics", "read", api.metrics),
        ("GET", "/v1/status", "read", api.status),
        ("POST", "/v1/{action:acks|silences|test-pages}", "operator", api.act),
        ("GET", _PING, None, api.ping),
        ("POST", _PING, None, api.ping),
        ("GET", "/ack/{token}", None, api.offer),
        ("POST", "/ack/{token}", None, api.acknowledge),
    ]
    return guard.application(routes, hosts, tokens)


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
        try:
            action = msgspec.convert(json.loads(await guard.read_body(request)), shape)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"the body is not the JSON that this route takes: {error}") from None
        return respond({"said": await self._witness.act(action)})

    async def ping(self, request: web.Request) -> web.Response:
        key, signal = request.match_info["key"], request.match_info["signal"].strip("/")
        await self._witness.ping(key, signal, await _tail(request))
        return web.Response(text="OK", headers={"Cache-Control": "no-store"})

    async def offer(self, request: web.Request) -> web.Response:
        """Changes nothing, since chat apps and mail filters fetch every link that they see."""
        try:
            page = self._witness.board.pages[self._witness.page_of(request.match_info["token"])]
        except NotFound as error:
            return _html("Not acknowledged", [str(error)], status=404)
        asked = f"This was sent to {page.recipient}. Acknowledging it stops its reminders."
        return _html(page.title, [asked], '<form method="post"><button>Acknowledge</button></form>')

    async def acknowledge(self, request: web.Request) -> web.Response:
        try:
            said = await self._witness.acknowledge(request.match_info["token"], "by its link")
        except NotFound as error:
            return _html("Not acknowledged", [str(error)], status=404)
        return _html("Received", said)


async def _tail(request: web.Request) -> bytes:
    """A job may send its whole log. That must not cost it its ping, nor us our memory."""
    tail, size = b"", 0
    async for chunk in request.content.iter_any():
        tail, size = (tail + chunk)[-_PING_TAIL_BYTES:], size + len(chunk)
        if size > limits.REQUEST_BYTES:
            break
    return tail


def _html(title: str, lines: Sequence[str], markup: str = "", status: int = 200) -> web.Response:
    body = "".join(f"<p>{escape(line)}</p>\n" for line in lines) + markup
    text = _PAGE.format(title=escape(title), body=body)
    return web.Response(text=text, status=status, content_type="text/html", headers=_PAGE_HEADERS)
