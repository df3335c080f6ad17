"""Budgets: what has been spent and reserved under each, and whether one more call fits."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from midwatch.core.clock import instant
from midwatch.core.usage import Period, Unit, amount
from midwatch.store.database import Connection
from midwatch.store.tx import Tx

HOUR_MS = 3_600_000
ALL, EACH_CONVERSATION = "all", "conversation "
_FACT = "budgets"


class Charge(NamedTuple):
    """What one call counts for, and under which scopes."""

    id: str
    at: int
    upstream: str
    lane: str
    conversation: str
    nano: int
    tokens: int

    @property
    def scopes(self) -> list[str]:
        found = [ALL, f"upstream {self.upstream}", EACH_CONVERSATION + self.conversation]
        return [*found, f"lane {self.lane}"] if self.lane else found


class Cap(Struct, frozen=True):
    scope: str  # as in Charge.scopes, or EACH_CONVERSATION
    period: Period
    unit: Unit
    limit: int
    key: str  # in the config

    def name(self, scope: str) -> str:
        period = "daily" if self.period == "day" else "monthly"
        whose = "all model calls" if scope == ALL else scope
        return f"the {period} {'dollar' if self.unit == 'usd' else 'token'} budget of {whose}"

    def scope_of(self, charge: Charge) -> str | None:
        if self.scope == EACH_CONVERSATION:
            return EACH_CONVERSATION + charge.conversation
        return self.scope if self.scope in charge.scopes else None

    def pick(self, nano: int, tokens: int) -> int:
        return nano if self.unit == "usd" else tokens

    def hours(self, at: int) -> dict[str, int]:
        """The period that holds `at`. Days and months are UTC's, as on providers' bills."""
        first = instant(at).replace(hour=0, minute=0, second=0, microsecond=0)
        end = first + timedelta(days=1)
        if self.period == "month":
            first = first.replace(day=1)
            end = (first + timedelta(days=31)).replace(day=1)
        return {"first": int(first.timestamp()) // 3_600, "end": int(end.timestamp()) // 3_600}


class _Declared(Struct, frozen=True):
    caps: list[Cap]
    at: int


class Refusal(Struct, frozen=True):
    code: Literal["over-budget", "no-price", "loop"]
    subject: str
    detail: str
    wait_s: float = 0


class Standing(Struct, frozen=True):
    name: str
    key: str
    unit: Unit
    limit: int
    spent: int
    since: int  # when its period began, or the budgets were last changed


class Weighed(NamedTuple):
    """One call against one cap."""

    cap: Cap
    scope: str
    spent: int
    held: int  # by calls under way, so that together they cannot overshoot
    wanted: int
    ends_at: int

    @property
    def room(self) -> int:
        return self.cap.limit - self.spent - self.held - self.wanted

    def refusal(self) -> Refusal:
        cap = self.cap
        limit, spent, held, wanted = (
            amount(each, cap.unit) for each in (cap.limit, self.spent, self.held, self.wanted)
        )
        reserved = f", {held} is reserved for calls under way" if self.held else ""
        # Or a loop that is refused at its first call would be a new subject each time.
        is_new = cap.scope == EACH_CONVERSATION and not self.spent
        name = cap.name("each conversation" if is_new else self.scope)
        return Refusal(
            "over-budget",
            name,
            f"{name} is {limit}. {spent} is spent{reserved}, and this call may take {wanted}. It "
            f"begins again at {instant(self.ends_at):%Y-%m-%d %H:%M} UTC. Its key is {cap.key}",
        )


def weigh(tx: Tx, charge: Charge, caps: Sequence[Cap], unstored: Sequence[Charge]) -> list[Weighed]:
    """Each of `caps` must cover it. `unstored` are those that the store has failed to take."""
    stored = [Charge(*row) for row in tx.run("open_model_calls")] if caps else []
    under_way = {each.id: each for each in (*stored, *unstored)}.values()
    found = []
    for cap in caps:
        scope, hours = cap.scope_of(charge) or "", cap.hours(charge.at)
        spent = cap.pick(*tx.run("spent", scope=scope, **hours)[0])
        held = sum(cap.pick(c.nano, c.tokens) for c in under_way if scope in c.scopes)
        wanted = cap.pick(charge.nano, charge.tokens)
        found.append(Weighed(cap, scope, spent, held, wanted, hours["end"] * HOUR_MS))
    return found


def spend(tx: Tx, charge: Charge) -> None:
    if charge.nano or charge.tokens:
        row = {"hour": charge.at // HOUR_MS, "nano": charge.nano, "tokens": charge.tokens}
        tx.db.run_many("add_spend", [{"scope": scope, **row} for scope in charge.scopes])


def refuse(tx: Tx, refusal: Refusal) -> None:
    about = {"code": refusal.code, "subject": refusal.subject}
    hour = tx.now // HOUR_MS
    if tx.run("count_refusal", hour=hour, now=tx.now, detail=refusal.detail, **about)[0][0] == 1:
        tx.record("call.refused", None, refusal.detail, **about)


def declare(tx: Tx, caps: Sequence[Cap]) -> None:
    """Stored, so that a report or the witness needs no config to know them."""
    if list(caps) != _declared(tx.db).caps:
        tx.run(
            "set_fact",
            name=_FACT,
            value=msgspec.json.encode(_Declared(list(caps), tx.now)).decode(),
        )
        tx.record("budgets.changed", limits={cap.key: cap.limit for cap in caps})


def _declared(db: Connection) -> _Declared:
    found = db.run("fact", name=_FACT)
    return msgspec.json.decode(found[0][0], type=_Declared) if found else _Declared([], 0)


def standings(db: Connection, now: int) -> Iterator[Standing]:
    declared = _declared(db)
    for cap in declared.caps:
        hours = cap.hours(now)
        if cap.scope == EACH_CONVERSATION:
            rows = db.run("spent_by_conversation", like=EACH_CONVERSATION + "%", **hours)
        else:
            rows = [(cap.scope, *db.run("spent", scope=cap.scope, **hours)[0])]
        for scope, nano, tokens in rows:
            spent, since = cap.pick(nano, tokens), max(hours["first"] * HOUR_MS, declared.at)
            yield Standing(cap.name(scope), cap.key, cap.unit, cap.limit, spent, since)
