"""A policy's own example cases."""

import json
from typing import Any

from msgspec import Struct

from midwatch.core.config import Table
from midwatch.core.expressions import plain
from midwatch.gate import results
from midwatch.gate import ruling as rules
from midwatch.gate.policy import Case, Policy
from midwatch.gate.ruling import MICROS, Facts
from midwatch.store.gate.effects import Step

_MOST_TOTAL = 10**15


class Tried(Struct, frozen=True):
    name: str
    passed: bool
    expected: str
    verdict: str
    rule: str
    details: list[str]


class Report(Struct, frozen=True):
    policy: str
    cases: list[Tried]
    untried: list[str]  # rules that stop the call in no case


def run(policy: Policy, now: int) -> Report:
    tried, seen = [], set()
    for case in policy.tables.cases:
        ruling = _decide(policy, case, now)
        stopping = [check for check in ruling.checks if check.outcome != "passed"]
        seen |= {check.rule for check in stopping}
        # A case that is denied because a rule broke down has shown nothing, unless it says so.
        erring = any(c.outcome == "error" for c in stopping) and case.rule != ruling.rule
        passed = ruling.verdict == case.verdict and case.rule in (None, ruling.rule) and not erring
        expected = case.verdict + f" by {case.rule}" * bool(case.rule)
        details = [f"{check.rule}: {check.detail or check.outcome}" for check in stopping]
        tried.append(Tried(case.name, passed, expected, ruling.verdict, ruling.rule, details))
    able = (rule.name for rule in policy.tables.rules if rule.require or rule.approval)
    return Report(policy.hash, tried, [name for name in able if name not in seen])


def _decide(policy: Policy, case: Case, now: int) -> rules.Ruling:
    facts = Facts(
        tool=case.tool,
        args=_values(case.args),
        now=round(case.now.timestamp() * 1000) if case.now else now,
        text=case.text,
        together=case.together,
        user_text=case.user_text,
        context=_values(case.context),
    )
    before = _totals(policy, case.totals) if case.totals else {}

    def sums(bucket: str) -> int:
        return before.get(json.loads(bucket)[0], 0)

    history = [_step(each) for each in case.history]
    return rules.decide(policy, facts, lambda: history, sums)


def _values(table: Table | None) -> Any:
    if table is None:
        return {}
    try:
        return plain(table.values)
    except (OverflowError, RecursionError):
        table.fail("", "a number or a time is out of range, or a value is nested too deeply")


def _totals(policy: Policy, table: Table) -> dict[str, int]:
    for name, value in table.values.items():
        if name not in policy.tables.totals:
            table.fail(name, f"there is no [totals.{name}]")
        if type(value) not in (int, float) or not 0 <= value <= _MOST_TOTAL:
            table.fail(name, f"must be a number from 0 to {_MOST_TOTAL:,}")
    return {name: round(value * MICROS) for name, value in table.values.items()}


def _step(table: Table) -> Step:
    """As the gate would have stored it, or a case could pass where the real call would not."""
    given = _values(table)
    if not isinstance(given.get("tool"), str):
        table.fail("tool", "missing. Each earlier call needs one")
    ok = given.get("ok", given.get("state", "ok") == "ok")
    state, result = "ok" if ok else "failed", results.parsed(given.get("result"))
    return {"args": {}, "ok": ok, "state": state, **given, "result": result}
