"""A check's `expect`: CEL conditions on what it saw, all of which must be true."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from midwatch.core import config, expressions
from midwatch.core.clock import instant
from midwatch.core.expressions import Expression, Failed, Variables
from midwatch.core.threads import in_thread
from midwatch.witness.checks.base import Look
from midwatch.witness.results import Finding, Result

Conditions = tuple[Expression, ...]

_ALWAYS: Variables = {"now": datetime, "claim": object}
INLINE_CHARS = 50_000
_HUGE = 2**62


def parser(variables: Variables) -> Callable[[object], Conditions]:
    def parse(value: object) -> Conditions:
        sources = (value,) if isinstance(value, str) else config.strings(value)
        return tuple(expressions.condition(source, {**variables, **_ALWAYS}) for source in sources)

    return parse


def picker(variables: Variables) -> Callable[[object], Expression]:
    """For a key that holds one expression, of any type."""
    return lambda value: expressions.expression(config.text(value), {**variables, **_ALWAYS})


def names(*used: Expression | None) -> set[str]:
    """The variables that these read, so that a costly one is worked out only when it is."""
    return {name for expression in used if expression for name in expression.names}


def scope(values: Mapping[str, object], look: Look) -> dict[str, object]:
    return {**values, "now": instant(look.clock.now_ms()), "claim": look.claim}


def judge(
    expect: Conditions, values: Mapping[str, object], look: Look, subject: str, result: Result
) -> None:
    """Add `condition-failed`, once, with every condition that does not hold."""
    seen = scope(values, look)
    objections, failing = [], []
    for condition in expect:
        outcome = condition.evaluate(seen)
        if isinstance(outcome, Failed) and "claim" in condition.names and not look.claim:
            # The check also runs on its own schedule, where this would page for nothing.
            result.coverage[condition.source] = "judged only when a claim is to be confirmed"
        elif outcome is not True:
            objections.append(condition.explain(outcome, seen))
            failing.append(" ".join(condition.source.split()))
    if expect and all(condition.source in result.coverage for condition in expect):
        result.doubt("all its conditions are about a claim. Make it a step of a `claim` check")
    if objections:
        more = f" (and {len(objections) - 1} more)" if len(objections) > 1 else ""
        result.findings.append(
            Finding(
                code="condition-failed",
                subject=subject,
                detail=objections[0] + more,
                evidence="; ".join(objections),
                action="Look at what produces it. If it is right as it is, correct `expect`.",
                occurrence="\n".join(failing),
            )
        )


async def judge_aside(
    expect: Conditions, values: Mapping[str, object], look: Look, subject: str, result: Result
) -> None:
    """The same, on a thread if it is about a large text: that can take seconds."""
    if any(isinstance(value, str) and len(value) > INLINE_CHARS for value in values.values()):
        await in_thread(judge, expect, values, look, subject, result)
    else:
        judge(expect, values, look, subject, result)


def caps(expect: Iterable[Expression], *containers: str) -> bool:
    """Whether a condition would fail `value`, or a number in one of `containers`, for growing."""
    for condition in expect:
        outcomes = [condition.evaluate({"value": huge}) for huge in (_HUGE, float(_HUGE))]
        if any(outcome is False for outcome in outcomes):
            return True
        # One that needs more than `value` cannot be tried out, so its operators decide.
        untried = not any(outcome is True for outcome in outcomes)
        about_it = condition.names & {"value", *containers}
        if untried and about_it and re.search(r"<|==|!(?!=)| in |^[\d.]+ *>", condition.source):
            return True
    return False
