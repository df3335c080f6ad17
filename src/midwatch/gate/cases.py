"""A policy's own example cases."""

import json
from typing import Any

from msgspec import Struct

from midwatch.core.config import Table
from midwatch.core.errors import ConfigError
from midwatch.core.expressions import plain
from midwatch.gate import ruling as rules
from midwatch.gate.policy import Case, Policy
from midwatch.gate.ruling import MICROS, Facts
from midwatch.store.gate.effects import Step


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
    before = _values(case.totals)
    for name, value in before.items():
        if name not in policy.tables.totals or not isinstance(value, int | float):
            raise ConfigError(f"cases[{case.name}].totals: {name} must be a total's, and a number")

    def sums(bucket: str) -> int:
        return round(float(before.get(json.loads(bucket)[0], 0)) * MICROS)

    return rules.decide(policy, facts, [_step(each) for each in case.history], sums)


def _values(table: Table | None) -> Any:
    return plain(table.values) if table else {}


def _step(table: Table) -> Step:
    given = _values(table)
    if not isinstance(given.get("tool"), str):
        table.fail("tool", "missing. Each earlier call needs one")
    ok = given.get("ok", True)
    return {"args": {}, "result": None, "ok": ok, "state": "ok" if ok else "failed", **given}
