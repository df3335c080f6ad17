"""The `reconcile` kind: two systems' records, joined by key. It finds what nobody reported."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Struct

from midwatch.core import config
from midwatch.core.errors import MidwatchError
from midwatch.core.expressions import Variables
from midwatch.core.secrets import excerpt
from midwatch.core.threads import in_thread
from midwatch.witness.checks import amounts, conditions
from midwatch.witness.checks.base import Check, Footprint, Look, NoPath
from midwatch.witness.checks.conditions import Conditions
from midwatch.witness.checks.probe import Fault
from midwatch.witness.checks.sides import Entry, Side
from midwatch.witness.results import Finding, Result

_VARIABLES: Variables = {"left": int, "right": int, "matched": int}
_MOST_OF_A_CODE = 200
_MOST_SETTLING = 5_000
_ACTIONS = {
    "unmatched": "Find out which side is right: a step was skipped, or was never recorded.",
    "mismatched": "Find out which side is right, and correct the other.",
    "duplicated": "Find out whether it was done twice, or only recorded twice.",
}

_Keyed = dict[tuple[str, ...], list[Entry]]


class _Memory(Struct, omit_defaults=True):
    since_ms: dict[str, int] = {}  # for each unmatched row


class ReconcileCheck(Check, frozen=True, kw_only=True):
    left: Side
    right: Side
    settle_s: Annotated[float, config.duration("0s")] = msgspec.field(default=0, name="settle")
    expect: Annotated[Conditions, conditions.parser(_VARIABLES)] = ()

    def __post_init__(self) -> None:
        if (len(self.left.key), len(self.left.value)) != (
            len(self.right.key),
            len(self.right.value),
        ):
            raise ValueError("both sides need as many fields in `key`, and as many in `value`")

    def footprint(self) -> Footprint:
        left, right = self.left.footprint(), self.right.footprint()
        return Footprint(
            target=f"{left.target} and {right.target}",
            host=left.host or right.host,
            paths=left.paths + right.paths,
            credentials=left.credentials + right.credentials,
            deadline_s=self.settle_s,
        )

    async def run(self, look: Look) -> Result:
        result = Result()
        sides = await asyncio.gather(
            *(side.read(look, self.timeout_s * 0.8) for side in (self.left, self.right)),
            return_exceptions=True,
        )
        left, right = (
            _whole(read, side, result)
            for read, side in zip(sides, (self.left, self.right), strict=True)
        )
        if left == right == []:
            result.doubt("both sides are empty, which is also how two broken sources look")
        elif left is not None and right is not None:
            await in_thread(_Join(self, look, result).compare, left, right)
        return result


def _whole(read: list[Entry] | BaseException, side: Side, result: Result) -> list[Entry] | None:
    target = side.footprint().target
    if isinstance(read, Fault):
        result.findings.append(read.finding(target))
    elif isinstance(read, MidwatchError) and not isinstance(read, NoPath):
        result.doubt(f"{target}: {read}")
    elif isinstance(read, BaseException):
        raise read
    else:
        return read
    return None


class _Join:
    def __init__(self, check: ReconcileCheck, look: Look, result: Result) -> None:
        self._check, self._look, self._result = check, look, result
        self._left, self._right = check.left.footprint().target, check.right.footprint().target
        if self._left == self._right:
            self._left, self._right = "the left side", "the right side"
        self._counts: Counter[str] = Counter()
        self._now_ms = look.clock.now_ms()

    def compare(self, left_rows: list[Entry], right_rows: list[Entry]) -> None:
        left, right, result = _keyed(left_rows), _keyed(right_rows), self._result
        for keyed, name in ((left, self._left), (right, self._right)):
            for key, entries in keyed.items():
                if len(entries) > 1:
                    self._add("duplicated", key, f"{name} has it {len(entries)} times", entries)
        matched = sum(self._agree(left[key], right[key]) for key in left if key in right)
        settling = self._unmatched(left, right)
        self._count_the_rest()
        result.value = self._counts.total()
        result.summary = (
            f"{len(left_rows):,} and {len(right_rows):,} rows: {matched:,} matched"
            + "".join(f", {count:,} {code}" for code, count in self._counts.items())
            + (f", {settling:,} settling" if settling else "")
        )
        values = {"left": len(left_rows), "right": len(right_rows), "matched": matched}
        target = self._check.footprint().target
        conditions.judge(self._check.expect, values, self._look, target, result)

    def _agree(self, left: list[Entry], right: list[Entry]) -> bool:
        if len(left) > 1 or len(right) > 1:
            return False
        (ours,), (theirs,) = left, right
        try:
            if all(map(amounts.same, ours.values, theirs.values)):
                return True
        except amounts.Ambiguous as error:
            if not self._result.doubts:
                said = f"for {_label(ours.key)}, {error}. Write it with no thousands separator."
                self._result.doubt(said, "mismatched")
            return False
        detail = (
            f"{self._left} has {_label(ours.values)}, but {self._right} {_label(theirs.values)}"
        )
        self._add("mismatched", ours.key, detail, [ours, theirs])
        return False

    def _unmatched(self, left: _Keyed, right: _Keyed) -> int:
        """Add those that have had their time to settle, and give the number of the others."""
        memory, allowed_s = self._look.recall(_Memory), self._check.settle_s
        known, memory.since_ms, settling, undated = memory.since_ms, {}, 0, 0
        for entry, detail in self._alone(left, right):
            name = "\n".join(entry.key)
            since_ms = min(known.get(name, self._now_ms), entry.at_ms or self._now_ms)
            # Past the limit a row cannot be timed from its first sight, and so gets no grace.
            timed = bool(allowed_s) and len(memory.since_ms) < _MOST_SETTLING
            if timed:
                memory.since_ms[name] = since_ms
            left_s = allowed_s - (self._now_ms - since_ms) / 1000
            if left_s > 0 and (timed or since_ms < self._now_ms):
                settling += 1
                undated += self._look.once and entry.at_ms is None and name not in known
                self._result.again_s = min(self._result.again_s or allowed_s + 1, left_s + 0.05)
            else:
                self._add(
                    "unmatched", entry.key, detail, [entry], since_ms if timed else entry.at_ms
                )
        if undated:
            said = (
                f"{undated:,} rows are on one side only, and may be settling. Date them with `at`."
            )
            self._result.doubt(said, "unmatched")
        return settling

    def _alone(self, left: _Keyed, right: _Keyed) -> Iterator[tuple[Entry, str]]:
        for here, there, detail in (
            (left, right, f"it is in {self._left}, but not in {self._right}"),
            (right, left, f"it is in {self._right}, but not in {self._left}"),
        ):
            yield from ((entries[0], detail) for key, entries in here.items() if key not in there)

    def _add(
        self,
        code: str,
        key: tuple[str, ...],
        detail: str,
        entries: list[Entry],
        since_ms: int | None = None,
    ) -> None:
        self._counts[code] += 1
        if self._counts[code] <= _MOST_OF_A_CODE:
            values = [_label(entry.values) for entry in entries[:10] if entry.values]
            self._result.findings.append(
                Finding(
                    code=code,
                    subject=_label(key),
                    detail=detail,
                    evidence=f"its value: {'; '.join(values)}" if values else "",
                    action=_ACTIONS[code],
                    since_ms=since_ms,
                )
            )

    def _count_the_rest(self) -> None:
        for code, count in self._counts.items():
            if count > _MOST_OF_A_CODE:
                detail = f"{count - _MOST_OF_A_CODE:,} more are {code}"
                subject = self._check.footprint().target
                finding = Finding(code=code, subject=subject, detail=detail, action=_ACTIONS[code])
                self._result.findings.append(finding)


def _keyed(entries: list[Entry]) -> _Keyed:
    keyed: _Keyed = {}
    for entry in entries:
        keyed.setdefault(entry.key, []).append(entry)
    return keyed


def _label(parts: tuple[str, ...]) -> str:
    return excerpt(", ".join(part or "nothing" for part in parts))
