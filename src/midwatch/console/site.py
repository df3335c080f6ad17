"""What every page passes through: logging in, roles, CSRF, and errors that a person can read."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from hashlib import sha256
from urllib.parse import parse_qsl, quote, unquote

from aiohttp import web
from aiohttp.typedefs import Handler

from midwatch.console import passes, rendering
from midwatch.console.passes import Pass, Role
from midwatch.console.visits import Frame, Page, Visit
from midwatch.core import requests
from midwatch.core.clock import Clock
from midwatch.core.errors import Denied, InvalidInput, MidwatchError
from midwatch.core.secrets import recordable

Route = tuple[str, str, None, Handler]  # it needs no scope, since it asks for a login itself
View = Callable[[Visit], Awaitable[Page | web.Response]]
Act = Callable[[Visit], Awaitable[str]]  # gives what to tell the person

_MOST_FIELDS = 20
_SAID_S = 20
_OWN_PAGE = re.compile(r"(?:[\w-]+(?:/[\w%-]+)*)?(?:\?[!-~]*)?", re.ASCII)


class Site:
    def __init__(
        self,
        process: str,
        tokens: Mapping[Role, str],
        clock: Clock,
        frame: Callable[[], Awaitable[Frame]],
    ) -> None:
        self._process = process
        self._tokens = tokens
        self._clock = clock
        self._frame = frame

    def routes(self) -> list[Route]:
        return [
            ("GET", "/static/{name}", None, rendering.static),
            ("GET", "/login", None, self._follow_link),
            ("POST", "/login", None, self._log_in),
            ("POST", "/logout", None, self._guarded(self._log_out, "read")),
        ]

    def page(self, path: str, view: View) -> Route:
        async def show(request: web.Request, visit: Visit, held: Pass) -> web.Response:
            page = await view(visit)
            return await self._render(request, page, held) if isinstance(page, Page) else page

        return "GET", path, None, self._guarded(show, "read")

    def action(self, path: str, act: Act, needs: Role = "operator") -> Route:
        async def do(request: web.Request, visit: Visit, held: Pass) -> web.Response:
            said = recordable(await act(visit), 300)
            if _is_script(request):
                return web.json_response({"done": True}, headers=rendering.HEADERS)
            response = _back(request, visit)
            if said:  # signed, since any server on this host can set our cookies
                value = f"{passes.signature(held.csrf, 'said', said)}{quote(said)}"
                self._set_cookie(request, response, "said", value, _SAID_S)
            return response

        return "POST", path, None, self._guarded(do, needs)

    def _guarded(
        self, handle: Callable[[web.Request, Visit, Pass], Awaitable[web.Response]], needs: Role
    ) -> Handler:
        async def guarded(request: web.Request) -> web.Response:
            if (held := self._pass_of(request)) is None:
                return await self._ask_to_log_in(request)
            visit = Visit({})
            try:
                visit = await _visit(request)
                if request.method == "POST":
                    _check_may(held, needs, visit)
                return await handle(request, visit, held)
            except MidwatchError as error:
                words, was_action = recordable(str(error)), not _is_read(request)
                page = Page("error", error=words, was_action=was_action, back=_own_page(visit))
                return await self._render(request, page, held, error.http_status)

        return guarded

    def _pass_of(self, request: web.Request) -> Pass | None:
        if offered := requests.bearer(request):
            role = requests.holder(offered, self._tokens)
            return role and Pass(role, "")
        offered = request.cookies.get(self._cookie(request, "session"), "")
        return passes.check("session", offered, self._tokens, self._clock.now_ms())

    async def _follow_link(self, request: web.Request) -> web.Response:
        offered = request.query.get("pass", "")
        if held := passes.check("link", offered, self._tokens, self._clock.now_ms()):
            return self._admit(request, Visit({}), held.role)
        if self._pass_of(request):
            return _back(request, Visit({}))
        error = "That link has expired, or is not for this server." if offered else ""
        return await self._ask_to_log_in(request, error, back="")

    async def _log_in(self, request: web.Request) -> web.Response:
        visit = await _visit(request)  # one that cannot be read is not a browser's, and gets JSON
        if role := requests.holder(visit.text("token").strip(), self._tokens):
            return self._admit(request, visit, role)
        error = f"That is not this {self._process}'s operator or read token."
        return await self._ask_to_log_in(request, error, visit.text("back"))

    async def _log_out(self, request: web.Request, visit: Visit, held: Pass) -> web.Response:
        self._set_cookie(request, response := _back(request, Visit({})), "session", "", 0)
        return response

    def _admit(self, request: web.Request, visit: Visit, role: Role) -> web.Response:
        value = passes.issue("session", role, self._tokens[role], self._clock.now_ms())
        response = _back(request, visit)
        self._set_cookie(request, response, "session", value, passes.LASTS_S["session"])
        return response

    async def _ask_to_log_in(
        self, request: web.Request, error: str = "", back: str | None = None
    ) -> web.Response:
        if back is None:
            back = rendering.here(request) if _is_read(request) else ""
            error = "" if _is_read(request) else "You were logged out, so nothing was changed."
        response = await self._render(request, Page("login", error=error, back=back), None, 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    async def _render(
        self, request: web.Request, page: Page, held: Pass | None, status: int = 200
    ) -> web.Response:
        if status != 200 and _is_script(request):
            refusal = {"error": page.context["error"]}
            return web.json_response(refusal, status=status, headers=rendering.HEADERS)
        said = self._said(request, held) if held else ""
        response = await asyncio.to_thread(
            rendering.respond,
            request,
            page,
            status,
            process=self._process,
            frame=page.frame or (await self._frame() if held else None),
            held=held,
            said=said,
            now_ms=self._clock.now_ms(),
        )
        if said:
            self._set_cookie(request, response, "said", "", 0)
        return response

    def _said(self, request: web.Request, held: Pass) -> str:
        """Not to a script's refresh, which may come from another tab."""
        value = request.cookies.get(self._cookie(request, "said"), "")
        signed, said = value[:32], unquote(value[32:])
        is_ours = requests.is_same(signed, passes.signature(held.csrf, "said", said))
        return said if is_ours and "X-Refresh" not in request.headers else ""

    def _cookie(self, request: web.Request, name: str) -> str:
        """A browser shares a host's cookies among its ports, so each server has its own names."""
        where = sha256(request.host.lower().encode(errors="replace")).hexdigest()[:8]
        return f"midwatch-{self._process}-{where}-{name}"

    def _set_cookie(
        self, request: web.Request, response: web.Response, name: str, value: str, lasts_s: int
    ) -> None:
        hints = (request.headers.get(each, "") for each in ("Origin", "X-Forwarded-Proto"))
        response.set_cookie(
            self._cookie(request, name),
            value,
            max_age=lasts_s,
            # With no path a browser takes that of /login, and so keeps to a proxy's prefix.
            path="" if name == "session" else "/",
            httponly=True,
            samesite="Lax",  # so that a link from a chat or a mail opens logged in
            secure=any(hint.startswith("https") for hint in hints),
        )


def _is_read(request: web.Request) -> bool:
    return request.method != "POST"


def _is_script(request: web.Request) -> bool:
    return not _is_read(request) and request.headers.get("Accept") == "application/json"


async def _visit(request: web.Request) -> Visit:
    if _is_read(request):
        return Visit({**request.query, **request.match_info})
    body = await requests.read_body(request)
    try:
        fields = parse_qsl(body.decode(), errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError as error:
        raise InvalidInput(f"the form cannot be read: {error}") from None
    return Visit({**dict(fields), **request.match_info})


def _check_may(held: Pass, needs: Role, visit: Visit) -> None:
    """No other site can make a browser send a bearer token, so that needs no proof."""
    if held.csrf and not requests.is_same(visit.text("csrf"), held.csrf):
        raise Denied("that form is from another login. Load its page again")
    if held.role not in ("operator", needs):
        raise Denied("this login is read-only. Log in with the operator's token")


def _own_page(visit: Visit) -> str:
    """Where to go back to. No link may lead a person elsewhere by it."""
    return back if _OWN_PAGE.fullmatch(back := visit.text("back")) else ""


def _back(request: web.Request, visit: Visit) -> web.Response:
    location = rendering.root(request) + _own_page(visit)
    return web.Response(status=303, headers={**rendering.HEADERS, "Location": location})
