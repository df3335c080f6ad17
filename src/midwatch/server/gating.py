"""The gate's routes."""

from typing import TYPE_CHECKING

from aiohttp import web

from midwatch.core import limits, requests
from midwatch.core.errors import NotFound
from midwatch.core.work import Consent
from midwatch.gate.wire import Ask, Outcome
from midwatch.server import bodies, guard
from midwatch.server.guard import respond

if TYPE_CHECKING:
    from midwatch.gate.gate import Gate


def routes(gate: "Gate | None") -> list[guard.Route]:
    def present() -> "Gate":
        if gate is None:
            raise NotFound("this gateway has no [gate]")
        return gate

    async def decide(request: web.Request) -> web.Response:
        example = '{"tool": "refund", "args": {"order": "A1"}, "conversation": "demo"}'
        ask, key = await guard.parse(request, Ask, example), request.headers.get("Idempotency-Key")
        return respond(await present().decide(ask, key))

    async def report(request: web.Request) -> web.Response:
        outcome = await guard.parse(request, Outcome, '{"result": {"refund": "R1"}}')
        return respond(await present().report(request.match_info["id"], outcome))

    async def resolve(request: web.Request) -> web.Response:
        body = await guard.parse(request, bodies.Resolution, '{"done": true}')
        return respond(await present().resolve(request.match_info["id"], done=body.done))

    async def answer(request: web.Request) -> web.Response:
        """None of the gateway's own tokens will do: they lie in a folder beside the agent."""
        if not (approver := present().settings.holder_of(requests.bearer(request))):
            return guard.refuse(401, "send an approver's key, as `Authorization: Bearer KEY`")
        body = await guard.parse(request, bodies.Approve, '{"approve": true}')
        name = limits.storable(request.match_info["id"])
        approval = await present().answer(Consent(name, body.approve, approver, "command"))
        return respond({"id": approval.id, "state": approval.state, "approver": approver})

    return [
        ("POST", "/v1/decisions", "agent", decide),
        ("POST", "/v1/decisions/{id}/result", "agent", report),
        ("POST", "/v1/decisions/{id}/resolve", "operator", resolve),
        ("POST", "/v1/approvals/{id}", None, answer),
    ]
