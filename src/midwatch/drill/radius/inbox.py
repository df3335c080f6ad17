"""The far end of a throwaway paging route, and the simulated person who reads it."""

import aiohttp
import msgspec
from aiohttp import web
from msgspec import Struct, field

from midwatch.core import http
from midwatch.core.errors import describe
from midwatch.drill.radius.status import Blind
from midwatch.drill.server import Fake


class Alert(Struct):
    status: str
    labels: dict[str, str]
    link: str = field(default="", name="generatorURL")


class _Page(Struct):
    alerts: list[Alert]


class Inbox(Fake):
    """It takes pages as Alertmanager's webhook does, since those name their check and code."""

    def __init__(self) -> None:
        super().__init__()
        self.route = f"alertmanager+{self.url}/pages"
        self.firing: list[Alert] = []

    async def handle(self, request: web.Request) -> web.Response:
        try:
            page = msgspec.json.decode(await request.read(), type=_Page)
        except ValueError as error:
            return web.Response(status=400, text=str(error))
        self.firing += [alert for alert in page.alerts if alert.status == "firing"]
        return web.Response()


async def acknowledge(alert: Alert) -> None:
    """Open the page's link, and press its button."""
    try:
        async with aiohttp.ClientSession(timeout=http.timeout(5), raise_for_status=True) as session:
            for method in ("GET", "POST"):
                async with session.request(method, alert.link, allow_redirects=False) as response:
                    await response.read()
    except http.FAILURES as error:
        raise Blind(f"the page's link did not work: {describe(error)}") from None
