"""The link in a page, which acknowledges it with no login."""

import asyncio
from collections.abc import Sequence

from aiohttp import web

from midwatch.console import rendering
from midwatch.console.site import Route
from midwatch.console.visits import Page
from midwatch.core.errors import NotFound
from midwatch.witness.witness import Witness


def routes(witness: Witness) -> list[Route]:
    async def offer(request: web.Request) -> web.Response:
        """Changes nothing, since chat apps and mail filters fetch every link that they see."""
        try:
            page = witness.board.pages[witness.page_of(request.match_info["token"])]
        except NotFound as error:
            return await _respond(request, "Not acknowledged", [str(error)], status=404)
        asked = f"This was sent to {page.recipient}. Acknowledging it stops its reminders."
        return await _respond(request, page.title, [asked], asks=True)

    async def acknowledge(request: web.Request) -> web.Response:
        try:
            said = await witness.acknowledge(request.match_info["token"], "by its link")
        except NotFound as error:
            return await _respond(request, "Not acknowledged", [str(error)], status=404)
        return await _respond(request, "Received", said)

    return [("GET", "/ack/{token}", None, offer), ("POST", "/ack/{token}", None, acknowledge)]


async def _respond(
    request: web.Request, title: str, lines: Sequence[str], asks: bool = False, status: int = 200
) -> web.Response:
    page = Page("witness/ack", heading=title, lines=lines, asks=asks)
    return await asyncio.to_thread(
        rendering.respond, request, page, status, process="witness", frame=None, said=""
    )
