"""What became of an allowed call: its caller's report, checked; or a person's word."""

import msgspec
from msgspec import UNSET

from midwatch.core.errors import Conflict
from midwatch.core.expressions import Failed, plain
from midwatch.gate import results
from midwatch.gate.asking import Inputs, encode
from midwatch.gate.policy import Policy
from midwatch.gate.wire import Checked, Outcome
from midwatch.store import claims
from midwatch.store.gate import decisions, effects
from midwatch.store.gate.effects import Effect
from midwatch.store.tx import Tx


def report(tx: Tx, policy: Policy, name: str, outcome: Outcome) -> Checked:
    """Safe to repeat. A result that comes late settles a call that was taken for unknown."""
    effect = effects.by_id(tx.flushed, name)
    if effect.state in ("ok", "failed"):
        return _checked(effect)
    if outcome.error is not None:
        effects.end(tx, effect, "failed", outcome.error)
    elif outcome.unknown is not None:
        effects.end(tx, effect, "unknown", outcome.unknown)
    elif outcome.result is UNSET:
        effects.end(tx, effect, "ok", unchecked=True)
    else:
        _check(tx, policy, effect, outcome)
    return _checked(effect)


def _check(tx: Tx, policy: Policy, effect: Effect, outcome: Outcome) -> None:
    (decision,) = decisions.find(tx.flushed, "decisions_by_id", id=effect.id)
    call = msgspec.json.decode(decision.inputs, type=Inputs).facts.call
    tool, value = policy.tool(effect.tool), results.parsed(plain(outcome.result))
    fault = results.fault(tool, call, value)
    if fault and not policy.tables.shadow:
        # It may have done its work all the same. That matters where it is keyed or counted.
        matters = fault.kind != "error" and (tool.key or tx.run("is_tallied", effect=effect.seq))
        effects.end(tx, effect, "unknown" if matters else "failed", fault.detail, fault=fault.kind)
        return
    noted = fault and f"in shadow mode: {fault.detail}"
    given = msgspec.json.encode(outcome.result)
    effects.end(tx, effect, "ok", noted, result=given, seen=encode(value), meta=outcome.meta)
    if tool.claim and not isinstance(values := results.claimed(tool.claim, call, value), Failed):
        claims.record(
            tx, tool.claim.name, f"{effect.tool} reported success ({effect.id})", values, None
        )


def _checked(effect: Effect) -> Checked:
    if effect.state == "ok":
        return Checked("ok")
    said = (effect.error or "").rstrip(".")
    if effect.state == "failed":
        return Checked("failed", f"{effect.tool} failed: {said}. It gave no data; make none up.")
    return Checked(
        "unknown",
        f"{effect.tool} may or may not have taken effect: {said}. A person will check "
        f"({effect.id}). Do not try it again, and do not say that it worked.",
    )


def resolve(tx: Tx, name: str, done: bool) -> Checked:
    effect = effects.by_id(tx.flushed, name)
    state: effects.State = "ok" if done else "failed"
    if effect.state == "running":
        raise Conflict(f"call {effect.id} is still running. Its result may yet come")
    if effect.state != state:
        said = f"the operator found that it {'took effect' if done else 'had no effect'}"
        effects.end(tx, effect, state, said, by="operator")
    return Checked(state)
