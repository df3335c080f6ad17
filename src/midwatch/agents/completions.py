"""A client for OpenAI-style chat completions that takes nothing on trust, least of all a 200."""

import asyncio
import json
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from msgspec import Struct
from msgspec import json as fast_json

from midwatch.core import current, http
from midwatch.core.errors import (
    AgentBusy,
    AgentCrashed,
    AgentDown,
    CallRefused,
    ConfigError,
    Hopeless,
    TurnFailed,
    describe,
)
from midwatch.core.protocols import Agent, Labels, Metering
from midwatch.core.secrets import excerpt

_RESPONSE_BYTES = 128 * 1024 * 1024  # a stream spends some 200 bytes on each token
_CHECK_WITHIN_S = 15
_PARSE_INLINE_BYTES = 65_536
_OPERATOR_MUST_ACT = {401: "check agent.api_key", 402: "check the account's credit", 407: "proxy"}
_FINISHED_BADLY = ("error", "content_filter", "tool_calls", "function_call")
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)
_TOO_LONG = re.compile(r"context.(length|size|window)|prompt is too long|too many tokens", re.I)


class PromptTooLong(TurnFailed):
    pass


class Completion(Struct, frozen=True):
    text: str
    cut_short: bool
    body: Mapping[str, Any]
    headers: Mapping[str, str]


class CompletionsAgent(Agent):
    """The part that `openai`, `hermes` and `openclaw` share."""

    _session: aiohttp.ClientSession

    def __init__(self, url: str, api_key: str | None, metering: Metering | None = None) -> None:
        if api_key and "@" in urlsplit(url).netloc:
            raise ConfigError("agent.url holds a user and password; remove them, or agent.api_key")
        self._metering = metering
        self._url = url.removesuffix("/chat/completions")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}

    async def open(self) -> None:
        self._session = http.session_for(self._url, self._headers)

    async def close(self) -> None:
        await self._session.close()

    async def check(self) -> None:
        try:
            async with self._session.get(
                f"{self._url}/models", allow_redirects=False, timeout=http.timeout(_CHECK_WITHIN_S)
            ) as response:
                if response.status in (502, 503, 504):
                    raise AgentDown(f"{self._url} answers HTTP {response.status}")
        except http.NEVER_SENT as error:
            raise AgentDown(f"{self._url} cannot be reached ({describe(error)})") from error
        except http.FAILURES:
            return  # it took the connection, and may only be busy: let turns tell

    async def complete(
        self,
        request: Mapping[str, object],
        headers: Mapping[str, str] | None = None,
        labels: Labels | None = None,
    ) -> Completion:
        data = fast_json.encode(request)
        metered = self._metering(data, labels) if self._metering and labels else nullcontext()
        try:
            async with (
                metered as call,
                self._session.post(
                    f"{self._url}/chat/completions",
                    data=aiohttp.BytesPayload(data, content_type="application/json"),
                    headers=headers,
                    allow_redirects=False,
                ) as response,
            ):
                if call:
                    call.answered(response.status)
                feed = call.feed if call else None
                if (draft := current.draft.get()) and response.status == 200:
                    draft.follow((progress := _Progress(feed)).text)
                    feed = progress.feed
                body = await http.read_body(response, _RESPONSE_BYTES, feed)
        except CallRefused as error:
            raise Hopeless(str(error)) from error
        except http.NEVER_SENT as error:
            raise AgentDown(f"{self._url} cannot be reached ({describe(error)})") from error
        except http.BodyTooLarge as error:
            raise TurnFailed(str(error)) from error
        except http.FAILURES as error:
            raise AgentCrashed(
                f"the connection broke during the turn ({describe(error)})"
            ) from error
        if response.status != 200:
            raise _refusal(response.status, body, response.headers)
        if len(body) <= _PARSE_INLINE_BYTES:
            return _parse(body, response.headers)
        return await asyncio.to_thread(_parse, body, response.headers)


class _Progress:
    """A stream's text so far. What is wrong with the stream is for `_parse` to say."""

    def __init__(self, also: Callable[[bytes], None] | None) -> None:
        self._also = also
        self._unread = bytearray()
        self._text = ""

    def feed(self, chunk: bytes) -> None:
        self._unread += chunk
        if self._also:
            self._also(chunk)

    def text(self) -> str:
        lines, _, self._unread = self._unread.rpartition(b"\n")
        for line in lines.splitlines():
            with suppress(*_MALFORMED, TurnFailed):
                if line.startswith(b"data:"):
                    self._text += _read_choice(json.loads(line[5:]), "delta")[0]
        return self._text


def _refusal(status: int, body: bytes, headers: Mapping[str, str]) -> Exception:
    said = f"HTTP {status}: {excerpt(body, 400)}"
    if status in (429, 503, 529):
        return AgentBusy(said, http.seconds(headers.get("Retry-After")))
    if status in _OPERATOR_MUST_ACT:
        return AgentDown(f"{said} ({_OPERATOR_MUST_ACT[status]})")
    if status in (502, 504) and b'"error"' not in body:  # a proxy speaking for an absent server
        return AgentCrashed(said)
    if status in (404, 405) or 300 <= status < 400:
        said += " (check agent.url, which usually ends in /v1, and agent.model)"
    elif status == 413 or (status == 400 and _TOO_LONG.search(said)):
        return PromptTooLong(said)
    return TurnFailed(said)


def _parse(body: bytes, headers: Mapping[str, str]) -> Completion:
    """Goes by what the body is, since servers ignore `stream` and mislabel their answers."""
    text = body.decode("utf-8-sig", "replace").lstrip()
    try:
        if text.startswith("{"):
            whole = json.loads(text)
            content, finish = _read_choice(whole, "message")
        else:
            whole = {}
            content, finish = _read_stream(text)
    except _MALFORMED as error:
        raise TurnFailed(f"HTTP 200, but not a chat completion: {excerpt(text)}") from error
    if finish in _FINISHED_BADLY:
        raise TurnFailed(f"HTTP 200, but finish_reason is {finish}: {excerpt(content, 400)}")
    return Completion(content, finish == "length", whole, headers)


def _read_stream(text: str) -> tuple[str, str]:
    pieces, finish = [], None
    # Not splitlines(): JSON may hold U+2028 and its like unescaped.
    events = [line[5:].strip() for line in re.split("\r\n|\r|\n", text) if line.startswith("data:")]
    if text and not events and not text.startswith(":"):
        raise ValueError("no events")
    for event in events:
        if event and event != "[DONE]":
            piece, reason = _read_choice(json.loads(event), "delta")
            pieces.append(piece)
            finish = finish if finish in _FINISHED_BADLY else reason or finish
    if finish is None:
        raise TurnFailed("the stream ended early, with no finish_reason")
    return "".join(pieces), finish


def _read_choice(body: Any, key: str) -> tuple[str, str | None]:
    choice = (body.get("choices") or [{}])[0]
    if error := body.get("error") or choice.get("error"):
        message = error.get("message", error) if isinstance(error, dict) else error
        raise TurnFailed(f"HTTP 200, but it holds an error: {message}")
    message = choice.get(key) or {}
    content = message.get("content") or message.get("refusal") or ""
    if not isinstance(content, str):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    return content, choice.get("finish_reason")
