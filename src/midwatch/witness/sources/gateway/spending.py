"""What a gateway's record of model calls shows: budgets, refusals, a spike and rewrites."""

from collections.abc import Iterator

from midwatch.core.usage import NANO, amount, dollars
from midwatch.store.meter.budgets import Standing
from midwatch.store.meter.views import REFUSAL_MATTERS_MS, Refused, Spending
from midwatch.witness.results import Finding

CODES = ("budget-low", "budget-spent", "model-refused", "spend-spike", "cache-rewrites")
_NEARLY = 0.8
_SPIKE_TIMES, _SPIKE_LEAST_NANO = 3, NANO
_REWRITE_SHARE, _LEAST_REWRITES, _LEAST_REWRITTEN_TOKENS = 0.3, 10, 100_000
_LOOK = "Run `midwatch cost --since 1d`."


def findings(subject: str, spending: Spending) -> Iterator[Finding]:
    refused = {each.subject: each for each in spending.refused if each.code == "over-budget"}
    for budget in spending.budgets:
        yield from _budget(budget, refused.pop(budget.name, None))
    # What is left of those are conversations that have spent too little to be listed.
    others = [each for each in spending.refused if each.code != "over-budget"]
    for each in (*refused.values(), *others):
        if spending.now - each.last_at < REFUSAL_MATTERS_MS:
            yield Finding(
                code="model-refused",
                subject=each.subject,
                detail="the gateway is refusing model calls",
                evidence=each.detail,
                action=_LOOK,
            )
    yield from _spike(subject, spending)
    yield from _rewrites(subject, spending)


def _budget(budget: Standing, refused: Refused | None) -> Iterator[Finding]:
    """One incident lasts to the end of the day or month, however many calls are refused."""
    used = f"{amount(budget.spent, budget.unit)} of {amount(budget.limit, budget.unit)} is spent"
    action = f"{_LOOK} To allow more, raise {budget.key} and restart the gateway."
    if refused and refused.last_at >= budget.since:
        yield Finding(
            code="budget-spent",
            subject=budget.name,
            detail=f"{used}, and calls have been refused",
            evidence=refused.detail,
            action=action,
        )
    elif budget.spent and budget.spent >= _NEARLY * budget.limit:
        yield Finding(code="budget-low", subject=budget.name, detail=used, action=action)


def _spike(subject: str, spending: Spending) -> Iterator[Finding]:
    usual, now = spending.dearest_hour_nano, spending.last_hour_nano
    if usual is not None and now >= max(_SPIKE_TIMES * usual, _SPIKE_LEAST_NANO):
        yield Finding(
            code="spend-spike",
            subject=subject,
            detail=f"model calls cost {dollars(now)} in the last hour",
            evidence=f"the dearest hour of the week up to yesterday cost {dollars(usual)}",
            action=_LOOK,
        )


def _rewrites(subject: str, spending: Spending) -> Iterator[Finding]:
    by_cause, fresh = spending.rewritten_tokens, spending.fresh_tokens
    tokens = sum(by_cause.values())
    if spending.rewrites < _LEAST_REWRITES:
        return
    if tokens >= max(_REWRITE_SHARE * fresh, _LEAST_REWRITTEN_TOKENS):
        yield Finding(
            code="cache-rewrites",
            subject=subject,
            detail=f"{tokens / fresh:.0%} of the last day's cache writes were rewrites",
            evidence=f"{spending.rewrites:,} calls changed their prefix, and rewrote {tokens:,} "
            f"tokens. The chief cause is a change of {max(by_cause, key=by_cause.__getitem__)}",
            action=f"{_LOOK} It says what to change.",
        )
