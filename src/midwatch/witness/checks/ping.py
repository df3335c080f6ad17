"""A job that calls the witness each time it has run, at the URLs that Healthchecks uses."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar

from msgspec import Struct, field

from midwatch.core import config
from midwatch.core.clock import instant, spoken
from midwatch.core.config import Seconds
from midwatch.core.errors import InvalidInput, NotFound
from midwatch.core.secrets import Secret, recordable
from midwatch.witness.checks.base import Check, Footprint, Look
from midwatch.witness.results import Basis, Doubt, Finding, Result

_SAID_CHARS = 300
_UNMISTAKABLE_CHARS = 16  # a shorter key may be a word that pages need, such as the check's name


def _key(value: object) -> str:
    if not re.fullmatch(r"[\w~-][\w.~-]{0,199}", key := config.text(value), re.ASCII):
        raise ValueError("must be up to 200 letters, digits, - and _, since it goes into a URL")
    return Secret(key) if len(key) >= _UNMISTAKABLE_CHARS else key


class Pings(Struct, omit_defaults=True):
    waiting_since_ms: int | None = None
    success_ms: int | None = None
    started_ms: int | None = None
    failed_ms: int | None = None
    failed_last_ms: int | None = None
    failure: str = ""
    said: str = ""
    now_ms: int = 0

    def keep_time(self, now_ms: int) -> None:
        """If the clock has been put back, these go back with it."""
        if (back_ms := self.now_ms - now_ms) > 0:
            for name in self.__struct_fields__:
                if name.endswith("_ms") and (at_ms := getattr(self, name)):
                    setattr(self, name, at_ms - back_ms)
        self.now_ms = now_ms


class PingCheck(Check, frozen=True, kw_only=True):
    rests_on: ClassVar[Basis] = "claim"

    key: Annotated[str, _key]
    period_s: Seconds = field(name="period")
    grace_s: Annotated[float, config.duration("0s")] | None = field(default=None, name="grace")

    @property
    def _grace_s(self) -> float:
        return min(self.period_s / 4, 3_600) if self.grace_s is None else self.grace_s

    def footprint(self) -> Footprint:
        return Footprint(target=self.name, deadline_s=self.period_s + self._grace_s)

    def relate(self, checks: Mapping[str, Check]) -> None:
        for other in checks.values():
            if isinstance(other, PingCheck) and other is not self and other.key == self.key:
                raise ValueError(f"has the same key as {other.name}, which would hide its silence")

    def hear(self, signal: str, body: bytes, look: Look) -> None:
        """`signal` is what follows the key in the URL."""
        pings, now = look.recall(Pings), look.clock.now_ms()
        pings.keep_time(now)
        if signal.isascii() and signal.isdecimal():
            if len(signal) > 3 or int(signal) > 255:
                raise InvalidInput("an exit status is from 0 to 255")
            signal = f"exit status {int(signal)}" if int(signal) else ""
        elif signal not in ("", "start", "fail", "log"):
            raise NotFound("after the key comes start, fail, log, an exit status, or nothing")
        if body or signal != "log":  # a job's last lines are the ones that say what went wrong
            pings.said = recordable(body.decode(errors="replace"), len(body)).strip()[-_SAID_CHARS:]
        if signal == "start":
            pings.started_ms = pings.started_ms or now  # or a job that dies at every start is fine
        elif signal == "":
            pings.success_ms, pings.started_ms, pings.failed_ms = now, None, None
        elif signal != "log":
            pings.failed_ms, pings.started_ms = pings.failed_ms or now, None
            pings.failed_last_ms = now
            pings.failure = "/fail" if signal == "fail" else signal

    async def run(self, look: Look) -> Result:
        pings, now = look.recall(Pings), look.clock.now_ms()
        if look.once and look.stored is None:
            return Result(doubts=[Doubt("pings go to `midwatch witness`, which has not run yet")])
        pings.keep_time(now)
        pings.waiting_since_ms = pings.waiting_since_ms or now
        result = self._judge_time(pings, now)
        if pings.failed_ms:
            failure = f"it sent {pings.failure}"
            detail = "the job says that it failed"
            failed = self._failing("job-failed", detail, failure, pings, pings.failed_ms, None)
            result.findings, result.doubts = failed.findings + result.findings, []
        return result

    def _judge_time(self, pings: Pings, now: int) -> Result:
        heard_ms = max(pings.success_ms or 0, pings.failed_last_ms or 0)
        since_ms = heard_ms or pings.waiting_since_ms or now
        allowed_s, detail = self.period_s + self._grace_s, "no ping came in time"
        last = "it has never succeeded"
        if pings.success_ms:
            last = f"its last success was at {instant(pings.success_ms):%Y-%m-%d %H:%M:%S} UTC"
        started_ms = pings.started_ms if self._grace_s else None
        if started_ms and started_ms < since_ms + self.period_s * 1000:
            since_ms, allowed_s = started_ms, self._grace_s
            detail = "the job started, and did not finish in time"
        if (left_s := allowed_s - (now - since_ms) / 1000) <= 0:
            seen = f"{spoken(allowed_s)} allowed; {last}"
            return self._failing("ping-missed", detail, seen, pings, since_ms, allowed_s)
        first = Doubt(f"no ping yet; the first is due within {spoken(left_s)}", passing=True)
        return Result(doubts=[] if pings.success_ms else [first], summary=last, again_s=left_s)

    def _failing(
        self, code: str, detail: str, seen: str, pings: Pings, since: int, allowed_s: float | None
    ) -> Result:
        finding = Finding(
            code=code,
            subject=self.name,
            detail=detail,
            evidence=seen + (f". It said: {pings.said}" if pings.said else ""),
            action="Read the job's log, and check that it is still scheduled.",
            since_ms=since,
            allowed_s=allowed_s,
            confirm_s=0,
            basis="claim" if allowed_s is None else "evidence",
        )
        return Result(findings=[finding])
