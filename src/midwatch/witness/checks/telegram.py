"""The `telegram` kind: what the platform itself still holds for a bot.

It calls only getWebhookInfo. getUpdates would take the agent's messages, and cut off its poll.
"""

import re
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from midwatch.core import config
from midwatch.core.clock import spoken
from midwatch.core.config import Seconds, Url
from midwatch.core.secrets import Secret, excerpt
from midwatch.witness.checks import web
from midwatch.witness.checks.base import CannotTell, Check, Footprint, Look
from midwatch.witness.results import Finding, Result

_BATCH = 100  # the most that one poll takes, and so the most that a bot which keeps up leaves
_CLOSER_S = 10
_ERROR_MATTERS_S = 600
_GLANCE_S, _GLANCING_S = 0.3, 1


def _bot_token(value: object) -> Secret:
    if not re.fullmatch(r"[0-9]{1,19}:[\w-]+", token := config.token(value)):
        raise ValueError('must be the token from @BotFather, which looks like "123456:ABC-DEF..."')
    Secret(token.partition(":")[2])  # it may turn up in a URL with the colon escaped
    return token


class _Info(Struct):
    pending_update_count: Annotated[int, msgspec.Meta(ge=0)]
    url: str = ""
    last_error_date: int = 0
    last_error_message: str = ""


class _Answer(Struct):
    ok: bool
    result: _Info | None = None
    error_code: int = 0
    description: str = ""


class _Refused(Exception):
    pass


class _Backlog(Struct, omit_defaults=True):
    count: int = 0
    peak: int = 0
    since_ms: int | None = None  # from when it has not been seen to clear
    fell_ms: int = 0
    looked_ms: int = 0


class TelegramCheck(Check, frozen=True, kw_only=True):
    token: Annotated[Secret, _bot_token]
    api_url: Url = "https://api.telegram.org"
    within_s: Seconds = msgspec.field(default=300, name="within")

    @property
    def subject(self) -> str:
        return f"Telegram bot {self.token.partition(':')[0]}"

    def footprint(self) -> Footprint:
        return Footprint(
            target=self.subject,
            host=web.remote_host(self.api_url),
            credentials=(self.token,),
            bot=self.token.partition(":")[0],
            deadline_s=self.within_s,
        )

    async def run(self, look: Look) -> Result:
        backlog = look.recall(_Backlog)
        try:
            info = await self._ask()
            if look.once and not backlog.count:
                info = await self._glance_again(info, look)
        except _Refused as refusal:
            return Result(findings=[self._refused(str(refusal))])
        count, now_ms = info.pending_update_count, look.clock.now_ms()
        self._note(backlog, count, now_ms)
        result = Result(summary=f"{count:,} updates wait at Telegram", value=count)
        if backlog.since_ms is None:
            return result
        result.again_s = _CLOSER_S  # a bot that keeps up is seen to only between two updates
        error_ms = info.last_error_date * 1000
        if info.url and error_ms >= max(backlog.fell_ms, now_ms - _ERROR_MATTERS_S * 1000):
            result.findings.append(self._webhook_failing(info, backlog.since_ms))
        if now_ms - backlog.since_ms >= self.within_s * 1000:
            result.findings.append(self._stuck(count, backlog.since_ms, now_ms))
            result.again_s = None
        elif look.once:
            result.doubt(f"{result.summary}; one look cannot tell if it is busy or deaf", "backlog")
        return result

    async def _ask(self) -> _Info:
        url = f"{self.api_url.removesuffix('/bot')}/bot{self.token}/getWebhookInfo"
        got = await web.fetch(url, self.timeout_s * 0.8, limit_bytes=100_000)
        try:
            answer = msgspec.json.decode(got.body, type=_Answer)
        except ValueError:
            said = f"HTTP {got.status}, with a body that is not Telegram's: {excerpt(got.body)}"
            raise CannotTell(said) from None
        if answer.ok and answer.result:
            return answer.result
        said = f"Telegram answers {answer.error_code} {excerpt(answer.description)}"
        raise _Refused(said) if answer.error_code in (401, 404) else CannotTell(said)

    async def _glance_again(self, info: _Info, look: Look) -> _Info:
        until = look.clock.monotonic() + _GLANCING_S
        while info.pending_update_count and look.clock.monotonic() + _GLANCE_S < until:
            await look.clock.sleep(_GLANCE_S)
            info = await self._ask()
        return info

    def _note(self, backlog: _Backlog, count: int, now_ms: int) -> None:
        """Updates also leave by growing a day old; so an overdue backlog must halve to be over."""
        since_ms, within_ms = backlog.since_ms or now_ms, self.within_s * 1000
        overdue = backlog.looked_ms - since_ms >= within_ms
        # What came and went while nobody looked is not known.
        unwatched = not 0 <= now_ms - backlog.looked_ms <= within_ms + self.every_s * 1000
        if fell := count < backlog.count:
            backlog.fell_ms = now_ms
        taken = count <= _BATCH and (count <= backlog.peak / 2 if overdue else fell)
        if taken or (unwatched and not overdue):
            since_ms, backlog.peak = now_ms, 0
        backlog.since_ms, backlog.looked_ms = (since_ms, now_ms) if count else (None, 0)
        backlog.count, backlog.peak = count, max(backlog.peak, count) if count else 0

    def _stuck(self, count: int, since_ms: int, now_ms: int) -> Finding:
        lasted = spoken((now_ms - since_ms) / 1000)
        return Finding(
            code="backlog",
            subject=self.subject,
            detail="messages wait at Telegram, and the agent does not take them or falls behind",
            evidence=f"pending_update_count is {count:,}, and has not cleared for {lasted}",
            action="Restart the agent. Telegram drops each message after 24 hours.",
            since_ms=since_ms,
            allowed_s=self.within_s,
        )

    def _webhook_failing(self, info: _Info, since_ms: int) -> Finding:
        host = urlsplit(info.url).hostname  # its path is often the secret
        return Finding(
            code="webhook-failing",
            subject=self.subject,
            detail=f"Telegram cannot deliver messages to the webhook at {host}",
            evidence=f"{info.pending_update_count:,} wait: {excerpt(info.last_error_message)}",
            action="Check that address, its certificate, and the agent behind it.",
            since_ms=since_ms,
            confirm_s=60,
            cause=True,
        )

    def _refused(self, said: str) -> Finding:
        return Finding(
            code="token-refused",
            subject=self.subject,
            detail="Telegram refuses the bot's token, so an agent that uses it gets nothing",
            evidence=said,
            action="Get the current token from @BotFather, for the agent and for this check.",
            cause=True,
        )
