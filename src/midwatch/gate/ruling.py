"""The one decision function. It has no state and does no I/O, so any decision can be made again."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from midwatch.core.clock import instant
from midwatch.core.expressions import Expression, Failed, Scope, show
from midwatch.core.secrets import excerpt
from midwatch.gate.policy import (
    DEFAULT,
    EXEMPT,
    HALT,
    OF_A_CALL,
    OF_A_RULE,
    ONCE,
    Policy,
    Rule,
    Total,
)
from midwatch.store.gate.decisions import Verdict
from midwatch.store.gate.effects import State, Step

# It may be megabytes, so it is asked for only when a condition that reads it comes to be tested.
History = Callable[[], Sequence[Step]]

MICROS = 1_000_000
_MOST_ADDED = 10**10
_PERIODS = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "month": "%Y-%m", "ever": ""}
NO_USER_TEXT = Failed("the user's words cannot be seen here")


class Earlier(Struct, frozen=True):
    """A call with the same key; or an identical one that has not ended."""

    id: str
    state: State
    is_own: bool  # of this conversation
    has_result: bool


class Facts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It is stored as JSON, so a new field needs a default. Values are in CEL's plain types."""

    tool: str
    args: dict[str, Any]
    now: int
    text: str | None = None
    together: int | None = None
    user_text: str | None = None
    context: dict[str, Any] = {}
    barred: str | None = None  # why nothing may be called now
    earlier: Earlier | None = None
    approval: Literal["pending", "approved", "refused"] | None = None

    @property
    def call(self) -> dict[str, Any]:
        known = {"tool": self.tool, "args": self.args, "text": self.text, "together": self.together}
        return {name: value for name, value in known.items() if value is not None}


class Check(Struct, frozen=True, omit_defaults=True):
    """What one rule that applies made of a call."""

    rule: str
    outcome: Literal["passed", "broken", "error", "approval"]
    reason: str = ""  # for the model
    detail: str = ""  # for a person, with the values that it saw
    shadow: bool = False


class Ruling(Struct, frozen=True, omit_defaults=True):
    verdict: Verdict
    rule: str
    reason: str = ""
    checks: list[Check] = []
    adds: dict[str, int] = {}  # to each total's bucket, if the call is made


def decide(policy: Policy, facts: Facts, history: History, sums: Callable[[str], int]) -> Ruling:
    """`sums` gives what a bucket of a total holds so far."""
    if facts.barred:
        return Ruling("deny", HALT, f"No tool may be called: {facts.barred}.")
    if policy.is_exempt(facts.tool):
        return Ruling("allow", EXEMPT)
    earlier = None if policy.tables.shadow else facts.earlier
    if earlier and (earlier.is_own or earlier.state != "ok"):
        return _again(earlier)
    checks, totals, adds = _count(policy, facts, sums)
    checks += _key(policy, facts)
    checks += _apply(policy, facts, history, totals)
    binding = [] if policy.tables.shadow else [check for check in checks if not check.shadow]
    if broken := [check for check in binding if check.outcome in ("broken", "error")]:
        return Ruling(
            "deny", broken[0].rule, " ".join(each.reason for each in broken), checks, adds
        )
    asking = next((check for check in binding if check.outcome == "approval"), None)
    if earlier:  # another conversation's result is shown only to one that the rules let ask
        again = _again(earlier, may_see=asking is None)
        return Ruling(again.verdict, again.rule, again.reason, checks)
    if asking and facts.approval == "refused":
        reason = f"A person has refused to approve this call (rule {asking.rule}). Do not retry it."
        return Ruling("deny", asking.rule, reason, checks, adds)
    if asking and facts.approval != "approved":
        return Ruling("hold", asking.rule, asking.reason, checks, adds)
    deciding = asking or next(iter(binding), None)
    return Ruling("allow", deciding.rule if deciding else DEFAULT, "", checks, adds)


def _again(earlier: Earlier, *, may_see: bool = True) -> Ruling:
    if earlier.state != "ok":
        reason = (
            f"This call was made before ({earlier.id}), and whether it took effect is not known "
            "yet. It will not be run again until that is settled. Do not work around this."
        )
        return Ruling("deny", ONCE, reason)
    if not (earlier.has_result and may_see):
        return Ruling("deny", ONCE, f"This has been done already ({earlier.id}), with success.")
    return Ruling("repeat", ONCE)


def business_key(policy: Policy, facts: Facts) -> list[str] | Failed:
    """A model may write 7, 7.0 or " 7" for the same order."""
    found = []
    for name in policy.tool(facts.tool).key:
        if (word := _word(facts.args.get(name))) is None:
            return Failed(f"its argument {name} must be given, as text or a number")
        found.append(word)
    return found


def _word(value: object) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() or None if isinstance(value, str | int | float) else None


def _key(policy: Policy, facts: Facts) -> Iterator[Check]:
    if isinstance(key := business_key(policy, facts), Failed):
        yield Check(ONCE, "error", f"{facts.tool} was not run: {key.reason}.", key.reason)


def _count(
    policy: Policy, facts: Facts, sums: Callable[[str], int]
) -> tuple[list[Check], dict[str, float], dict[str, int]]:
    """Each total as it would be after this call. One that cannot be counted denies the call."""
    checks, totals, adds = [], {}, dict[str, int]()
    if policy.tables.totals:
        scope = Scope(OF_A_CALL, {"call": facts.call, "context": facts.context})
    for name, total in policy.tables.totals.items():
        added, bucket = _added(total, scope), _bucket(name, total, scope, facts.now)
        if isinstance(bucket, str) and isinstance(added, int):
            totals[name] = (sums(bucket) + added) / MICROS
            adds |= {bucket: added} if added else {}
        elif added != 0:
            failed = added if isinstance(added, Failed) else bucket
            assert isinstance(failed, Failed)
            checks.append(_erring(f"totals.{name}", failed, failed.reason, shadow=False))
    return checks, totals, adds


def _added(total: Total, scope: Scope) -> int | Failed:
    if (applies := _truth(total.when, scope)) is not True:
        return applies or 0
    value = scope.evaluate(total.add) if total.add else 1
    if isinstance(value, Failed):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return Failed(f"it would add {show(value)}, which is not a number")
    if not 0 <= value <= _MOST_ADDED:
        return Failed(f"it would add {show(value)}, which is not from 0 to {_MOST_ADDED:,}")
    return math.ceil(round(value * MICROS, 2))


def _bucket(name: str, total: Total, scope: Scope, now: int) -> str | Failed:
    value = scope.evaluate(total.per) if total.per else "all"
    if isinstance(value, Failed):
        return value
    if (whose := _word(value)) is None:
        return Failed(f"it would count for {show(value)}, which names nobody")
    period = instant(now).strftime(_PERIODS[total.period])
    return msgspec.json.encode([name, period, whose[:500]]).decode()


def _apply(policy: Policy, facts: Facts, history: History, totals: dict[str, float]) -> list[Check]:
    values = {
        "call": facts.call,
        "context": facts.context,
        "user_text": NO_USER_TEXT if facts.user_text is None else facts.user_text,
        "now": instant(facts.now),
        "totals": totals,
    }
    scopes: dict[bool, Scope] = {}

    def scope_of(condition: Expression) -> Scope:
        if (looks_back := "history" in condition.names) not in scopes:
            past = {"history": history()} if looks_back else {}
            scopes[looks_back] = Scope(OF_A_RULE, values | past)
        return scopes[looks_back]

    checks, is_named = [], False
    for rule in policy.tables.rules:
        if check := _check(rule, scope_of):
            checks.append(check)
            is_named |= rule.when is not None and not rule.shadow
    if policy.tables.default == "deny" and not is_named:
        checks.append(Check(DEFAULT, "broken", f"No rule allows this call to {facts.tool}."))
    return checks


def _check(rule: Rule, scope_of: Callable[[Expression], Scope]) -> Check | None:
    for condition in filter(None, (rule.when, rule.require)):
        scope = scope_of(condition)
        if (outcome := _truth(condition, scope)) is True:
            continue
        if outcome is False and condition is rule.when:
            return None
        detail = condition.explain(outcome, scope.values)
        if isinstance(outcome, Failed):
            return _erring(rule.name, outcome, detail, rule.shadow)
        why = rule.message or f"it requires `{excerpt(condition.source, 500)}`."
        return Check(
            rule.name, "broken", f"Denied by the rule {rule.name}: {why}", detail, rule.shadow
        )
    if rule.approval:
        reason = (
            f"This call needs a person's approval (rule {rule.name}), which has been asked for. It "
            "has not been run. Stop here; once it is approved, make exactly the same call again."
        )
        return Check(rule.name, "approval", reason, shadow=rule.shadow)
    return Check(rule.name, "passed", shadow=rule.shadow)


def _truth(condition: Expression, scope: Scope) -> bool | Failed:
    outcome = scope.evaluate(condition)
    if isinstance(outcome, bool | Failed):
        return outcome
    return Failed("it gives neither true nor false")


def _erring(rule: str, failed: Failed, detail: str, shadow: bool) -> Check:
    reason = f"Denied, because the rule {rule} could not be worked out: {failed.reason}."
    return Check(rule, "error", reason, detail, shadow)
