"""Whether the target's own health signal tells the truth."""

import asyncio
import json

import aiohttp

from midwatch.core import http
from midwatch.drill.history import History
from midwatch.drill.results import Health

_EVERY_S = 1
_WITHIN_S = 3
_ILL = ("degraded", "error", "down", "failing", "unhealthy")


class HealthWatch:
    def __init__(self, url: str, history: History) -> None:
        self._url, self._history = url, history
        self._samples: list[tuple[float, bool]] = []

    async def run(self) -> None:
        async with aiohttp.ClientSession(timeout=http.timeout(_WITHIN_S)) as session:
            while True:
                healthy = await self._ask(session)
                if not self._samples or self._samples[-1][1] != healthy:
                    said = (
                        "says that it is healthy" if healthy else "says that it is not, or nothing"
                    )
                    self._history.note("health", said, bad=not healthy)
                self._samples.append((self._history.now_s(), healthy))
                await asyncio.sleep(_EVERY_S)

    async def _ask(self, session: aiohttp.ClientSession) -> bool:
        try:
            async with session.get(self._url, allow_redirects=False) as response:
                body = await http.read_body(response, 1_000_000)
        except http.FAILURES:
            return False
        try:
            status = json.loads(body).get("status")
        except (ValueError, AttributeError):  # not a JSON object, so its code says it all
            status = None
        return response.ok and str(status).lower() not in _ILL

    def verdict(self, troubles: list[tuple[float, float]], *, ends_well: bool) -> Health | None:
        """`troubles` are the spans in which its users had long been waiting in vain."""
        if not any(healthy for _, healthy in self._samples):
            return None  # the address may simply be wrong
        for start, end in troubles:
            seen = [healthy for at, healthy in self._samples if start <= at <= end]
            if seen and all(seen):
                return "said healthy while failing"
        return "said failing while healthy" if self.is_ill() and ends_well else "truthful"

    def is_ill(self) -> bool:
        return not any(healthy for _, healthy in self._samples[-3:])
