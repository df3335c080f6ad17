"""Asking a gateway's gate, from a tool's own process. Every call blocks, and none fails open."""

import http.client
import os
import secrets
import time
from collections.abc import Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from midwatch.core import current
from midwatch.core.errors import Denied, ToolError, describe
from midwatch.core.secrets import excerpt
from midwatch.gate.wire import RESULT_BYTES, Answer, Ask, Checked, Outcome

T = TypeVar("T")

ASK_WAITS_S = (0.2, 1.0)
REPORT_WAITS_S = (0.2, 1.0, 2.0, 4.0, 8.0, 15.0)  # long enough for a gateway to restart
NOT_SET = "MIDWATCH_URL and MIDWATCH_AGENT_TOKEN must name a gateway that has a [gate]"


class _Failed(Exception):
    pass


class Client(NamedTuple):
    url: str
    token: str

    @classmethod
    def from_environment(cls) -> "Client":
        return cls(os.environ.get("MIDWATCH_URL", ""), os.environ.get("MIDWATCH_AGENT_TOKEN", ""))

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def ask(self, ask: Ask) -> Answer:
        """Gives an `allow` or a `repeat`. Raises Denied for anything else, or for no answer."""
        key = {"Idempotency-Key": secrets.token_hex(16)}
        try:
            answer = self._post("/v1/decisions", ask, Answer, key, ASK_WAITS_S)
        except _Failed as error:
            raise Denied(
                f"{ask.tool} was not run, since the gate gave no decision: {error}"
            ) from None
        if answer.verdict in ("allow", "repeat"):
            return answer
        raise Denied(f"{answer.reason} (Decision {answer.id})")

    def report(self, answer: Answer, outcome: Outcome) -> None:
        """Raises ToolError, with what the model must be told, unless the result may be used."""
        if len(msgspec.json.encode(outcome)) > RESULT_BYTES and outcome.result is not msgspec.UNSET:
            outcome = Outcome(omitted=True)
        path = f"/v1/decisions/{quote(answer.id, safe='')}/result"
        try:
            checked = self._post(path, outcome, Checked, {}, REPORT_WAITS_S)
        except _Failed as error:
            raise ToolError(
                f"The tool was run, but what came of it could not be recorded or checked: {error}. "
                f"A person will check ({answer.id}). Do not try it again."
            ) from None
        if checked.error:
            raise ToolError(checked.error)

    def _post(
        self,
        path: str,
        body: object,
        shape: type[T],
        headers: Mapping[str, str],
        waits_s: tuple[float, ...],
    ) -> T:
        if not (self.url and self.token):
            raise _Failed(NOT_SET)
        data = msgspec.json.encode(body)
        for wait_s in (0, *waits_s):
            time.sleep(wait_s)
            try:
                status, said = self.post_once(path, data, headers)
                if status == 200:
                    return msgspec.json.decode(said, type=shape)
                why = f"HTTP {status}: {excerpt(_error_in(said), 400)}"
                if status < 500:
                    break
            except (OSError, ValueError, http.client.HTTPException) as error:
                why = describe(error)
        raise _Failed(why)

    def post_once(self, path: str, data: bytes, headers: Mapping[str, str]) -> tuple[int, bytes]:
        return current.call(self.url, self.token, path, data, headers)


def _error_in(body: bytes) -> str | bytes:
    """What answers may be a proxy, and not the gateway."""
    try:
        return str(msgspec.json.decode(body)["error"])
    except (ValueError, LookupError, TypeError):
        return body
