"""A model call's two writes: its reservation before it is made, and its outcome."""

from collections.abc import Callable, Container, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from midwatch.core.usage import Usage
from midwatch.store.accept import id_prefix
from midwatch.store.meter import budgets
from midwatch.store.meter.budgets import HOUR_MS, Cap, Charge, Refusal
from midwatch.store.tx import Tx

Outcome = Literal["ok", "failed", "abandoned", "interrupted"]
# The first five are rewrites.
Cause = Literal["model", "tools", "system", "messages", "expired", "marker", "new"]

_BATCH = 500
_LONGEST_CACHE_S = 86_400
_LONGEST_BUDGET_MS = 32 * 24 * HOUR_MS


class Opening(Struct, frozen=True, kw_only=True):
    id: str
    at: int
    upstream: str
    model: str
    lane: str
    message: str | None
    request_bytes: int
    nano: int  # reserved
    tokens: int

    def charge(self, conversation: str) -> Charge:
        head = (self.id, self.at, self.upstream, self.lane, conversation)
        return Charge(*head, self.nano, self.tokens)


class Earlier(Struct, frozen=True):
    """An ended call that this one may follow."""

    id: str
    at: int
    conversation: str
    continued: bool
    shape: bytes
    usage: Usage | None


class Miss(Struct, frozen=True):
    cause: Cause
    kind: str
    detail: str
    tokens: int = 0
    nano: int | None = None  # beyond what a cache read would have cost
    was: int | None = None
    became: int | None = None


class Trace(Struct, frozen=True):
    """What lets a later call find this one."""

    shape: bytes
    keys: Sequence[int]
    continues: str | None


class Ending(Struct, frozen=True, kw_only=True):
    outcome: Outcome
    error: str | None = None
    usage: Usage | None = None
    nano: int | None = None
    charged_nano: int = 0
    charged_tokens: int = 0
    fresh: int = 0  # tokens that it added to the cache, or paid for again
    miss: Miss | None = None
    trace: Trace | None = None


def begin(
    tx: Tx,
    call: Opening,
    caps: Sequence[Cap],
    keys: Sequence[int],
    link: Callable[[list[Earlier]], str],
    *,
    enforce: bool = True,
    unstored: Sequence[Charge] = (),
) -> Refusal | list[int]:
    """Gives what is then left under each cap. `link` is given the calls to which `keys` lead, the
    latest first, and names the conversation."""
    conversation = link([_earlier(*row) for row in tx.run("earlier_prompts", keys=list(keys))])
    weighed = budgets.weigh(tx, call.charge(conversation), caps, unstored)
    if enforce and (over := next((each for each in weighed if each.room < 0), None)):
        budgets.refuse(tx, refusal := over.refusal())
        return refusal
    _insert(tx, call, conversation)
    return [each.room for each in weighed]


def _earlier(
    call: str,
    at: int,
    conversation: str,
    continued: int,
    shape: bytes,
    tokens: int | None,
    read: int | None,
    written: int | None,
) -> Earlier:
    usage = None if tokens is None else Usage(input=tokens, cache_read=read, cache_write=written)
    return Earlier(call, at, conversation, bool(continued), bytes(shape), usage)


def _insert(tx: Tx, call: Opening, conversation: str) -> None:
    tx.run("open_model_call", conversation=conversation, **asdict(call))
    tx.hold(call.id)
    tx.record("call.open", call=call.id, upstream=call.upstream, model=call.model)


def end(tx: Tx, call: Opening, explain: Callable[[], tuple[str, Ending]]) -> Ending:
    """Safe to repeat. A call whose beginning the store did not take is recorded whole here.

    `explain` gives its conversation and ending. It runs here, so as to come after `begin`'s `link`.
    """
    conversation, ending = explain()
    found = tx.run("model_call_outcome", id=call.id)
    if not found:
        _insert(tx, call, conversation)
    if not found or found[0][0] == "open":
        _settle(tx, call.id, ending)
    return ending


def _settle(tx: Tx, call: str, ending: Ending) -> None:
    counts = ("input", "cache_read", "cache_write", "output")
    figures = {name: getattr(ending.usage, name, None) for name in counts} | {"nano": ending.nano}
    (row,) = tx.run(
        "end_model_call",
        id=call,
        now=tx.now,
        outcome=ending.outcome,
        error=ending.error,
        charged_nano=ending.charged_nano,
        charged_tokens=ending.charged_tokens,
        fresh=ending.fresh,
        **figures,
    )
    budgets.spend(tx, Charge(*row))
    if ending.miss:
        tx.run("insert_miss", call=call, **asdict(ending.miss))
    if trace := ending.trace:
        tx.run("insert_prompt", call=call, shape=trace.shape)
        tx.db.run_many("set_prompt_key", [{"key": key, "call": call} for key in trace.keys])
        if trace.continues:
            tx.run("continue_prompt", call=trace.continues)
    tx.record(f"call.{ending.outcome}", None, ending.error, call=call, **figures)


def recover(tx: Tx, call: Opening, conversation: str) -> None:
    """It is left open, for the gateway's start to interrupt."""
    if not tx.run("model_call_outcome", id=call.id):
        _insert(tx, call, conversation)


def interrupt(tx: Tx, cause: str, spared: Container[str]) -> None:
    """The provider may have billed them in full, so their reservations stand."""
    for charge in [Charge(*row) for row in tx.run("open_model_calls") if row[0] not in spared]:
        ending = Ending(
            outcome="interrupted",
            error=f"{cause} during the call",
            charged_nano=charge.nano,
            charged_tokens=charge.tokens,
        )
        _settle(tx, charge.id, ending)


def prune(tx: Tx, cutoff: int) -> bool:
    """One batch. True if there may be more."""
    found = tx.run("prunable_model_calls", id_before=id_prefix(cutoff), limit=_BATCH)
    tables = ["prompt_keys", "prompts", "cache_misses", "model_calls"]
    if found:
        tx.record("calls.pruned", count=len(found), through=found[-1][0])
    else:  # of a conversation that has moved on, only the latest prompt is still needed
        stale = id_prefix(tx.after(-_LONGEST_CACHE_S))
        found, tables = tx.run("outdated_prompts", id_before=stale, limit=_BATCH), tables[:2]
    for table in tables if found else ():
        tx.run(f"prune_{table}", ids=[call for (call,) in found])
    for table in () if found else ("spend", "refusals"):
        tx.run(f"prune_{table}", hour=(cutoff - _LONGEST_BUDGET_MS) // HOUR_MS)
    return bool(found)
