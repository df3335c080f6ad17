"""How a command reaches the process that owns a state folder."""

from collections.abc import Mapping
from typing import TypeVar

import aiohttp
import msgspec

from midwatch.core import http
from midwatch.core.errors import (
    Conflict,
    InvalidInput,
    MidwatchError,
    NotFound,
    Unavailable,
    describe,
)
from midwatch.server.place import Home, Scope

T = TypeVar("T")

_WITHIN_S = 10
_ERRORS: dict[int, type[MidwatchError]] = {404: NotFound, 409: Conflict}


class _Refusal(msgspec.Struct):
    error: str


class Client:
    def __init__(self, place: Home, scope: Scope, token: str | None = None) -> None:
        self._token = token  # in place of the scope's
        self._place = place
        self._scope: Scope = scope

    def is_running(self) -> bool:
        return self._place.lock().is_held()

    def url(self) -> str:
        """A dead process's address may be anyone's by now, and must not be sent a token."""
        if not self.is_running():
            raise Unavailable(f"the {self._place.process} is not running")
        try:
            return self._place.address_file.read_text("utf-8").strip()
        except FileNotFoundError:
            raise Unavailable(
                f"{self._place.state} is in use by a {self._place.process} that is still starting, "
                "or by a program that embeds one and has no HTTP API"
            ) from None

    async def request(
        self,
        method: str,
        path: str,
        shape: type[T],
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> T:
        url = self.url()
        token = self._token or self._place.token(self._scope)
        headers = {"Authorization": f"Bearer {token}", **(headers or {})}
        try:
            async with aiohttp.request(
                method, url + path, json=body, headers=headers, timeout=http.timeout(_WITHIN_S)
            ) as response:
                answer = await response.read()
            if response.ok:
                return msgspec.json.decode(answer, type=shape)
            error = msgspec.json.decode(answer, type=_Refusal).error
        except (*http.FAILURES, msgspec.DecodeError) as failure:
            raise Unavailable(
                f"the {self._place.process} is running, but gave no answer at {url} "
                f"({describe(failure)})"
            ) from None
        usual = InvalidInput if response.status < 500 else Unavailable
        raise _ERRORS.get(response.status, usual)(error)
