"""Decisions, each kept with all that it rests on and the text of its policy."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from midwatch.core.errors import NotFound
from midwatch.core.work import Origin
from midwatch.store.accept import id_prefix
from midwatch.store.database import Connection
from midwatch.store.gate.effects import HISTORY_S
from midwatch.store.journal import Entry, digest
from midwatch.store.tx import Tx

Verdict = Literal["allow", "deny", "hold", "repeat"]

_BATCH = 200
_EVENTS = {f"gate.{verdict}" for verdict in get_args(Verdict)}


class Decision(Struct):
    """The columns of `decision_row`, in order."""

    seq: int
    id: str
    at: int
    conversation: str
    message: str | None
    turn: int | None
    tool: str
    digest: str
    policy: str
    verdict: Verdict
    approval: str | None
    request: str | None
    inputs: str
    ruling: str

    @property
    def content(self) -> str:
        """As the journal has it."""
        return digest("\0".join((self.policy, self.verdict, self.inputs, self.ruling)))


class Asker(NamedTuple):
    """The message for which a call is made."""

    id: str
    conversation: str
    turn: int | None
    attempt: int
    origin: Origin
    sender: str
    channel: str
    text: str


def find(db: Connection, query: str, /, **params: object) -> list[Decision]:
    return [Decision(*row) for row in db.run(query, **params)]


def asker(tx: Tx, message: str | None, conversation: str | None) -> Asker | None:
    """The one that is named; or the conversation's running one; or a person's latest in it."""
    if message is not None:
        if found := tx.run("asker_by_id", id=message):
            return Asker(*found[0])
        raise NotFound(f"there is no message {message!r}")
    if found := tx.run("asker_running", conversation=conversation):
        return Asker(*found[0])
    found = tx.run("asker_latest", conversation=conversation)
    return Asker(*found[0])._replace(turn=None) if found else None


def record(tx: Tx, decision: Decision, policy_text: str, **detail: object) -> None:
    if not tx.run("policy_text", hash=decision.policy):
        tx.run("insert_policy", hash=decision.policy, text=policy_text)
    tx.run("insert_decision", **asdict(decision))
    tx.record(
        f"gate.{decision.verdict}",
        decision.message,
        decision=decision.id,
        tool=decision.tool,
        policy=decision.policy,
        content=decision.content,
        **{name: value for name, value in detail.items() if value},
    )


def faults(db: Connection, entries: Sequence[Entry]) -> Iterator[str]:
    """Compare the decisions that these entries record with those that are stored. Their retention
    may be the shorter, so one that is gone must be older than a recorded pruning."""
    for entry in (each for each in entries if each.event in _EVENTS):
        detail = msgspec.json.decode(entry.detail)
        name = detail["decision"]
        if found := find(db, "decisions_by_id", id=name):
            if found[0].content != detail["content"]:
                yield f"decision {name} has been altered"
        elif not db.run("gate_pruned", node=entry.node, after=entry.seq):
            yield f"decision {name} is gone, with no record of its removal"


def prune(tx: Tx, cutoff: int) -> bool:
    """One batch. Effects and approvals stay for as long as a decision that saw them does."""
    seen_until = id_prefix(cutoff - HISTORY_S * 1000)
    if found := tx.run("prunable_decisions", id_before=id_prefix(cutoff), limit=_BATCH):
        queries = ["prune_decisions"]
    else:
        found = tx.run("prunable_effects", id_before=seen_until, limit=_BATCH)
        queries = ["drop_tallies", "prune_effects"]
    if not found:
        tx.run("prune_approvals", id_before=seen_until)
        tx.run("prune_policies")
        return False
    tx.record("gate.pruned", what=queries[-1].removeprefix("prune_"), through=found[-1][1])
    for query in queries:
        tx.run(query, seqs=[seq for seq, _ in found])
    return True
