"""One call to a platform over HTTP. It never retries, and says whether it may have arrived."""

import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import aiohttp

from midwatch.core import http, limits
from midwatch.core.errors import Hopeless, Unavailable, describe
from midwatch.core.secrets import excerpt, recordable
from midwatch.core.work import Undelivered

Kind = Literal["refused", "limited", "unknown", "rejected", "unreachable"]

CALL_WITHIN_S = 20
TRANSFER_WITHIN_S = 300


class CallFailed(Unavailable):
    """`kind` is what it means for a send, as in `Undelivered`."""

    def __init__(self, kind: Kind, error: str, wait_s: float = 0, status: int = 0) -> None:
        super().__init__(recordable(error))
        self.kind, self.wait_s, self.status = kind, wait_s, status

    def undelivered(self) -> Undelivered:
        return Undelivered(self.kind, str(self), self.wait_s)


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Any:
        """None if it is not JSON. This parser lets through half a surrogate pair in a text."""
        try:
            return json.loads(self.body.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None

    def failure(self) -> CallFailed:
        """By the status alone. A wrong credential or address can be mended, so it is waited out."""
        kind: Kind = "rejected" if 400 <= self.status < 500 else "unknown"
        if self.status in (401, 407, 408) or 300 <= self.status < 400:
            kind = "refused"
        elif self.status == 429:
            kind = "limited"
        wait_s = http.seconds(self.headers.get("Retry-After"))
        return CallFailed(kind, f"HTTP {self.status}: {excerpt(self.body)}", wait_s, self.status)


class Web:
    """It follows no redirect, so a credential goes only where it is sent."""

    session: aiohttp.ClientSession

    def __init__(self, root: str) -> None:
        self.root = root

    async def open(self) -> None:
        self.session = http.session_for(self.root)
        # aiohttp repeats a PUT by itself when a line is cut. If that repeat could not connect, a
        # send that had arrived would pass for one that never left.
        self.session._retry_connection = False

    async def close(self) -> None:
        await self.session.close()

    async def call(
        self, method: str, path: str, *, within_s: float = CALL_WITHIN_S, **request: Any
    ) -> Response:
        """Whatever came back; CallFailed only if nothing did. `path` may be a whole URL, and
        `request` is as aiohttp takes it."""
        url = path if path.startswith(("http://", "https://")) else self.root + path
        try:
            async with self.session.request(
                method, url, timeout=http.timeout(within_s), allow_redirects=False, **request
            ) as response:
                body = await http.read_body(response, limits.ATTACHMENT_BYTES)
        except http.BodyTooLarge as error:
            raise CallFailed("unknown", str(error), status=413) from None
        except http.FAILURES as error:  # not chained: the original's URL may hold a secret
            kind: Kind = "refused" if isinstance(error, http.NEVER_SENT) else "unknown"
            raise CallFailed(kind, describe(error)) from None
        return Response(response.status, response.headers, body)

    async def download(self, path: str, **request: Any) -> bytes:
        """As `Channel.fetch` must: Hopeless if it can never work, and otherwise Unavailable."""
        try:
            response = await self.call("GET", path, within_s=TRANSFER_WITHIN_S, **request)
            if response.status != 200:
                raise response.failure()
        except CallFailed as error:
            if 300 <= error.status < 500 and error.status not in (401, 408, 429):
                raise Hopeless(f"an attached file cannot be downloaded: {error}") from None
            raise
        return response.body
