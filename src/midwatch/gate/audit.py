"""The rules, applied to runs that are over: how many pass by outcome, and how many by process."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, cast

from msgspec import Struct

from midwatch.core.clock import instant
from midwatch.core.errors import InvalidInput
from midwatch.core.expressions import plain
from midwatch.gate import results, transcripts
from midwatch.gate import ruling as rules
from midwatch.gate.policy import Policy
from midwatch.gate.ruling import Facts
from midwatch.gate.traces import Run
from midwatch.gate.transcripts import Call
from midwatch.store.gate import effects
from midwatch.store.gate.effects import Step

_FULL_REWARD = 1 - 1e-6


class Violation(Struct, frozen=True):
    run: str
    step: int
    tool: str
    rule: str
    error: bool  # the rule could not be worked out, which denies a call
    detail: str


class Audit(Struct):
    runs: int = 0
    rewarded: int = 0
    violating: int = 0
    rewarded_and_violating: int = 0
    by_rule: dict[str, int] = {}  # runs, not calls
    unscored: int = 0  # runs that have no reward
    calls: int = 0
    pass_rate_by_outcome: float | None = None  # these two are of the runs that have one
    pass_rate_with_process: float | None = None
    needed_approval: int = 0  # calls. A trace does not show whether one was given
    violations: list[Violation] = []


def audit(policy: Policy, runs: Iterable[Run], now: int) -> Audit:
    """`now` stands in where a run has no times. A shadow rule counts like any other."""
    report = Audit(by_rule={rule.name: 0 for rule in policy.tables.rules})
    for run in runs:
        try:
            found = list(_violations(policy, run, now, report))
        except (RecursionError, OverflowError):
            raise InvalidInput(
                f"{run.name}: a value is nested too deeply, or is too large"
            ) from None
        is_rewarded = run.reward is not None and run.reward >= _FULL_REWARD
        report.runs += 1
        report.unscored += run.reward is None
        report.rewarded += is_rewarded
        report.violating += bool(found)
        report.rewarded_and_violating += is_rewarded and bool(found)
        report.violations += found
        for rule in dict.fromkeys(violation.rule for violation in found):
            report.by_rule[rule] = report.by_rule.get(rule, 0) + 1
    if scored := report.runs - report.unscored:
        report.pass_rate_by_outcome = report.rewarded / scored
        report.pass_rate_with_process = (report.rewarded - report.rewarded_and_violating) / scored
    return report


def _violations(policy: Policy, run: Run, now: int, report: Audit) -> Iterator[Violation]:
    """Each call was really made, so it is in the history whatever the rules would have said."""
    history: list[Step] = []
    sums: Counter[str] = Counter()
    for call in transcripts.calls(run):
        facts = _facts(call, run, now)
        ruling = rules.decide(policy, facts, lambda: history, sums.__getitem__)
        report.calls += 1
        report.needed_approval += any(check.outcome == "approval" for check in ruling.checks)
        for check in ruling.checks:
            if check.outcome in ("broken", "error"):
                is_error, detail = check.outcome == "error", check.detail or check.reason
                yield Violation(
                    str(plain(run.name)), call.step, facts.tool, check.rule, is_error, detail
                )
        history.append(_step(call, facts))
        if history[-1]["state"] != "failed":
            sums.update(ruling.adds)


def _facts(call: Call, run: Run, now: int) -> Facts:
    return Facts(
        tool=str(plain(call.tool)),
        args=cast(dict[str, Any], plain(call.args)) if isinstance(call.args, dict) else {},
        now=call.at or now,
        text=str(plain("\n".join(call.said.texts))),
        together=call.said.calls,
        user_text=str(plain(call.user_text)),
        context=cast(dict[str, Any], plain(run.context)),
    )


def _step(call: Call, facts: Facts) -> Step:
    step = {"tool": facts.tool, "args": facts.args, "at": plain(instant(facts.now))}
    if not call.answered:
        return effects.as_of(step, "unknown")
    value = results.parsed(plain(call.result))
    if call.is_error or results.stated_error(value):
        return effects.as_of(step, "failed") | {"result": value}
    return step | {"state": "ok", "ok": True, "result": value}
