"""What was spent: the lines of a report, and the few figures that the witness watches."""

from collections import Counter
from typing import NamedTuple

from msgspec import Struct

from midwatch.core.clock import instant
from midwatch.core.usage import Line, Tally
from midwatch.core.work import Problem
from midwatch.store.accept import id_prefix, id_time
from midwatch.store.database import Connection
from midwatch.store.meter import budgets
from midwatch.store.meter.budgets import HOUR_MS, Standing
from midwatch.store.meter.calls import Miss

CHANGES = ("model", "tools", "system", "messages")
REFUSAL_MATTERS_MS = 600_000
_DAY_MS = 24 * HOUR_MS
_RECENT_CALLS = 5_000
_CHARTED_CALLS = 2_000
_MOST_CONVERSATIONS = 20


class Failures(Struct, frozen=True):
    outcome: str
    error: str
    count: int


class Refused(Struct):
    code: str
    subject: str
    count: int
    last_at: int
    detail: str


class Account(NamedTuple):
    lines: list[Line]
    misses: list[tuple[str, Miss]]  # in order, each with its conversation
    fresh_tokens: int
    failures: list[Failures]
    refused: list[Refused]
    budgets: list[Standing]


class History(NamedTuple):
    """A day is the instant at which it begins."""

    charged_nano: dict[int, int]  # on each day since the first that had a call
    missed_tokens: dict[tuple[int, str], int]  # by day and cause
    cut_at: int | None  # these and the account leave out earlier calls, since there are too many
    account: Account


class Spending(Struct, frozen=True):
    now: int
    budgets: list[Standing]
    refused: list[Refused]  # in the last 31 days
    last_hour_nano: int
    dearest_hour_nano: int | None  # of the week before the last day
    fresh_tokens: int  # these three are of the last day, or of its latest 5,000 calls
    rewrites: int
    rewritten_tokens: dict[str, int]  # by cause


def account(db: Connection, since: int, now: int) -> Account:
    first = id_prefix(since)
    return Account(
        [_line(*row) for row in db.run("model_call_lines", first=first)],
        _misses(db, first),
        db.run("model_call_sums", first=first)[0][1],
        [Failures(*row) for row in db.run("model_call_failures", first=first)],
        _refused(db, since),
        standings(db, now),
    )


def spending(db: Connection, now: int) -> Spending:
    oldest = db.run("nth_latest_model_call", n=_RECENT_CALLS)
    first = max(id_prefix(now - _DAY_MS), *(call for (call,) in oldest), "")
    changed = [miss for _, miss in _misses(db, first) if miss.cause in CHANGES]
    rewritten: Counter[str] = Counter()
    for miss in changed:
        rewritten[miss.cause] += miss.tokens
    yesterday = (now - _DAY_MS) // HOUR_MS
    return Spending(
        now=now,
        budgets=standings(db, now),
        refused=_refused(db, now - 31 * _DAY_MS),
        last_hour_nano=db.run("model_call_sums", first=id_prefix(now - HOUR_MS))[0][0],
        dearest_hour_nano=db.run("dearest_hour", first=yesterday - 7 * 24, end=yesterday)[0][0],
        fresh_tokens=db.run("model_call_sums", first=first)[0][1],
        rewrites=len(changed),
        rewritten_tokens=dict(rewritten),
    )


def history(db: Connection, days: int, now: int) -> History:
    today = now // _DAY_MS
    start = (today - days + 1) * _DAY_MS
    oldest = db.run("nth_latest_model_call", n=_CHARTED_CALLS)
    since = max(start, *(id_time(call) for (call,) in oldest), 0)
    spent = {day: nano for day, nano, _ in db.run("spend_by_day", first=start // HOUR_MS)}
    missed = db.run("misses_by_day", first=id_prefix(since))
    return History(
        {day * _DAY_MS: spent.get(day, 0) for day in range(min([today, *spent]), today + 1)},
        {(day * _DAY_MS, cause): tokens for day, cause, tokens in missed},
        since if since > start else None,
        account(db, since, now),
    )


def standings(db: Connection, now: int) -> list[Standing]:
    """Of a budget that each conversation has, only those that have used the most."""
    shown: Counter[str] = Counter()
    found = []
    for standing in sorted(budgets.standings(db, now), key=lambda each: -each.spent):
        shown[standing.key] += 1
        if shown[standing.key] <= _MOST_CONVERSATIONS:
            found.append(standing)
    return sorted(found, key=lambda each: each.key)


def _line(day: int, model: str, conversation: str, *sums: int) -> Line:
    tally = Tally(**dict(zip(Tally.__struct_fields__, sums, strict=True)))
    return Line(f"{instant(day * _DAY_MS):%Y-%m-%d}", model, conversation, tally)


def _misses(db: Connection, first: str) -> list[tuple[str, Miss]]:
    return [(row[0], Miss(*row[1:])) for row in db.run("misses_since", first=first)]


def refusing(db: Connection, now: int) -> list[Problem]:
    since = now - REFUSAL_MATTERS_MS
    latest = max(_refused(db, since), key=lambda each: each.last_at, default=None)
    if latest is None or latest.last_at <= since:
        return []
    return [Problem("model-refused", f"a model call has just been refused: {latest.detail}")]


def _refused(db: Connection, since: int) -> list[Refused]:
    found: dict[tuple[str, str], Refused] = {}
    for row in db.run("refusals_since", first=since // HOUR_MS):
        latest = Refused(*row)
        if earlier := found.get((latest.code, latest.subject)):
            latest.count += earlier.count
        found[latest.code, latest.subject] = latest
    return list(found.values())
