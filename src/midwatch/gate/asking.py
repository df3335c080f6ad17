"""One decision, from its facts to its record, in a single transaction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from midwatch.core.clock import instant
from midwatch.core.errors import Conflict
from midwatch.core.expressions import Failed, plain
from midwatch.core.work import Inbound
from midwatch.gate import ruling as rules
from midwatch.gate.policy import Policy
from midwatch.gate.ruling import Earlier, Facts, Ruling
from midwatch.gate.wire import Answer, Ask, Attempt
from midwatch.store import accept, halts
from midwatch.store.gate import approvals, decisions, effects
from midwatch.store.gate.approvals import Approval
from midwatch.store.gate.decisions import Asker, Decision
from midwatch.store.gate.effects import Effect, State
from midwatch.store.journal import digest
from midwatch.store.tx import Tx

encode = msgspec.json.Encoder(order="sorted").encode
# Gives the posts that ask the approvers, and whether they show the whole call.
Requests = Callable[[Approval, Facts, Ruling], tuple[Sequence[Inbound], bool]]


class Inputs(Struct, frozen=True):
    facts: Facts
    history: list[tuple[int, State]]  # effects, as each stood then
    sums: dict[str, int]


@dataclass(frozen=True)
class Desk:
    policy: Policy
    approve_within_s: float
    requests: Requests

    def decide(self, tx: Tx, ask: Ask, request: str | None, exact: str | None = None) -> Answer:
        """`exact` stands for the arguments as they came, if they had to be made fit to store."""
        approvals.tend(tx)
        asker = decisions.asker(tx, ask.message, ask.conversation)
        if asker and ask.message and ask.attempt not in (None, asker.attempt):
            asker = asker._replace(turn=None)  # the one that is running is a later one
        conversation = asker.conversation if asker else ask.conversation or ""
        if ask.conversation not in (None, conversation):
            raise Conflict(f"message {ask.message} is not in conversation {ask.conversation!r}")
        call = digest(encode((conversation, ask.tool, exact or ask.args)))
        if request and (
            found := decisions.find(tx.flushed, "decision_by_request", request=request)
        ):
            return _repeated(tx, found[0], call)
        decision = _blank(tx, ask, asker, conversation, call, self.policy.hash, request)
        return self._decide(tx, ask, asker, decision)

    def _decide(self, tx: Tx, ask: Ask, asker: Asker | None, decision: Decision) -> Answer:
        policy, db = self.policy, tx.flushed
        facts = _facts(tx, ask, asker, decision.conversation)
        once = not (policy.tables.shadow or policy.is_exempt(ask.tool))
        key = _key(tx, policy, facts, decision) if once else None
        earlier = _earlier(tx, key, decision.digest) if once else None
        found = approvals.find(db, "approval_in_force", digest=decision.digest, now=tx.now)
        approval = found[0] if found else None
        facts = msgspec.structs.replace(
            facts,
            earlier=earlier and _as_a_fact(earlier, decision.conversation),
            approval=approval and approval.state,
        )
        sums: dict[str, int] = {}

        def sum_of(bucket: str) -> int:
            return sums.setdefault(bucket, tx.run("bucket_sum", bucket=bucket)[0][0])

        # Recorded whether or not a rule reads it, for a replay under a policy that does.
        past = effects.recent(tx, decision.conversation)
        ruling = rules.decide(policy, facts, lambda: effects.recalled(tx.flushed, past), sum_of)
        approval = self._approval(tx, decision, facts, ruling, approval)
        decision.verdict, decision.approval = ruling.verdict, approval.id if approval else None
        decision.inputs = encode(Inputs(facts, past, sums)).decode()
        decision.ruling = encode(ruling).decode()
        by = approval and approval.approver
        about = {"version": policy.tables.version, "rule": ruling.rule, "approver": by}
        decisions.record(tx, decision, policy.text, **about)
        if ruling.verdict == "allow":
            effects.begin(tx, self._effect(tx, decision, facts, once, key), ruling.adds)
        return _answer(decision, ruling, key, earlier)

    def _effect(self, tx: Tx, d: Decision, facts: Facts, once: bool, key: str | None) -> Effect:
        step = encode(effects.step(d.tool, facts.args, str(plain(instant(d.at))))).decode()
        due_at = tx.after(self.policy.tool(d.tool).timeout_s)
        head = (d.seq, d.id, d.at, d.conversation, d.message, d.turn, d.tool, d.digest)
        return Effect(*head, int(once), key, "running", due_at, None, step, None)

    def _approval(
        self, tx: Tx, decision: Decision, facts: Facts, ruling: Ruling, known: Approval | None
    ) -> Approval | None:
        """The one that this decision asks for, uses up, or is refused by."""
        asking = (c for c in ruling.checks if c.outcome == "approval" and not c.shadow)
        if ruling.rule not in (check.rule for check in asking):
            return None
        if ruling.verdict == "allow" and known:
            approvals.move(tx, known, "used", decision=decision.id)
        elif ruling.verdict == "hold" and known:
            approvals.ask_again(tx, known, decision.message, decision.turn)
        elif ruling.verdict == "hold":
            return self._ask_for(tx, decision, facts, ruling)
        return known

    def _ask_for(self, tx: Tx, d: Decision, facts: Facts, ruling: Ruling) -> Approval:
        lasts_ms = round(self.approve_within_s * 1000)
        head = (d.id, d.conversation, d.message, d.turn, d.tool, d.digest)
        approval = Approval(*head, "pending", tx.now + lasts_ms, lasts_ms, by_chat=0)
        posts, is_whole = self.requests(approval, facts, ruling)
        stored = accept.accept(tx, list(posts))
        approval.by_chat = int(is_whole and any(not isinstance(each, Exception) for each in stored))
        approvals.move(tx, approval, "pending")
        return approval


def _blank(
    tx: Tx,
    ask: Ask,
    asker: Asker | None,
    conversation: str,
    call: str,
    policy: str,
    request: str | None,
) -> Decision:
    name = accept.new_id(tx.now)
    message, turn = (asker.id, asker.turn) if asker and asker.turn else (None, None)
    head = (tx.next_number(), name, tx.now, conversation, message, turn, ask.tool, call, policy)
    return Decision(*head, "deny", None, request, "", "")


def _facts(tx: Tx, ask: Ask, asker: Asker | None, conversation: str) -> Facts:
    """Where the store holds the conversation, it is believed and the caller is not."""
    known: dict[str, Any] = {"conversation": conversation}
    user_text, barred = ask.user_text, None
    if asker:
        known |= {"sender": asker.sender, "channel": asker.channel}
        user_text = asker.text if asker.origin == "person" else None
    if (ask.message and not (asker and asker.turn)) or (ask.during and _has_ended(tx, ask.during)):
        barred = "the turn that asks for it has ended"
    if halt := halts.covering(tx.halts, conversation):
        barred = str(halt)
    return Facts(
        tool=ask.tool,
        args=ask.args,
        now=tx.now,
        text=ask.text,
        together=ask.together,
        user_text=user_text,
        context=ask.context | known,
        barred=barred,
    )


def _has_ended(tx: Tx, during: Attempt) -> bool:
    found = decisions.asker(tx, during.message, None)
    return not (found and found.turn and found.attempt == during.attempt)


def _key(tx: Tx, policy: Policy, facts: Facts, decision: Decision) -> str | None:
    if business := rules.business_key(policy, facts):
        return None if isinstance(business, Failed) else digest(encode((facts.tool, business)))
    if decision.message is None:
        return None
    same = {"message": decision.message, "turn": decision.turn, "digest": decision.digest}
    ((ordinal,),) = tx.run("calls_in_turn", **same)
    return digest(encode((decision.message, decision.digest, ordinal)))


def _earlier(tx: Tx, key: str | None, call: str) -> Effect | None:
    found = effects.find(tx.flushed, "effect_by_key", key=key) if key else []
    return next(iter(found or effects.find(tx.flushed, "effect_in_doubt", digest=call)), None)


def _as_a_fact(effect: Effect, conversation: str) -> Earlier:
    is_own = effect.conversation == conversation
    return Earlier(effect.id, effect.state, is_own, effect.result is not None)


def _answer(decision: Decision, ruling: Ruling, key: str | None, earlier: Effect | None) -> Answer:
    stored = earlier.result if earlier and ruling.verdict == "repeat" else None
    return Answer(
        id=decision.id,
        verdict=ruling.verdict,
        rule=ruling.rule,
        reason=ruling.reason,
        idempotency_key=(key or decision.id) if ruling.verdict == "allow" else None,
        approval=decision.approval,
        result=msgspec.json.decode(stored) if stored else None,
        meta=(earlier.meta if earlier and stored else None) or msgspec.UNSET,
    )


def _repeated(tx: Tx, decision: Decision, call: str) -> Answer:
    """For a caller that did not hear the answer. It is no licence to make a call twice."""
    if decision.digest != call:
        raise Conflict(f"that key was already used for another call, in {decision.id}")
    ruling = msgspec.json.decode(decision.ruling, type=Ruling)
    key, earlier = None, msgspec.json.decode(decision.inputs, type=Inputs).facts.earlier
    if decision.verdict == "allow":
        effect = effects.by_id(tx.flushed, decision.id)
        if effect.state != "running":
            raise Conflict(f"that key was for the call {decision.id}, which is {effect.state}")
        if halt := halts.covering(tx.halts, decision.conversation):
            raise Conflict(f"no tool may be called: {halt}")
        key = effect.key
    stored = effects.by_id(tx.flushed, earlier.id) if earlier else None
    return _answer(decision, ruling, key, stored)
