"""The `claim` kind: what an agent says that it did stays unverified until evidence confirms it."""

import asyncio
import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from typing import cast

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, force_setattr, replace

from midwatch.core.clock import instant, spoken
from midwatch.core.config import Seconds, Table
from midwatch.core.errors import MidwatchError
from midwatch.core.secrets import excerpt
from midwatch.core.threads import in_thread
from midwatch.store.claims import Claim
from midwatch.witness.checks.base import Check, Footprint, Look, Name
from midwatch.witness.checks.kinds import KINDS, kind_of
from midwatch.witness.looking import look_at
from midwatch.witness.results import Doubt, Finding, Result
from midwatch.witness.sources.gateway.check import GatewayCheck
from midwatch.witness.sources.gateway.source import Source

CODE, ABANDONED = "claim-unverified", "claim-abandoned"
_NO_EVIDENCE = ("claim", "ping")
_MOST_OPEN = 100
_FIRST_LOOK = 20  # overdue claims, of those that were made before the check first ran
_GIVE_UP_MS = 86_400_000
_AT_ONCE = 4


class _Open(Struct, omit_defaults=True):
    claim: Claim
    due_ms: int
    tried_ms: int = 0
    failed_ms: int = 0  # when it first became a finding
    failing: str = ""  # the step, and what it saw


class _Memory(Struct, omit_defaults=True):
    store: str = ""
    after: int = 0
    open: list[_Open] = []
    confirmed: int = 0
    passed_over: int = 0
    head: int = 0  # of the gateway's journal, which falls when a backup is put back


class ClaimCheck(Check, frozen=True, kw_only=True):
    gateway: Name
    claim: Name | None = None
    within_s: Seconds = msgspec.field(default=600, name="within")
    confirm: tuple[Table, ...] = ()
    every_s: Seconds = msgspec.field(default=10, name="every")
    timeout_s: Seconds = msgspec.field(default=120, name="timeout")

    def __post_init__(self) -> None:
        steps = [t.parse_kind(KINDS) if isinstance(t, Table) else t for t in self.confirm]
        force_setattr(self, "confirm", tuple(steps))
        if not steps:
            raise ValueError("nothing would confirm the claim. Add a [[checks.confirm]] table")
        if len({step.name for step in steps}) < len(steps):
            raise ValueError("two of its [[checks.confirm]] tables have the same name")
        for step in steps:
            if kind_of(step) in _NO_EVIDENCE or "claim" in (step.rests_on, step.basis):
                raise ValueError(f"{step.name!r} gives no evidence, and so can confirm nothing")

    @property
    def claim_name(self) -> str:
        return self.claim or self.name

    @property
    def steps(self) -> tuple[Check, ...]:
        return cast(tuple[Check, ...], self.confirm)

    def relate(self, checks: Mapping[str, Check]) -> None:
        if not isinstance(checks.get(self.gateway), GatewayCheck):
            raise ValueError(
                f'`gateway` must name a check of kind "midwatch", not {self.gateway!r}'
            )
        for step in self.steps:
            step.relate(checks)

    def footprint(self) -> Footprint:
        prints = [step.footprint() for step in self.steps]
        return Footprint(
            target=f"claims of {self.claim_name} at {self.gateway}",
            host=next((each.host for each in prints if each.host), None),
            paths=tuple(path for each in prints for path in each.paths),
            credentials=tuple(secret for each in prints for secret in each.credentials),
            deadline_s=self.within_s,
        )

    async def run(self, look: Look) -> Result:
        memory, result = look.recall(_Memory), Result()
        try:
            source = await cast(GatewayCheck, look.checks[self.gateway]).source(look)
            await in_thread(self._collect, source, memory, look.clock.now_ms(), result)
        except MidwatchError as error:
            # Claims that are known still get verified, and the gateway's own check pages for this.
            result.doubts.append(Doubt(f"new claims cannot be read: {error}", ("unread",), True))
        waiting = deque(sorted(memory.open, key=lambda each: each.tried_ms))
        until = look.clock.monotonic() + (1 if look.once else self.timeout_s / 4)
        await asyncio.gather(*(self._work(waiting, until, look) for _ in range(_AT_ONCE)))
        self._judge(memory, look.clock.now_ms(), result)
        return result

    def _collect(self, source: Source, memory: _Memory, now_ms: int, result: Result) -> None:
        page = source.page(0, 0)
        if page.store != memory.store or page.chain.head_seq < memory.head:
            memory.after = self._first(source, memory, page.now or now_ms)
        memory.store, memory.head = page.store, page.chain.head_seq
        known = {each.claim.id for each in memory.open}
        for claim in self._claims(source, memory.after):
            if len(memory.open) >= _MOST_OPEN and not self._make_room(memory, result):
                result.doubts.append(Doubt("more claims wait to be read", ("unread",), True))
                result.again_s = 1
                return
            if claim.id not in known:
                made_ms = min(claim.at + now_ms - (page.now or now_ms), now_ms)  # by our clock
                memory.open.append(_Open(claim, made_ms + round(self.within_s * 1000)))
            memory.after = claim.seq

    def _claims(self, source: Source, after: int) -> Iterator[Claim]:
        while found := source.claims(self.claim_name, after):
            yield from found
            if len(found) < source.page_rows:
                return
            after = found[-1].seq

    def _first(self, source: Source, memory: _Memory, now_ms: int) -> int:
        """Where to begin: the evidence of long ago may rightly have changed since."""
        cutoff = now_ms - self.within_s * 1000
        overdue = [claim.seq for claim in self._claims(source, 0) if claim.at < cutoff]
        memory.passed_over = max(len(overdue) - _FIRST_LOOK, 0)
        return overdue[memory.passed_over - 1] if memory.passed_over else 0

    def _make_room(self, memory: _Memory, result: Result) -> bool:
        oldest = next((each for each in memory.open if each.tried_ms >= each.due_ms), None)
        if oldest:
            self._give_up(oldest, memory, result)
        return oldest is not None

    def _give_up(self, each: _Open, memory: _Memory, result: Result) -> None:
        """As an event, so that its no longer being tried is not taken for a recovery."""
        memory.open.remove(each)
        found = self._finding(each)
        detail = f"{found.detail}; it is tried no more"
        result.findings.append(replace(found, code=ABANDONED, detail=detail, event=True))

    async def _work(self, waiting: deque[_Open], until: float, look: Look) -> None:
        memory = look.recall(_Memory)
        while waiting and look.clock.monotonic() <= until:
            each, began_ms = waiting.popleft(), look.clock.now_ms()
            failing, tried = await self._try(each.claim, look)
            if not failing:
                memory.open.remove(each)
                memory.confirmed += 1
            elif tried or each.tried_ms < each.due_ms:
                each.failing, each.tried_ms = failing, began_ms if tried else each.tried_ms

    async def _try(self, claim: Claim, look: Look) -> tuple[str, bool]:
        """What fails, if anything; and whether that can be held against the claim."""
        shown = {**asdict(claim), "at": instant(claim.at)}
        step = self.steps[0]
        try:
            async with asyncio.timeout(self.timeout_s / 2):
                for step in self.steps:
                    own = dataclasses.replace(
                        look, claim=shown, folder=None, stored=None, memory=None
                    )
                    seen = await look_at(step, own)
                    if seen.result.verdict != "ok":
                        ours = seen.no_path is not None and seen.no_path.ours
                        return f"step {step.name!r} {_objection(seen.result)}", not ours
        except TimeoutError:
            return f"step {step.name!r} did not finish within {spoken(self.timeout_s / 2)}", True
        return "", True

    def _judge(self, memory: _Memory, now_ms: int, result: Result) -> None:
        for each in list(memory.open):
            what = f'claim {each.claim.id} ("{excerpt(each.claim.text)}") is unverified'
            what += f": {each.failing}" if each.failing else ""
            if each.failed_ms and each.tried_ms >= each.failed_ms + _GIVE_UP_MS:
                self._give_up(each, memory, result)
            elif each.tried_ms >= each.due_ms:
                each.failed_ms = each.failed_ms or now_ms
                result.findings.append(self._finding(each))
            elif now_ms >= each.due_ms:
                result.doubt(what, CODE)
                result.again_s = min(result.again_s or self.every_s, 10)
            else:
                result.doubts.append(Doubt(what, ("not-due",), passing=True))
                result.again_s = min(result.again_s or self.every_s, (each.due_ms - now_ms) / 1000)
        result.value = len(memory.open)
        result.summary = f"{memory.confirmed:,} confirmed, {len(memory.open):,} unverified"
        if memory.passed_over:
            earlier = f"{memory.passed_over:,} claims from before its first run were not verified"
            result.coverage["claims"] = earlier

    def _finding(self, each: _Open) -> Finding:
        claim = each.claim
        return Finding(
            code=CODE,
            subject=f"claim {claim.name} {claim.id}",
            detail=f'the agent said "{excerpt(claim.text)}", and the evidence does not confirm it',
            evidence=each.failing,
            action="Take it as not done: look at that step, then finish the work or ask again.",
            since_ms=each.due_ms - round(self.within_s * 1000),
            allowed_s=self.within_s,
        )


def _objection(result: Result) -> str:
    if not result.findings:
        return f"could not tell: {result.doubts[0].detail}"
    first = result.findings[0]
    seen = (
        first.evidence if first.detail in first.evidence else f"{first.detail} ({first.evidence})"
    )
    return f"fails: {excerpt(seen.removesuffix(' ()'), 600)}"
