"""Calls with the tenant's token, and what each of Feishu's codes means."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

import aiohttp
import msgspec

from midwatch.channels.web import TRANSFER_WITHIN_S, CallFailed, Kind, Response, Web
from midwatch.core import http
from midwatch.core.clock import Clock
from midwatch.core.errors import Hopeless
from midwatch.core.secrets import Secret, excerpt

MESSAGES = "/open-apis/im/v1/messages"
CHECK_KEYS = "Check app_id, app_secret and api_url (an app of Lark is unknown to Feishu)"

_RENEW_EARLY_S = 600  # Feishu gives a new token only in the old one's last half hour
_ERROR_BYTES = 10_000
_STALE_TOKEN = (99991661, 99991663, 99991664, 99991665, 99991668)
_LIMITS = (230020, 99991400, 11232, 11233)  # most come as HTTP 400
_NOT_ALLOWED = (230006, 230027, 234007, 99991401, 99991662, 99991672, 99991673)
_CHAT_IS_GONE = (230002, 230013, 230053, 232009)
_STILL_SENDING = 230049


class ApiError(CallFailed):
    """`needs_operator`: a credential or a scope is wrong."""

    def __init__(
        self, kind: Kind, error: str, wait_s: float = 0, code: int = 0, needs_operator: bool = False
    ) -> None:
        super().__init__(kind, error, wait_s)
        self.code, self.needs_operator = code, needs_operator


def needs_operator(error: Exception) -> bool:
    return isinstance(error, ApiError) and error.needs_operator


def is_lasting(error: CallFailed) -> bool:
    """Whether asking again soon is of no use."""
    return error.kind in ("rejected", "unreachable") or needs_operator(error)


class Bot(NamedTuple):
    """Events call it by its open id, and history by its app id."""

    ids: frozenset[str]
    name: str


class Api:
    def __init__(self, url: str, app_id: str, app_secret: str, clock: Clock) -> None:
        self.web = Web(url)
        self.app_id, self.app_secret = app_id, app_secret
        self._clock = clock
        self._token, self._renew_at_ms = "", 0
        self._renewing = asyncio.Lock()
        self._bot: Bot | None = None

    async def bot(self) -> Bot:
        if self._bot is None:
            found = answer(await self._request("GET", "/open-apis/bot/v3/info")).get("bot")
            if not isinstance(found, dict) or not found.get("open_id"):
                problem = "the app has no bot. Add the Bot feature, and publish a version"
                raise ApiError("refused", problem, needs_operator=True)
            self._bot = Bot(frozenset((self.app_id, found["open_id"])), found.get("app_name", ""))
        return self._bot

    async def call(self, method: str, path: str, body: object = None, **query: str) -> Any:
        # Not aiohttp's own JSON: its escapes would double the size of Chinese text.
        data = None if body is None else msgspec.json.encode(body)
        response = await self._request(method, path, lambda: data, params=query)
        return answer(response).get("data") or {}

    async def upload(self, path: str, form: Callable[[], aiohttp.FormData]) -> Any:
        response = await self._request("POST", path, form, within_s=TRANSFER_WITHIN_S)
        return answer(response).get("data") or {}

    async def download(self, path: str) -> bytes:
        try:
            response = await self._request("GET", path, within_s=TRANSFER_WITHIN_S)
            if response.status != 200:
                raise _failure(response)
        except CallFailed as error:
            if error.kind in ("rejected", "unreachable") or error.status == 413:
                raise Hopeless(f"an attached file cannot be downloaded: {error}") from None
            raise
        return response.body

    async def _request(
        self, method: str, path: str, body: Callable[[], object] = lambda: None, **more: Any
    ) -> Response:
        """A call with a stale token has certainly done nothing, so it is made once more."""
        stale = ""
        while True:
            token, data = await self._fresh_token(stale), body()
            headers = {"Authorization": f"Bearer {token}"}
            if isinstance(data, bytes):
                headers["Content-Type"] = "application/json; charset=utf-8"
            response = await self.web.call(method, path, headers=headers, data=data, **more)
            if stale or len(response.body) > _ERROR_BYTES or _code(response) not in _STALE_TOKEN:
                return response
            stale = token

    async def _fresh_token(self, stale: str) -> str:
        async with self._renewing:
            if self._token == stale or self._clock.now_ms() >= self._renew_at_ms:
                await self._renew()
            return self._token

    async def _renew(self) -> None:
        path = "/open-apis/auth/v3/tenant_access_token/internal"
        keys = {"app_id": self.app_id, "app_secret": self.app_secret}
        try:
            found = answer(await self.web.call("POST", path, json=keys))
        except CallFailed as error:  # whatever became of this call, nothing was sent
            is_wrong = isinstance(error, ApiError) and 10_000 <= error.code < 11_000
            problem = f"no access token: {error}" + f". {CHECK_KEYS}" * is_wrong
            kind: Kind = "limited" if error.kind == "limited" else "refused"
            raise ApiError(kind, problem, error.wait_s, needs_operator=is_wrong) from None
        if not isinstance(token := found.get("tenant_access_token"), str):
            raise ApiError("refused", "Feishu said ok, but gave no access token")
        lasts_s = http.seconds(found.get("expire"))
        self._token = Secret(token)
        self._renew_at_ms = self._clock.now_ms() + round(1000 * (lasts_s - _RENEW_EARLY_S))


def answer(response: Response) -> dict[str, Any]:
    """Only code 0 is success: some failures come as HTTP 200."""
    found = response.json()
    if response.status == 200 and isinstance(found, dict) and found.get("code") == 0:
        return found
    raise _failure(response)


def _code(response: Response) -> int:
    found = response.json()
    code = found.get("code") if isinstance(found, dict) else None
    return code if type(code) is int else 0


def _failure(response: Response) -> CallFailed:
    by_status = response.failure()
    if not (code := _code(response)):
        # Not Feishu's own answer, but perhaps a proxy's or a wrong api_url's.
        is_mendable = response.status in (403, 404, 405)
        return CallFailed("refused", str(by_status)) if is_mendable else by_status
    said = f"Feishu {code}: {excerpt(str(response.json().get('msg')), 500)}"
    if code in _LIMITS or response.status == 429:
        wait_s = http.seconds(response.headers.get("x-ogw-ratelimit-reset")) or by_status.wait_s
        return ApiError("limited", said, wait_s or 2, code)
    if code in _NOT_ALLOWED:
        return ApiError("refused", said, 0, code, needs_operator=True)
    kind = by_status.kind
    if code == _STILL_SENDING or response.status >= 500:
        kind = "unknown"
    elif code in _CHAT_IS_GONE:
        kind = "unreachable"
    elif code // 1000 == 99991:  # of the token, the app or its quota, and not of this call
        kind = "refused"
    elif 230_000 <= code < 235_000:
        kind = "rejected"
    return ApiError(kind, said, 0, code)
