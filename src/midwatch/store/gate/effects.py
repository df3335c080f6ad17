"""Calls that were allowed: the intent is written before each, and its result after."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from midwatch.core.errors import Conflict, NotFound
from midwatch.store.database import Connection
from midwatch.store.journal import digest
from midwatch.store.tx import Tx

State = Literal["running", "ok", "failed", "unknown"]
Step = dict[str, Any]

HISTORY_S = 30 * 86_400
HISTORY_CALLS = 200
STEP_BYTES = 32_768  # of arguments, or of a result, that later rules can see
RESULT_BYTES = 1024 * 1024
_MOVES: Mapping[State, set[State]] = {
    "running": {"ok", "failed", "unknown"},
    "unknown": {"ok", "failed", "unknown"},
    "ok": set(),
    "failed": set(),
}
_TEND_ROWS = 200
_META = "meta"  # in a stored step: for a repeat, and not for rules
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class Effect(Struct):
    """The columns of `effect_row`, in order."""

    seq: int
    id: str
    at: int
    conversation: str
    message: str | None
    turn: int | None
    tool: str
    digest: str
    once: int
    key: str | None
    state: State
    due_at: int
    error: str | None
    step: str
    result: str | None

    @property
    def meta(self) -> dict[str, Any]:
        return dict(_decode(self.step).get(_META, {}))


def find(db: Connection, query: str, /, **params: object) -> list[Effect]:
    return [Effect(*row) for row in db.run(query, **params)]


def by_id(db: Connection, effect: str) -> Effect:
    if found := find(db, "effect_by_id", id=effect):
        return found[0]
    raise NotFound(f"no call was allowed under the id {effect!r}")


def step(tool: str, args: object, at: str) -> Step:
    """What is too large is left out, so that a rule that needs it fails and does not guess."""
    seen = {"args": args} if len(_encode(args)) <= STEP_BYTES else {}
    return as_of({"tool": tool, "at": at, **seen}, "running")


def as_of(known: Step, state: State) -> Step:
    """Before it had a result."""
    return known | {"state": state, "ok": False, "result": None}


def with_result(known: Step, result: bytes | None) -> Step:
    done = {name: value for name, value in known.items() if name != "result"}
    seen = {"result": _decode(result)} if result and len(result) <= STEP_BYTES else {}
    return done | {"state": "ok", "ok": True, **seen}


def begin(tx: Tx, effect: Effect, adds: Mapping[str, int]) -> None:
    tx.run("insert_effect", **asdict(effect))
    for bucket, micros in adds.items():
        tx.run("insert_tally", bucket=bucket, effect=effect.seq, micros=micros)


def end(
    tx: Tx,
    effect: Effect,
    state: State,
    error: str | None = None,
    *,
    result: bytes | None = None,
    seen: bytes | None = None,
    meta: Mapping[str, object] | None = None,
    **detail: object,
) -> None:
    """`result` is JSON, and `seen` the same as rules should see it. A call that is harmless to
    repeat has no need of a person, and so is never unknown."""
    if state not in _MOVES[effect.state]:
        raise Conflict(f"call {effect.id} has already ended as {effect.state}")
    effect.state = state = "failed" if state == "unknown" and not effect.once else state
    known = _decode(effect.step)
    ended = with_result(known, seen) if state == "ok" else as_of(known, state)
    is_kept = state == "ok" and effect.key and result and len(result) <= RESULT_BYTES
    effect.step = _encode(ended | {_META: meta} if meta and is_kept else ended).decode()
    effect.error, effect.result = error, result.decode() if result and is_kept else None
    tx.run("save_effect", **asdict(effect))
    if state == "failed":
        tx.run("drop_tallies", seqs=[effect.seq])
    tx.record(
        f"effect.{state}", None, error, decision=effect.id, content=digest(effect.step), **detail
    )


def tend(tx: Tx) -> None:
    for effect in find(tx.flushed, "effects_overdue", now=tx.now, limit=_TEND_ROWS):
        why = "no result came in time" if effect.due_at < tx.now else "its turn ended first"
        end(tx, effect, "unknown", why)


def recent(tx: Tx, conversation: str) -> list[tuple[int, State]]:
    since = tx.after(-HISTORY_S)
    return tx.run(
        "states_of_conversation", conversation=conversation, since=since, limit=HISTORY_CALLS
    )[::-1]


def recalled(db: Connection, seen: Sequence[tuple[int, State]]) -> list[Step]:
    """A history as a decision saw it, although some of its calls have ended since."""
    rows = db.run("steps_by_seq", seqs=[seq for seq, _ in seen])
    now = {seq: (state, _for_rules(text)) for seq, state, text in rows}
    if len(now) < len(seen):
        raise NotFound("an earlier call that it saw is no longer stored")
    return [
        now[seq][1] if now[seq][0] == state else as_of(now[seq][1], state) for seq, state in seen
    ]


def _for_rules(stored: str) -> Step:
    found: Step = _decode(stored)
    found.pop(_META, None)
    return found
