"""The HTTP API's routes."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec
from aiohttp import web

from midwatch.console.gateway import pages
from midwatch.console.gateway.sources import Sources
from midwatch.console.passes import ROLES
from midwatch.core import limits, requests
from midwatch.core.errors import InvalidInput, Unavailable
from midwatch.core.states import named_states
from midwatch.core.work import Accepted
from midwatch.server import bodies, gating, guard, openapi, relaying
from midwatch.server.background import api as background
from midwatch.server.guard import respond
from midwatch.server.parts import Parts
from midwatch.server.place import Scope
from midwatch.store.gate.views import oversight
from midwatch.store.journal import NODE
from midwatch.store.record import record

_HOOKS = "/hooks/{name}"
LONGEST_WAIT_S = 60
_HEARTBEAT_S = 15
_EVENTS_AT_ONCE = 100

B = TypeVar("B", bodies.Post, bodies.Submission, bodies.NewClaim)


def api_app(
    parts: Parts, hosts: guard.Hosts, tokens: Mapping[Scope, str], *, with_hooks: bool
) -> web.Application:
    api = _Api(parts)
    routes: list[guard.Route] = [
        ("GET", "/-/healthy", None, _healthy),
        ("GET", "/-/ready", None, api.ready),
        ("GET", "/-/serving", None, api.serving),
        ("GET", "/metrics", "read", api.metrics),
        ("GET", "/v1/status", "read", api.status),
        ("GET", "/v1/journal", "read", api.journal),
        ("GET", "/v1/unsettled", "read", api.unsettled),
        ("GET", "/v1/spending", "read", api.spending),
        ("GET", "/v1/oversight", "read", api.oversight),
        ("GET", "/v1/channels/{name}/record", "read", api.record),
        ("GET", "/v1/claims", "read", api.claims),
        ("GET", "/v1/claims/{id}", "read", api.claim),
        ("GET", "/v1/messages", "read", api.messages),
        ("GET", "/v1/messages/{id}", "read", api.message),
        ("GET", "/v1/messages/{id}/story", "read", api.story),
        ("GET", "/v1/conversations/{name:.+}/events", "read", api.follow),
        ("GET", "/v1/files/{id}", "read", api.file),
        ("POST", "/v1/claims", "agent", api.record_claim),
        ("POST", "/v1/sends", "agent", api.post),
        ("POST", "/v1/messages", "operator", api.submit),
        ("POST", "/v1/messages/{id}/retry", "operator", api.retry),
        ("POST", "/v1/messages/{id}/cancel", "operator", api.cancel),
    ]
    routes += gating.routes(parts.gate) + background.routes(parts)
    if with_hooks:
        routes.append(("POST", _HOOKS, None, partial(_hook, parts)))
    if parts.relay:
        routes += relaying.routes(parts.relay, tokens["agent"])
    if parts.metered:
        routes += parts.metered.routes(tokens["agent"])
    sources = Sources(parts.store, parts.intake, parts.health, parts.gate)
    console = pages.routes(sources, {role: tokens[role] for role in ROLES}, parts.clock)
    return guard.application([*openapi.described("gateway", routes), *console], hosts, tokens)


def hooks_app(parts: Parts) -> web.Application:
    app = web.Application(middlewares=[guard.explain_errors], client_max_size=limits.REQUEST_BYTES)
    app.add_routes([web.post(_HOOKS, partial(_hook, parts)), web.get("/-/healthy", _healthy)])
    return app


async def _hook(parts: Parts, request: web.Request) -> web.Response:
    if (channel := parts.routes.channels.get(name := request.match_info["name"])) is None:
        raise web.HTTPNotFound
    body = await requests.read_body(request)
    try:
        answer = await channel.hook(request.headers, body, parts.inboxes[name])
    except Unavailable:  # the reason is in our own log, and is not for whoever can reach this
        return guard.refuse(503, "not stored; send it again")
    if answer == 401:
        return respond({"error": "its signature is missing, wrong or too old"}, 401)
    return web.Response(status=answer) if isinstance(answer, int) else respond(answer)


async def _healthy(request: web.Request) -> web.Response:
    return respond({"alive": True})


class _Api:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._read = parts.store.read

    async def ready(self, request: web.Request) -> web.Response:
        """Needs no token, and so gives codes without details."""
        status = await self._parts.health.status()
        codes = [problem.code for problem in status.problems]
        return respond({"ready": status.ready, "problems": codes}, 200 if status.ready else 503)

    async def serving(self, request: web.Request) -> web.Response:
        """For a load balancer: only what another node might do better."""
        codes = [] if self._parts.intake.is_open else ["stopping"]
        codes += [problem.code for problem in self._parts.health.write_problems()]
        return respond({"serving": not codes, "problems": codes}, 503 if codes else 200)

    async def status(self, request: web.Request) -> web.Response:
        return respond(await self._parts.health.status())

    async def metrics(self, request: web.Request) -> web.Response:
        from midwatch.server.exposition import CONTENT_TYPE
        from midwatch.server.metrics import exposition, of_meter

        parts = self._parts
        status, meter = await parts.health.status(), parts.metered and parts.metered.meter
        budgets = (await self._read.spending()).budgets if meter and status.overview else []
        metered = of_meter(meter.books.totals, budgets) if meter else ()
        body = exposition(status, parts.store.condition, parts.events.counts, metered)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def journal(self, request: web.Request) -> web.Response:
        node = request.query.get("node", NODE)
        limits.check_name("node", node)
        chain, entries = await self._read.journal(node, *_paging(request))
        store, now = self._parts.store.id, self._read.now_ms()
        return respond({"store": store, "now": now, "chain": chain, "entries": entries})

    async def unsettled(self, request: web.Request) -> web.Response:
        states = named_states(request.query.getall("state", []))
        if len(states) != 1:
            raise InvalidInput("name one state, as in ?state=failed")
        return respond(await self._read.unsettled(states[0], *_paging(request)))

    async def spending(self, request: web.Request) -> web.Response:
        return respond(await self._read.spending())

    async def oversight(self, request: web.Request) -> web.Response:
        return respond(await self._read.view(oversight))

    async def record(self, request: web.Request) -> web.Response:
        query, name = request.query, limits.storable(request.match_info["name"])
        since_ms = requests.number("since", query.get("since", "0"), 2**44 - 1)
        limit = requests.number("limit", query.get("limit", "100"), limits.PAGE_ROWS)
        after = limits.storable(query.get("after", ""))
        return respond(await self._read.view(lambda db: record(db, name, since_ms, after, limit)))

    async def claims(self, request: web.Request) -> web.Response:
        if (name := request.query.get("name")) is not None:
            limits.check_name("name", name)
        return respond(await self._read.claims(name, *_paging(request)))

    async def claim(self, request: web.Request) -> web.Response:
        return respond(await self._read.claim(request.match_info["id"]))

    async def record_claim(self, request: web.Request) -> web.Response:
        body, key = await _parse(request, bodies.NewClaim), request.headers.get("Idempotency-Key")
        claim = await self._parts.store.claim(body.name, body.text, body.values, key)
        return respond({"id": claim.id, "state": "unverified"}, 202)

    async def messages(self, request: web.Request) -> web.Response:
        states = named_states(request.query.getall("state", []))
        return respond(await self._read.page(states, *_paging(request)))

    async def message(self, request: web.Request) -> web.Response:
        message_id = request.match_info["id"]
        if wait_s := requests.number("wait", request.query.get("wait", "0"), LONGEST_WAIT_S):
            with suppress(TimeoutError):  # the answer is then the message as it stands
                async with asyncio.timeout(wait_s):
                    return respond(await self._parts.wait(message_id))
        return respond(await self._read.message(message_id))

    async def story(self, request: web.Request) -> web.Response:
        return respond(await self._read.story(request.match_info["id"]))

    async def file(self, request: web.Request) -> web.Response:
        return requests.download(
            await self._read.file(requests.number("a file's id", request.match_info["id"]))
        )

    async def follow(self, request: web.Request) -> web.StreamResponse:
        """Each event is a whole message, so a client that missed some needs only the latest."""
        name = request.match_info["name"]
        limits.check_name("conversation", name)
        after = requests.number(
            "after", request.headers.get("Last-Event-ID", request.query.get("after", "0"))
        )
        stream = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"}
        )
        await stream.prepare(request)
        # If either side goes away the stream ends, and the client resumes from its last id.
        with (
            self._parts.store.feed.watch("conversation", name) as changed,
            suppress(ConnectionError, Unavailable),
        ):
            while True:
                last_look = self._parts.stopping
                messages = await self._read.changed(name, after, _EVENTS_AT_ONCE)
                for message in messages:
                    after, data = message.revision, msgspec.json.encode(message)
                    await stream.write(b"id: %d\nevent: message\ndata: %s\n\n" % (after, data))
                if last_look:
                    break
                if not messages:
                    await stream.write(b": waiting\n\n")
                if len(messages) < _EVENTS_AT_ONCE:
                    await self._parts.clock.wait(changed, _HEARTBEAT_S)
        return stream

    async def submit(self, request: web.Request) -> web.Response:
        body = await _parse(request, bodies.Submission)
        return _accepted(
            await self._parts.intake.submit(
                body.conversation,
                body.text,
                key=request.headers.get("Idempotency-Key"),
                attachments=body.attachments,
                sender=body.sender,
                bot=body.bot,
                lane=body.lane,
            )
        )

    async def post(self, request: web.Request) -> web.Response:
        body, key = await _parse(request, bodies.Post), request.headers.get("Idempotency-Key")
        intake = self._parts.intake
        return _accepted(
            await intake.post(body.conversation, body.text, key=key, attachments=body.attachments)
        )

    async def retry(self, request: web.Request) -> web.Response:
        await self._parts.store.retry(request.match_info["id"])
        return respond(await self._read.message(request.match_info["id"]))

    async def cancel(self, request: web.Request) -> web.Response:
        await self._parts.store.cancel(request.match_info["id"])
        return respond(await self._read.message(request.match_info["id"]))


def _accepted(accepted: Accepted) -> web.Response:
    response = respond({"id": accepted.id, "state": accepted.state}, 202)
    response.headers["Location"] = f"/v1/messages/{accepted.id}"
    return response


async def _parse(request: web.Request, shape: type[B]) -> B:
    example = f'{{"{shape.__struct_fields__[0]}": "demo", "text": "hello"}}'
    return await guard.parse(request, shape, example)


def _paging(request: web.Request) -> tuple[int, int]:
    after = requests.number("after", request.query.get("after", "0"))
    return after, requests.number("limit", request.query.get("limit", "100"), limits.PAGE_ROWS)
