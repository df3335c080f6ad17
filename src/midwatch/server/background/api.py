"""The routes for schedules, notes and a turn's errands."""

from aiohttp import web

from midwatch.core import config, limits, requests, schedules
from midwatch.core.errands import Errand
from midwatch.core.errors import Conflict, Denied
from midwatch.core.schedules import Schedule
from midwatch.server import bodies, guard
from midwatch.server.background.settings import plan_for
from midwatch.server.guard import respond
from midwatch.server.parts import Parts
from midwatch.store.background import memory, views
from midwatch.store.background import schedules as stored


def routes(parts: Parts) -> list[guard.Route]:
    api = _Api(parts)
    return [
        ("GET", "/v1/schedules", "read", api.schedules),
        ("GET", "/v1/results/{id}", "agent", api.result),
        ("POST", "/v1/messages/{id}/errands", "agent", api.errand),
        ("POST", "/v1/schedules", "operator", api.add),
        ("POST", "/v1/schedules/{name:.+}/remove", "operator", api.remove),
        ("POST", "/v1/schedules/{name:.+}/run", "operator", api.run),
        ("POST", "/v1/memory/revert", "operator", api.revert),
        ("POST", "/v1/memory/skip", "operator", api.skip),
    ]


class _Api:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._store = parts.store

    async def schedules(self, request: web.Request) -> web.Response:
        after = limits.storable(request.query.get("after", ""))
        limit = requests.number("limit", request.query.get("limit", "100"), limits.PAGE_ROWS)
        return respond(await self._store.read.view(lambda db: views.schedules(db, after, limit)))

    async def result(self, request: web.Request) -> web.Response:
        message = limits.storable(request.match_info["id"])
        return respond({"text": await self._store.read.view(lambda db: views.result(db, message))})

    async def errand(self, request: web.Request) -> web.Response:
        example = '{"kind": "follow_up", "text": "Look again", "after": "15m"}'
        errand: Errand = await guard.parse(request, Errand, example)  # type: ignore[arg-type]
        if (desk := self._parts.desks.get(request.match_info["id"])) is None:
            raise Conflict("that message has no turn under way at this gateway")
        return respond({"text": desk.take(errand)})

    async def add(self, request: web.Request) -> web.Response:
        example = '{"name": "digest", "every": "2h", "prompt": "Any news?", "to": "demo"}'
        wish = await guard.parse(request, Schedule, example)
        if wish.command is not None:
            # The operator's token must not become a login to the gateway's machine.
            if not guard.is_local(request):
                raise Denied("a command can be scheduled only from the gateway's own machine")
            schedules.read("command", config.command, list(wish.command))
        plan = plan_for(wish, self._parts.routes, takes_turns=self._parts.intake.takes_turns)
        return respond(await self._store.transact(stored.add, wish.name, plan))

    async def remove(self, request: web.Request) -> web.Response:
        await self._store.transact(stored.remove, name := _name(request))
        return respond({"name": name, "state": "removed"})

    async def run(self, request: web.Request) -> web.Response:
        return respond({"id": await self._store.transact(stored.run_now, _name(request))}, 202)

    async def revert(self, request: web.Request) -> web.Response:
        body = await guard.parse(
            request, bodies.Reversion, '{"conversation": "demo", "version": 3}'
        )
        limits.check_name("conversation", body.conversation)
        version = await self._store.transact(memory.revert, body.conversation, body.version)
        return respond({"version": version})

    async def skip(self, request: web.Request) -> web.Response:
        body = await guard.parse(request, bodies.Conversation, '{"conversation": "demo"}')
        limits.check_name("conversation", body.conversation)
        return respond({"chars": await self._store.transact(memory.skip, body.conversation)})


def _name(request: web.Request) -> str:
    return limits.storable(request.match_info["name"])
