"""The turn that is under way, and how its own code reaches the gateway."""

import http.client
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from midwatch.core.errands import Errand

_WITHIN_S = 10


class Current(NamedTuple):
    message: str
    attempt: int
    url: str
    token: str


class Desk(Protocol):
    def take(self, errand: Errand) -> str: ...

    def result(self, message: str) -> str: ...


class Draft(Protocol):
    def follow(self, so_far: Callable[[], str]) -> None:
        """`so_far` gives the reply as it stands. It is asked now and then, for a preview."""


draft: ContextVar[Draft | None] = ContextVar("midwatch_draft", default=None)
# Only where the agent runs inside the gateway's process. A worker has it in its environment.
turn: ContextVar[Current | None] = ContextVar("midwatch_turn", default=None)
desk: ContextVar[Desk | None] = ContextVar("midwatch_desk", default=None)


def call(
    address: str, token: str, path: str, data: bytes | None, headers: Mapping[str, str]
) -> tuple[int, bytes]:
    """It blocks. Through no proxy and after no redirect, since it carries a token."""
    url = urlsplit(address)
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    connection = kind(url.hostname or "", url.port, timeout=_WITHIN_S)
    ours = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        method = "GET" if data is None else "POST"
        connection.request(method, url.path.rstrip("/") + path, data, {**headers, **ours})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()
