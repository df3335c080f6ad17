"""From a page to a response. Every value is escaped, and the policy lets only our own files run."""

from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from aiohttp import web

from midwatch.console.visits import Page
from midwatch.core import limits
from midwatch.core.clock import instant, spoken
from midwatch.core.usage import NANO, dollars
from midwatch.store.gate import approvals

if TYPE_CHECKING:
    from jinja2 import Environment

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # with none at all, a form's Origin would be "null"
    "X-Content-Type-Options": "nosniff",
}
_FOLDER = Path(__file__).parent
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def root(request: web.Request) -> str:
    """Links are relative, so that the pages work under a reverse proxy's prefix."""
    return "../" * (request.rel_url.raw_path.count("/") - 1) or "./"


def here(request: web.Request) -> str:
    return request.rel_url.raw_path_qs[1:]


def respond(request: web.Request, page: Page, status: int, **common: object) -> web.Response:
    """It blocks, most of all the first time."""

    def url(path: str = "", **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return root(request) + path + f"?{given}" * bool(given)

    def asset(name: str) -> str:
        return url(f"static/{name}", v=_assets()[name][1])

    template = _templates().get_template(f"{page.template}.html")
    text = template.render(common | page.context, url=url, asset=asset, here=here(request))
    body = limits.storable(text)
    return web.Response(text=body, status=status, content_type="text/html", headers=HEADERS)


async def static(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) not in _assets():
        raise web.HTTPNotFound
    headers = HEADERS | {"Cache-Control": "max-age=31536000"}  # its link holds its hash
    kind = _TYPES[Path(name).suffix]
    return web.Response(
        body=_assets()[name][0], content_type=kind, charset="utf-8", headers=headers
    )


@cache
def _assets() -> dict[str, tuple[bytes, str]]:
    files = (file for file in (_FOLDER / "static").iterdir() if file.suffix in _TYPES)
    return {f.name: (data := f.read_bytes(), sha256(data).hexdigest()[:10]) for f in files}


@cache
def _templates() -> "Environment":
    from midwatch.core.templates import templates_in

    templates = templates_in(_FOLDER / "templates")
    templates.filters |= {
        "instant": instant,
        "spoken": spoken,
        "number": lambda n: "unknown" if n is None else f"{n:,}",
        "dollars": lambda nano: "unknown" if nano is None else dollars(nano),
        "usd": lambda usd: "unknown" if usd is None else dollars(round(usd * NANO)),
        "sentence": lambda text: text[:1].upper() + text[1:] + "." * text[-1:].isalnum(),
    }
    templates.tests["awaiting_approval"] = lambda reason: reason.startswith(approvals.WAITS)
    return templates
