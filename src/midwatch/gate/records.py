"""Stored decisions, read back: why one was made, and whether each would be made again."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from midwatch.core.clock import instant
from midwatch.core.errors import ConfigError, NotFound
from midwatch.gate import policy as policies
from midwatch.gate import ruling as rules
from midwatch.gate.asking import Inputs
from midwatch.gate.policy import Policy
from midwatch.gate.ruling import Check, Ruling
from midwatch.store.database import Connection
from midwatch.store.gate import approvals, decisions, effects
from midwatch.store.gate.decisions import Decision
from midwatch.store.journal import digest

_PAGE = 100
_MOST_LISTED = 1_000


class Approved(Struct, frozen=True):
    id: str
    state: str
    approver: str | None
    via: str | None
    answered_at: datetime | None
    expires_at: datetime


class Why(Struct, frozen=True, kw_only=True):
    id: str
    at: datetime
    conversation: str
    message: str | None
    tool: str
    args: dict[str, Any]
    context: dict[str, Any]
    user_text: str | None
    earlier_calls: int
    verdict: str
    rule: str
    reason: str
    checks: list[Check]
    policy: str
    version: str | None
    shadow: bool
    approval: Approved | None
    same_as: str | None  # the earlier call that it repeats
    outcome: str | None
    error: str | None


class Change(Struct, frozen=True):
    id: str
    tool: str
    conversation: str
    was: str
    was_rule: str
    now: str  # a verdict, or "unknown"
    rule: str
    reason: str


class Replay(Struct):
    decisions: int = 0
    changed: int = 0
    unknown: int = 0
    changes: list[Change] = []  # the first 1,000 of both


def why(db: Connection, name: str) -> list[Why]:
    """For a decision, or for each of a message."""
    if not (found := decisions.find(db, "decisions_by_id", id=name)):
        raise NotFound(f"there is no decision {name!r}, and no message with that id has one")
    return [_why(db, decision) for decision in found]


def latest(db: Connection, count: int) -> list[Why]:
    return [_why(db, each) for each in decisions.find(db, "latest_decisions", limit=count)[::-1]]


def of_message(db: Connection, message: str, most: int) -> list[Why]:
    return [_why(db, each) for each in decisions.find(db, "decisions_by_id", id=message)[:most]]


def pending(db: Connection, now: int, most: int | None = None) -> list[Why]:
    waiting = [each for each in approvals.find(db, "approvals_pending") if each.expires_at > now]
    return [why(db, approval.id)[0] for approval in waiting[:most]]


def unknown(db: Connection, most: int = _MOST_LISTED) -> list[Why]:
    return [why(db, each.id)[0] for each in effects.find(db, "effects_unknown", limit=most)]


def _why(db: Connection, decision: Decision) -> Why:
    inputs, ruling = _decoded(decision)
    facts, tables = inputs.facts, _policy(db, decision.policy).tables
    effect = next(iter(effects.find(db, "effect_by_id", id=decision.id)), None)
    return Why(
        id=decision.id,
        at=instant(decision.at),
        conversation=decision.conversation,
        message=decision.message,
        tool=facts.tool,
        args=facts.args,
        context=facts.context,
        user_text=facts.user_text,
        earlier_calls=len(inputs.history),
        verdict=decision.verdict,
        rule=ruling.rule,
        reason=ruling.reason,
        checks=ruling.checks,
        policy=decision.policy,
        version=tables.version or None,
        shadow=tables.shadow,
        approval=_approved(db, decision.approval),
        same_as=facts.earlier.id if facts.earlier else None,
        outcome=effect.state if effect else None,
        error=effect.error if effect else None,
    )


def _approved(db: Connection, name: str | None) -> Approved | None:
    for a in approvals.find(db, "approval_by_id", id=name) if name else ():
        answered = instant(a.answered_at) if a.answered_at else None
        return Approved(a.id, a.state, a.approver, a.via, answered, instant(a.expires_at))
    return None


def _decoded(decision: Decision) -> tuple[Inputs, Ruling]:
    try:
        return (
            msgspec.json.decode(decision.inputs, type=Inputs),
            msgspec.json.decode(decision.ruling, type=Ruling),
        )
    except ValueError as error:
        raise NotFound(f"the record of decision {decision.id} is damaged ({error})") from None


def _policy(db: Connection, name: str) -> Policy:
    found = db.run("policy_text", hash=name)
    if not found or digest(found[0][0]) != name:
        raise NotFound(f"the text of policy {name[:12]} is gone, or has been altered")
    return policies.parse(found[0][0], Path(f"policy {name[:12]}"))


class Replayer:
    """Each decision meets what really came before it, and not what another policy would have let
    happen. A total that is new, or changed, is added up from the calls that were made."""

    def __init__(self, other: Policy | None) -> None:
        self.report = Replay()
        self._other = other
        self._after = 0
        self._rebuilt: Counter[str] = Counter()

    def step(self, db: Connection) -> bool:
        """One short transaction's worth. True if there may be more."""
        page = decisions.find(db, "decisions_after", after=self._after, limit=_PAGE)
        for decision in page:
            self._after = decision.seq
            self.report.decisions += 1
            for change in self._changes(db, decision):
                self.report.unknown += change.now == "unknown"
                self.report.changed += change.now != "unknown"
                self.report.changes += [change] * (len(self.report.changes) < _MOST_LISTED)
        return len(page) == _PAGE

    def _changes(self, db: Connection, d: Decision) -> Iterator[Change]:
        try:
            inputs, was = _decoded(d)
            then = _policy(db, d.policy)
            policy = self._other or then
            history = partial(effects.recalled, db, inputs.history)
            now = rules.decide(policy, inputs.facts, history, self._sums(inputs, then, policy))
        except (NotFound, ConfigError, ValueError) as error:
            yield Change(d.id, d.tool, d.conversation, d.verdict, "", "unknown", "", str(error))
            return
        if self._other and any(
            e.state != "failed" for e in effects.find(db, "effect_by_id", id=d.id)
        ):
            self._rebuilt.update(now.adds)
        if now.verdict != d.verdict or (not self._other and _gist(now) != _gist(was)):
            head = (d.id, d.tool, d.conversation, d.verdict, was.rule)
            yield Change(*head, now.verdict, now.rule, now.reason)

    def _sums(self, inputs: Inputs, then: Policy, now: Policy) -> Callable[[str], int]:
        def sum_of(bucket: str) -> int:
            name = msgspec.json.decode(bucket)[0]
            is_same = then.tables.totals.get(name) == now.tables.totals[name]
            return (inputs.sums if is_same else {}).get(bucket, self._rebuilt[bucket])

        return sum_of


def _gist(ruling: Ruling) -> object:
    """Without its wording, which a later release may improve."""
    return ruling.verdict, ruling.rule, [(check.rule, check.outcome) for check in ruling.checks]
