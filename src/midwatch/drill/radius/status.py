"""A witness as it can be seen from outside: the part of `GET /v1/status` that the drill reads."""

from collections.abc import Iterator
from datetime import datetime

import aiohttp
import msgspec
from msgspec import Struct

from midwatch.core import http
from midwatch.core.errors import ConfigError, describe
from midwatch.core.secrets import excerpt
from midwatch.drill.radius.results import Inconclusive

_ANSWER_WITHIN_S = 5
_ANSWER_BYTES = 64 * 1024 * 1024


class Blind(Inconclusive):
    """It cannot be seen just now. The next look may do better."""


class Check(Struct):
    name: str
    kind: str
    verdict: str
    quiet: str | None


class Incident(Struct):
    id: str
    check: str
    code: str
    opened_at: datetime | None
    closed_at: datetime | None
    acknowledged_by: str | None
    accepted: dict[str, datetime]


class Route(Struct):
    route: str
    error: str | None


class Recipient(Struct):
    name: str
    level: int
    routes: list[Route]
    waiting: int


class Status(Struct):
    checks: list[Check]
    incidents: list[Incident]
    recipients: list[Recipient]

    def check(self, name: str) -> Check:
        for check in self.checks:
            if check.name == name:
                return check
        raise Inconclusive(f"the witness has no check named {name!r}")

    def ailments(self, needed: str | None) -> Iterator[str]:
        """Why a page now might be about something else, or might not come at all."""
        for incident in self.incidents:
            if incident.closed_at is None:
                yield f"incident {incident.id} is open ({incident.check}: {incident.code})"
        yield from (f"{each.name} is failing" for each in self.checks if each.verdict == "failing")
        if needed and (check := self.check(needed)).quiet:
            yield f"{needed} is {check.quiet}"
        elif needed and check.verdict != "ok":
            yield f"{needed} is {check.verdict}"
        for recipient in self.recipients:
            for route in recipient.routes:
                if route.error is not None:
                    yield f"{recipient.name} cannot be paged by {route.route}"
            if recipient.waiting:
                yield f"a page to {recipient.name} is waiting"


class View(Struct, frozen=True):
    url: str
    token: str
    direct: bool = False  # past any proxy that the environment names

    async def read(self) -> Status:
        try:
            async with (
                aiohttp.ClientSession() if self.direct else http.session_for(self.url) as session,
                session.get(
                    f"{self.url}/v1/status",
                    headers={"Authorization": f"Bearer {self.token}"},
                    timeout=http.timeout(_ANSWER_WITHIN_S),
                    allow_redirects=False,
                ) as response,
            ):
                body = await http.read_body(response, _ANSWER_BYTES)
            if response.status == 200:
                return msgspec.json.decode(body, type=Status)
            why = f"HTTP {response.status}: {excerpt(body)}"
        except (*http.FAILURES, ConfigError, ValueError) as error:
            why = describe(error)
        raise Blind(excerpt(f"the status of {self.url} cannot be read: {why}", 400))
