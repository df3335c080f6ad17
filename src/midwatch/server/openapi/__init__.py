"""`GET /openapi.json`. The rest of this package is imported only when that is asked for."""

import asyncio
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Literal

from aiohttp import web

from midwatch.server import guard


def described(
    process: Literal["gateway", "witness"], api: Sequence[guard.Route]
) -> list[guard.Route]:
    """These routes, and one more that describes them all."""

    @cache
    def build() -> object:
        from midwatch.server.openapi.document import document

        return document(process, routes, import_module(f"{__name__}.{process}").OPERATIONS)

    async def show(request: web.Request) -> web.Response:
        return guard.respond(await asyncio.to_thread(build))

    routes: list[guard.Route] = [*api, ("GET", "/openapi.json", None, show)]
    return list(routes)
