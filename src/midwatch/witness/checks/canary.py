"""The `canary` kind: a fresh word goes through the agent, and must come back."""

import asyncio
import json
import math
import secrets
from urllib.parse import quote, urlsplit

import msgspec
from msgspec import Struct

from midwatch.core.clock import spoken
from midwatch.core.config import Seconds, Text, Token, Url
from midwatch.core.secrets import excerpt
from midwatch.core.states import MESSAGE_MOVES, MOVING, MessageState
from midwatch.store.journal import digest
from midwatch.witness.checks import web
from midwatch.witness.checks.base import CannotTell, Check, Footprint, Look, NoPath
from midwatch.witness.results import Finding, Result
from midwatch.witness.sources.gateway import pulse

_PROMPT = "This is an automatic check. Use no tools, and reply with only this code: {}"
_RUNS_PER_CONVERSATION = 20
_WHILE_FAILING_S = 600
_LONGEST_WAIT_S = 30
_CALL_S = 10
_REPLY_BYTES = 1_000_000


class _Lost(Exception):
    """The word did not come back, for this reason."""


class _Memory(Struct, omit_defaults=True):
    left: str = ""  # a message of ours that may still be open at the gateway


class _Part(Struct):
    text: str


class _Message(Struct):
    id: str
    state: MessageState
    reason: str | None = None
    replies: list[_Part] = []


class CanaryCheck(Check, frozen=True, kw_only=True):
    url: Url
    token: Token | None = None
    model: Text | None = None  # with one, `url` is an OpenAI-compatible endpoint
    every_s: Seconds = msgspec.field(default=3_600, name="every")
    timeout_s: Seconds = msgspec.field(default=180, name="timeout")

    def __post_init__(self) -> None:
        if web.shown(self.url) != self.url:
            raise ValueError("`url` must hold no user or password; `token` takes their place")
        if not self.model and (not self.token or self.url.endswith(("/v1", "/completions"))):
            raise ValueError(
                "give a gateway's address and its operator `token`, or the address of an "
                "OpenAI-compatible endpoint and its `model`"
            )

    def footprint(self) -> Footprint:
        credentials = (self.token,) if self.token else ()
        return Footprint(target=self.url, host=web.remote_host(self.url), credentials=credentials)

    @property
    def _patience_s(self) -> float:
        """The rest of `timeout` is for taking the message back."""
        return self.timeout_s * 2 / 3

    @property
    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    async def run(self, look: Look) -> Result:
        nonce, began = secrets.token_hex(5), look.clock.monotonic()
        # Neither one history that grows for ever, nor a new session to be kept each time.
        era = int(look.clock.now_ms() / 1000 / self.every_s / _RUNS_PER_CONVERSATION)
        conversation = f"midwatch-canary-{digest(self.name)[:6]}-{era}"
        try:
            if self.model:
                reply = await self._complete(conversation, nonce)
            else:
                reply = await self._through_gateway(conversation, nonce, look.recall(_Memory))
            if nonce not in reply.lower():
                raise _Lost(f'it was asked for {nonce}, and said: "{excerpt(reply)}"')
        except (_Lost, web.NoAnswer) as error:
            return Result(findings=[self._finding(str(error))], again_s=_WHILE_FAILING_S)
        except CannotTell as error:
            result = Result(again_s=_WHILE_FAILING_S)
            result.doubt(str(error))
            return result
        took_s = look.clock.monotonic() - began
        return Result(summary=f"the agent answered in {took_s:.1f} s", value=took_s)

    def _finding(self, evidence: str) -> Finding:
        return Finding(
            code="canary-failed",
            subject=self.url,
            detail="a test message got no proper answer, so real ones may get none either",
            evidence=evidence,
            action="Write to the agent yourself, and read its log and its model's status.",
        )

    def _vet(self, got: web.Fetched) -> None:
        if got.status in (401, 403):
            raise CannotTell(f"{self.url} refuses the check's `token`: {excerpt(got.body)}")
        if got.status not in (200, 202):
            raise _Lost(f"HTTP {got.status}: {excerpt(got.body)}")

    async def _complete(self, conversation: str, nonce: str) -> str:
        root = self.url.removesuffix("/chat/completions")
        message = {"role": "user", "content": _PROMPT.format(nonce)}
        session = {"X-Hermes-Session-Id": conversation, "x-openclaw-session-key": conversation}
        got = await web.fetch(
            f"{root if urlsplit(root).path else root + '/v1'}/chat/completions",
            self._patience_s,
            method="POST",
            headers=self._headers | session,
            json={"model": self.model, "messages": [message]},
            limit_bytes=_REPLY_BYTES,
        )
        self._vet(got)
        return _completion(got)

    async def _through_gateway(self, conversation: str, nonce: str, memory: _Memory) -> str:
        seen = Result()
        beat = await pulse.of_url(self.url, min(_CALL_S, self.timeout_s / 12), seen)
        if seen.findings:
            raise _Lost(seen.findings[0].evidence)
        if not beat.url:
            raise CannotTell(seen.doubts[0].detail)
        await self._take_back(memory)
        if "agent-down" in beat.problems:
            raise _Lost("the gateway reports agent-down, so no message was added to its queue")
        body = {"conversation": conversation, "text": _PROMPT.format(nonce), "sender": "witness"}
        message = self._message(await self._call("POST", "/v1/messages", body))
        memory.left = message.id
        try:
            message = await self._wait(message)
            if MESSAGE_MOVES[message.state]:
                await self._take_back(memory)
        except NoPath as error:  # which would drop the memory, and the message with it
            raise CannotTell(f"the gateway was lost on the way: {error}") from None
        memory.left = ""
        if message.state != "answered":
            after = f" after {spoken(self._patience_s)}" if message.state in MOVING else ""
            why = f": {excerpt(message.reason)}" if message.reason else ""
            raise _Lost(f"message {message.id} was {message.state}{after}{why}")
        return " ".join(part.text for part in message.replies)

    async def _wait(self, message: _Message) -> _Message:
        loop = asyncio.get_running_loop()
        until = loop.time() + self._patience_s
        while message.state in MOVING and (left_s := until - loop.time()) > 0:
            wait_s = min(math.ceil(left_s), _LONGEST_WAIT_S)
            path = f"/v1/messages/{quote(message.id, safe='')}?wait={wait_s}"
            message = self._message(await self._call("GET", path, wait_s=wait_s))
        return message

    async def _take_back(self, memory: _Memory) -> None:
        """Or it would wait in the queue, or stay as a dead letter."""
        if memory.left:
            got = await self._call("POST", f"/v1/messages/{quote(memory.left, safe='')}/cancel")
            if got.status not in (404, 409):  # it has had an outcome since
                self._vet(got)
            memory.left = ""

    async def _call(
        self, method: str, path: str, body: object = None, wait_s: float = 0
    ) -> web.Fetched:
        within_s = wait_s + min(_CALL_S, self.timeout_s / 6)
        url, headers = self.url + path, self._headers
        return await web.fetch(url, within_s, method=method, headers=headers, json=body)

    def _message(self, got: web.Fetched) -> _Message:
        self._vet(got)
        try:
            return msgspec.json.decode(got.body, type=_Message)
        except ValueError:
            raise _Lost(f"HTTP {got.status}, but not a message: {excerpt(got.body)}") from None


def _completion(got: web.Fetched) -> str:
    """An error may come with a 200, and may quote the question, code and all."""
    try:
        body = json.loads(got.body)
        choice = body["choices"][0]
        content = choice["message"]["content"] or ""
        text = content if isinstance(content, str) else "".join(p["text"] for p in content)
        failed = body.get("error") or choice.get("error") or body.get("hermes", {}).get("failed")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise _Lost(f"HTTP 200, but not a chat completion: {excerpt(got.body)}") from None
    unfinished = got.headers.get("x-hermes-completed") == "false" or "No reply:" in text[:20]
    if failed or unfinished or choice.get("finish_reason") in ("error", "content_filter"):
        raise _Lost(f"HTTP 200, but the turn failed: {excerpt(text or got.body)}")
    return text
