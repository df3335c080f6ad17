"""The round trip. It only watches: it never asks Telegram for updates, nor starts a gateway."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal, TypeVar

import aiohttp
import msgspec
from msgspec import Struct

from midwatch.channels.telegram.api import ApiError, BotApi
from midwatch.core import http, limits
from midwatch.core.clock import Clock, spoken
from midwatch.core.errors import Unavailable, describe
from midwatch.core.secrets import excerpt, recordable
from midwatch.core.states import MESSAGE_STATES
from midwatch.core.types import Message
from midwatch.server.attach.gateway import Relay
from midwatch.server.attach.meter import Metered
from midwatch.server.client import Client
from midwatch.server.place import locate

T = TypeVar("T")
Result = Literal["proved", "failed", "unknown", "not-tried"]

_POLLED_WITHIN_S = 15  # beyond which the gateway itself reports agent-down
_LOOK_EVERY_S = 0.25
_GET_ME_WITHIN_S = 30


class Step(Struct, frozen=True):
    name: Literal["token", "meter", "polling", "round-trip"]
    channel: str
    result: Result
    detail: str


class _Polls(Struct):
    polled_s: float | None


class _Status(Struct):
    relay: dict[str, _Polls] | None = None


class _Me(Struct):
    ok: bool
    result: object = None
    error_code: int = 0
    description: str = ""


class Proof:
    def __init__(self, config: Path, relay: Relay, clock: Clock) -> None:
        self._relay, self._clock = relay, clock
        self._place = locate(config, "read")
        self._client = Client(self._place, "read")
        self.gateway_running = self._client.is_running()

    async def token(self, channel: str) -> Step:
        """In an outage the relay answers getMe from memory, so its word alone proves too little."""
        ways = {"through the relay": self._me_by_relay} if self.gateway_running else {}
        ways["directly"] = self._me_directly
        for way, get_me in ways.items():
            try:
                me = await get_me(channel)
            except ApiError as error:
                if error.status in (401, 404):
                    return Step("token", channel, "failed", f"the token was refused {way}: {error}")
                return Step("token", channel, "unknown", f"Telegram gave no answer {way}: {error}")
        name = excerpt(str(me.get("username", "?")), 64) if isinstance(me, dict) else "?"
        detail = f"Telegram accepts @{name}'s token {' and '.join(ways)}"
        return Step("token", channel, "proved", detail)

    async def _me_directly(self, channel: str) -> object:
        settings = self._relay.channels[channel]
        api = BotApi(settings.api_url.removesuffix("/bot"), settings.token, settings.proxy)
        await api.open()
        try:
            return await api.call("getMe", {})
        finally:
            await api.close()

    async def _me_by_relay(self, channel: str) -> object:
        """At the address that the agent is given, and past any proxy of this shell's."""
        url = f"{self._relay.root}/bot{self._relay.channels[channel].token}/getMe"
        try:
            async with aiohttp.request(
                "POST", url, timeout=http.timeout(_GET_ME_WITHIN_S)
            ) as reply:
                me = msgspec.json.decode(await http.read_body(reply, 100_000), type=_Me)
        except (*http.FAILURES, msgspec.DecodeError) as error:
            raise ApiError(describe(error)) from None
        if not me.ok:
            raise ApiError(me.description, status=me.error_code)
        return me.result

    async def meter(self, metered: Metered) -> Step:
        """Asks for the list of models, with no key: that is free, and a refusal is an answer."""
        if not self.gateway_running:
            return Step("meter", metered.name, "unknown", "the meter: the gateway is not running")
        try:
            async with aiohttp.request(
                "GET",
                f"{metered.url}/models",
                timeout=http.timeout(_GET_ME_WITHIN_S),
                allow_redirects=False,
            ) as reply:
                return Step("meter", metered.name, *_passed_through(reply))
        except http.FAILURES as error:
            return Step("meter", metered.name, "unknown", f"no answer came: {describe(error)}")

    async def polling(self, channel: str, within_s: float) -> Step:
        async def look() -> Step:
            try:
                polls = (await self._client.request("GET", "/v1/status", _Status)).relay or {}
            except Unavailable as error:
                return Step("polling", channel, "unknown", recordable(str(error)))
            return Step("polling", channel, *_judged(polls.get(channel)))

        return await self._until(look, lambda step: step.result == "proved", within_s)

    async def latest(self) -> int:
        async with self._place.read() as reader:
            after = await reader.before_latest(MESSAGE_STATES, 1)
            return max(
                (each.seq for each in await reader.page(MESSAGE_STATES, after, 1)), default=0
            )

    async def round_trip(self, after: int, within_s: float) -> Step:
        """Of a message that arrives after `latest`, by any of the agent's bots."""
        async with self._place.read() as reader:
            seen: list[Message] = []

            async def look() -> Message | None:
                page = await reader.page(MESSAGE_STATES, after, limits.PAGE_ROWS)
                seen[:] = (
                    m for m in page if m.lane == "relay" and m.channel in self._relay.channels
                )
                return next((m for m in seen if m.state == "answered"), None)

            answered = await self._until(look, bool, within_s)
        if answered:
            detail = f"{answered.id} was handed to the agent, and Telegram took an answer to it"
            return Step("round-trip", answered.channel, "proved", detail)
        if not seen:
            return Step("round-trip", "", "unknown", f"no message came in {spoken(within_s)}")
        last = seen[-1]
        detail = f"{last.id} is {last.state} after {spoken(within_s)}, and not answered"
        return Step(
            "round-trip", last.channel, "failed" if last.state == "held" else "unknown", detail
        )

    async def _until(
        self, look: Callable[[], Awaitable[T]], done: Callable[[T], bool], within_s: float
    ) -> T:
        deadline = self._clock.monotonic() + within_s
        while not done(found := await look()) and self._clock.monotonic() < deadline:
            await self._clock.sleep(_LOOK_EVERY_S)
        return found


def _passed_through(reply: aiohttp.ClientResponse) -> tuple[Result, str]:
    # The meter marks in this way whatever comes from an upstream.
    if reply.headers.get("Content-Security-Policy") == "sandbox":
        detail = f"a request with no key passed through, and the provider said HTTP {reply.status}"
        return "proved" if reply.status < 500 and reply.status != 407 else "unknown", detail
    if reply.status in (502, 504):
        return "unknown", f"the gateway cannot reach the provider (HTTP {reply.status})"
    return "failed", f"the running gateway does not meter it (HTTP {reply.status}). Restart it"


def _judged(polls: _Polls | None) -> tuple[Result, str]:
    if polls is None:
        return "failed", "the running gateway does not relay this channel. Restart it"
    if polls.polled_s is None:
        return "unknown", "the agent has not polled the relay yet"
    if polls.polled_s > _POLLED_WITHIN_S:
        return "failed", f"the agent last polled the relay {spoken(polls.polled_s)} ago"
    return "proved", "the agent polls the relay"


def verdict(steps: list[Step]) -> Literal["ok", "failing", "unknown"]:
    results = {step.result for step in steps}
    return "failing" if "failed" in results else "unknown" if "unknown" in results else "ok"
