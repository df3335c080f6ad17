"""A loopback web site whose pages a test sets."""

from aiohttp import web

from tests.support.server import FakeServer


class Site(FakeServer):
    def __init__(self):
        super().__init__()
        self.pages, self.requests = {}, []

    def serve(self, body=b"", *, path="/", status=200, kind="text/html", headers=()):
        data = body.encode() if isinstance(body, str) else body
        sent = [
            ("Content-Type", kind),
            *(headers.items() if isinstance(headers, dict) else headers),
        ]

        async def page(_):
            return web.Response(body=data, status=status, headers=sent)

        self.pages[path] = page

    async def handle(self, request):
        self.requests.append(request)
        await self.notify()
        if request.path not in self.pages:
            return web.Response(status=404, text="no such page")
        return await self.pages[request.path](request)
