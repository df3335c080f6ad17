"""One request to GitHub, through its redirects, rate limits and bad moments."""

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from midwatch.core import config, http
from midwatch.core.clock import Clock, instant, outage_backoff_s, spoken
from midwatch.core.errors import ConfigError, Unavailable, describe
from midwatch.core.secrets import excerpt

_PUBLIC_ROOT = "https://api.github.com"
_TIMEOUT_S = 60
_BODY_BYTES = 64_000_000
_FAILURES = 4
_LIMITS = 5  # in a row, for one request
_REDIRECTS = 5


class Answer(NamedTuple):
    status: int
    body: Any  # None if it was not JSON
    at: datetime  # by GitHub's clock
    next_url: str | None
    etag: str | None

    def __str__(self) -> str:
        """What GitHub said, for an error's message."""
        said = self.body if isinstance(self.body, dict) else {}
        errors = said.get("errors")
        first = errors[0] if isinstance(errors, list) and errors else None
        message = said.get("message") or (first.get("message") if type(first) is dict else None)
        return f"HTTP {self.status}" + (f": {excerpt(str(message))}" if message else "")


def root() -> URL:
    try:
        url = URL(config.url(os.environ.get("GITHUB_API_URL") or _PUBLIC_ROOT))
    except ValueError as error:
        raise ConfigError(f"GITHUB_API_URL {error}") from None
    if url.user or url.password:
        raise ConfigError("GITHUB_API_URL must hold no user or password. Set GITHUB_TOKEN instead")
    return url


def _authorization() -> dict[str, str]:
    for name in ("GITHUB_TOKEN", "GH_TOKEN"):
        if value := os.environ.get(name, "").strip():
            try:
                return {"Authorization": f"Bearer {config.token(value)}"}
            except ValueError as error:
                raise ConfigError(f"{name} {error}") from None
    return {}


class Api:
    """It talks to the root's origin alone, whatever a link or a redirect names."""

    def __init__(self, clock: Clock, most_wait_s: float, tell: Callable[[str], None]) -> None:
        self.root, self.clock, self.tell = root(), clock, tell
        self.most_wait_s = most_wait_s
        headers = _authorization()
        self.has_token = bool(headers)
        headers |= {"Accept": "application/vnd.github+json", "User-Agent": "midwatch"}
        self._session = http.session_for(str(self.root), headers)

    async def close(self) -> None:
        await self._session.close()

    async def get(self, url: URL, etag: str | None = None) -> Answer:
        return await self._ask("GET", url, headers={"If-None-Match": etag} if etag else {})

    async def graphql(self, query: str, **variables: str) -> Answer:
        # An Enterprise Server has /api/graphql beside /api/v3.
        base = self.root.parent if self.root.name == "v3" else self.root
        body = {"query": query, "variables": variables}
        return await self._ask("POST", base / "graphql", json=body)

    async def _ask(self, method: str, url: URL, **options: Any) -> Answer:
        """Raises Unavailable when asking again now will not help."""
        failures = limits = 0
        while True:
            try:
                answer, response = await self._follow(method, url, options)
            except (*http.FAILURES, ValueError) as error:
                trouble = excerpt(describe(error))
            else:
                if answer.status == 401:
                    raise ConfigError(f"GitHub refused the token ({answer}). Check GITHUB_TOKEN")
                if wait_s := _limited_s(answer, response, limits):
                    limits += 1
                    await self._wait_out(wait_s, limits)
                    continue
                if answer.status < 500:
                    return answer
                trouble = str(answer)
            failures += 1
            if failures == _FAILURES:
                raise Unavailable(f"{self.root.host} failed {failures} times ({trouble})")
            self.tell(f"{self.root.host} failed ({trouble}); trying again")
            await self.clock.sleep(outage_backoff_s(failures, 0))

    async def _follow(
        self, method: str, url: URL, options: dict[str, Any]
    ) -> tuple[Answer, aiohttp.ClientResponse]:
        for _ in range(_REDIRECTS):
            if _origin(url) != _origin(self.root) or url.user or url.password:
                raise Unavailable(
                    f"{self.root.host} pointed to another server, {excerpt(str(url.host))}, "
                    "which was not asked. Check GITHUB_API_URL"
                )
            async with self._session.request(
                method, url, allow_redirects=False, timeout=http.timeout(_TIMEOUT_S), **options
            ) as response:
                if response.status in (301, 302, 307, 308) and "Location" in response.headers:
                    url = url.join(URL(response.headers["Location"]))
                    continue
                return self._answer(response, await http.read_body(response, _BODY_BYTES)), response
        raise Unavailable(f"{self.root.host} redirected {_REDIRECTS} times in a row")

    def _answer(self, response: aiohttp.ClientResponse, data: bytes) -> Answer:
        try:
            body = json.loads(data)
        except (ValueError, RecursionError):
            if response.status == 200:
                raise ValueError(f"the answer is not JSON: {excerpt(data, 60)}") from None
            body = None
        try:
            at = parsedate_to_datetime(response.headers.get("Date", "")).astimezone(UTC)
        except ValueError:
            at = instant(self.clock.now_ms()).replace(microsecond=0)
        following = response.links.get("next")
        next_url = str(following["url"]) if following else None
        return Answer(response.status, body, at, next_url, response.headers.get("ETag"))

    async def _wait_out(self, wait_s: float, limits: int) -> None:
        if wait_s > self.most_wait_s or limits > _LIMITS:
            advice = "Run this again then, or allow a longer --wait"
            advice += "" if self.has_token else ", or set GITHUB_TOKEN for a far higher limit"
            raise Unavailable(f"GitHub's rate limit lasts {spoken(wait_s)} more. {advice}")
        self.tell(f"GitHub's rate limit is reached; waiting {spoken(wait_s)}")
        await self.clock.sleep(wait_s)


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def _limited_s(answer: Answer, response: aiohttp.ClientResponse, earlier: int) -> float:
    """How long to wait, or 0 if this is no rate limit. GraphQL reports one with a 200, and a
    secondary limit may be named in the body alone."""
    is_named = "rate limit" in str(answer).lower()
    if answer.status not in (403, 429) and not (answer.status == 200 and is_named):
        return 0
    if "Retry-After" in response.headers:
        return max(http.seconds(response.headers["Retry-After"]), 1)
    reset = response.headers.get("X-RateLimit-Reset", "")
    if response.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return http.seconds(int(reset[:12]) - answer.at.timestamp()) + 1
    return 60 * 2.0**earlier if is_named or answer.status == 429 else 0
