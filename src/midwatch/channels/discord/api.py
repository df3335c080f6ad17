"""Discord's REST API: its rate limits, its errors and its clock."""

import re
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

from midwatch.channels.hearing import Refused
from midwatch.channels.web import CallFailed, Kind, Response, Web
from midwatch.core import http
from midwatch.core.clock import Clock
from midwatch.core.secrets import Secret, excerpt

_AGENT = "DiscordBot (midwatch, 1)"  # Discord blocks any other form
_CALL_EVERY_S, _BURST_S = 1 / 30, 0.5  # under 50 in any second
_AFTER_401_S = 30  # 10,000 refused calls in ten minutes get the whole machine banned
_READ_TRIES = 3
_READ_WAITS_S = 20
_READS_CONTENT = 1 << 18 | 1 << 19
_EVERY_ROUTE = ""
_BAD_TOKEN = "Discord refuses the token. Set token to the one on the application's Bot page"
NO_INTENT = (
    "the bot lacks the Message Content intent, so messages would arrive empty. "
    "Turn it on, on the application's Bot page"
)


class ApiError(CallFailed):
    """`code` is Discord's own, and 0 where something else answered."""

    def __init__(
        self, kind: Kind, error: str, wait_s: float = 0, status: int = 0, code: int = 0
    ) -> None:
        super().__init__(kind, error, wait_s, status)
        self.code = code


def is_gone(error: CallFailed) -> bool:
    return error.status == 404 and error.kind == "rejected"


class Api:
    def __init__(self, root: str, token: Secret, clock: Clock) -> None:
        self.web, self.token = Web(f"{root}/v10"), token
        self._clock = clock
        self._me = ""
        self._ahead_ms = 0
        self._paced_until = self._refused_until = 0.0
        self._limited_until: dict[str, float] = {}

    def now_ms(self) -> int:
        """By Discord's clock, which dates the ids. It may be a second slow."""
        return self._clock.now_ms() + self._ahead_ms

    def is_own_url(self, url: str, scheme: str, *domains: str) -> bool:
        """Whether it is on one of Discord's domains, or on the host that `api_url` names."""
        theirs, ours = urlsplit(url), urlsplit(self.web.root)
        if theirs.scheme == scheme and f".{theirs.hostname}".endswith(domains):
            return True
        schemes = (scheme, scheme.removesuffix("s")) if ours.scheme == "http" else (scheme,)
        return theirs.netloc == ours.netloc and theirs.scheme in schemes

    async def me(self) -> str:
        self._me = self._me or str((await self.get("/users/@me"))["id"])
        return self._me

    async def check(self) -> None:
        """Without the intent, history comes with no text and no error."""
        try:
            application = await self.get("/applications/@me")
        except CallFailed as error:
            if error.status == 401:
                raise Refused(_BAD_TOKEN) from None
            raise
        if not application.get("flags", 0) & _READS_CONTENT:
            raise Refused(NO_INTENT)

    async def get(self, path: str, **params: str | int) -> Any:
        """A read changes nothing, so it rides out a short limit or a stray failure."""
        for tries in range(1, _READ_TRIES):
            try:
                return await self.call("GET", path, params=params)
            except CallFailed as error:
                if error.kind not in ("limited", "unknown") or error.wait_s > _READ_WAITS_S:
                    raise
                await self._clock.sleep(error.wait_s or tries / 2)
        return await self.call("GET", path, params=params)

    async def call(self, method: str, path: str, **request: Any) -> Any:
        """One try, and none at all where Discord is known to refuse it."""
        await self._keep_pace()
        if self._clock.monotonic() < self._refused_until:
            raise ApiError("refused", _BAD_TOKEN, status=401)
        if wait_s := self.rest_s(method, path):
            raise ApiError("limited", "Discord's rate limit is used up", wait_s, 429)
        headers = {"Authorization": f"Bot {self.token}", "User-Agent": _AGENT}
        response = await self.web.call(method, path, headers=headers, **request)
        with suppress(ValueError):
            theirs = parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
            self._ahead_ms = round(theirs * 1000) - self._clock.now_ms()
        if response.headers.get("X-RateLimit-Remaining") == "0":
            reset_s = http.seconds(response.headers.get("X-RateLimit-Reset-After"))
            self._limit(_route(method, path), reset_s)
        body = response.json()
        if not 200 <= response.status < 300:
            raise self._failure(_route(method, path), response, body)
        if response.status != 204 and not isinstance(body, dict | list):
            raise ApiError("unknown", f"not an answer of Discord's: {excerpt(response.body)}")
        return body

    def rest_s(self, method: str, path: str) -> float:
        routes = (_route(method, path), _EVERY_ROUTE)
        until = max(self._limited_until.get(route, 0) for route in routes)
        return max(until - self._clock.monotonic(), 0)

    def _failure(self, route: str, response: Response, body: Any) -> ApiError:
        said, plain = body if isinstance(body, dict) else {}, response.failure()
        code = said["code"] if type(said.get("code")) is int else 0
        if response.status == 401:
            self._refused_until = self._clock.monotonic() + _AFTER_401_S
            return ApiError("refused", _BAD_TOKEN, status=401)
        if response.status == 429:
            wait_s = http.seconds(said.get("retry_after")) or plain.wait_s or 5
            self._limit(_EVERY_ROUTE if said.get("global") or not said else route, wait_s)
            return ApiError("limited", f"Discord: {plain}", wait_s, 429, code)
        # A proxy, a wrong api_url or Cloudflare: it says nothing about this chat or this text.
        is_on_the_way = response.status in (403, 404, 405) and code in (0, 40333)
        kind: Kind = "refused" if is_on_the_way else plain.kind
        return ApiError(kind, f"Discord: {plain}", plain.wait_s, response.status, code)

    def _limit(self, route: str, wait_s: float) -> None:
        now = self._clock.monotonic()
        self._limited_until = {each: at for each, at in self._limited_until.items() if at > now}
        self._limited_until[route] = now + wait_s

    async def _keep_pace(self) -> None:
        now = self._clock.monotonic()
        self._paced_until = max(self._paced_until, now) + _CALL_EVERY_S
        if (wait_s := self._paced_until - now - _BURST_S) > 0:
            await self._clock.sleep(wait_s)


def _route(method: str, path: str) -> str:
    """Limits are for each channel, not for each message."""
    return f"{method} {re.sub('/messages/[0-9]+', '/messages/ID', path)}"
