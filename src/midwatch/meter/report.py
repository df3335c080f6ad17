"""What `midwatch cost` says: spend in each direction, and what the cache could have saved."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec import Struct

from midwatch.core.usage import NANO, Line, Tally
from midwatch.store.meter.calls import Miss
from midwatch.store.meter.views import CHANGES, Account, Failures

REWRITES = (*CHANGES, "expired")
_FEW_VALUES = 8
_ADVICE = {
    "model": "Keep a conversation on one model. Give another model's work to a sub-agent.",
    "tool-set": "Send the same tools in every call, and refuse one's use instead of hiding it.",
    "tool-order": "Sort the tools by name.",
    "tool-edit": "Keep what varies out of tools' descriptions, and write their keys in one order.",
    "system": "Move what varies, such as the time or a memory, into the newest user message.",
    "parameter": "Send the same value throughout a conversation.",
    "result": "Shorten a tool result once, before it is first sent, and keep it so over restarts.",
    "image": "Leave old images in, or remove many at a time, rarely.",
    "dropped": "Trim the history rarely and in large steps, never with a sliding window.",
    "trailing": "Keep that block in the history as it was sent, or put the marker before it.",
    "edit": "Only ever add to the history. Put a correction in a new message.",
    "expired": "Ask for a longer cache lifetime, or send less history after a pause.",
    "evicted": "Keep a conversation on one server and one key. Else only the provider can help.",
    "marker": "Keep a marker where the previous call's last one was, and add one at the end.",
    "new": "Nothing, unless these are alike: then begin them all with the same tools and prompt.",
}


class Figures(Struct, kw_only=True):
    """A sum leaves out the calls that are counted as unknown. With nothing else it is None."""

    calls: int
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    usd: float | None
    cache_hit_rate: float | None
    failed: int
    unknown_usage: int
    unknown_price: int


class Row(Figures, kw_only=True):
    name: str


class Cause(Struct, frozen=True):
    cause: str
    count: int
    tokens: int
    usd: float | None  # beyond what cache reads would have cost


class Finding(Cause, frozen=True):
    kind: str
    detail: str  # of the costliest case
    flips_among: int | None  # it goes back and forth among this many values
    advice: str


class Budget(Struct, frozen=True):
    name: str
    key: str
    unit: str
    limit: float
    spent: float


class Refused(Struct, frozen=True):
    code: str
    subject: str
    count: int


class Report(Figures, kw_only=True):
    source: str
    cannot_show: list[str] = []
    rewrites: list[Cause] | None = None
    rewrite_share: float | None = None
    other_misses: list[Cause] = []
    causes: list[Finding] = []
    failures: list[Failures] = []
    refused: list[Refused] = []
    budgets: list[Budget] = []
    by_day: list[Row]
    by_model: list[Row]
    by_conversation: list[Row]


def of_lines(source: str, lines: Sequence[Line], cannot_show: Iterable[str] = ()) -> Report:
    def by_spend(row: Row) -> tuple[float, int]:
        return -(row.usd or 0), -row.calls

    return Report(
        source=source,
        cannot_show=list(cannot_show),
        by_day=sorted(_rows(lines, lambda line: line.day), key=lambda row: row.name),
        by_model=sorted(_rows(lines, lambda line: line.model), key=by_spend),
        by_conversation=sorted(_rows(lines, lambda line: line.conversation), key=by_spend),
        **_figures(line.tally for line in lines),
    )


def of_account(source: str, account: Account) -> Report:
    report = of_lines(source, account.lines)
    misses = [miss for _, miss in account.misses]
    causes = [Cause(name, *_sums(own)) for name, own in _grouped(misses, lambda m: m.cause).items()]
    causes.sort(key=_dearest_first)
    report.rewrites = [cause for cause in causes if cause.cause in REWRITES]
    report.other_misses = [cause for cause in causes if cause.cause not in REWRITES]
    if account.fresh_tokens:
        report.rewrite_share = sum(each.tokens for each in report.rewrites) / account.fresh_tokens
    report.causes = sorted(_findings(account.misses), key=_dearest_first)
    report.failures = account.failures
    report.refused = [Refused(each.code, each.subject, each.count) for each in account.refused]
    for each in account.budgets:
        limit, spent = (n / NANO if each.unit == "usd" else n for n in (each.limit, each.spent))
        report.budgets.append(Budget(each.name, each.key, each.unit, limit, spent))
    return report


def _rows(lines: Iterable[Line], name: Callable[[Line], str]) -> list[Row]:
    tallies: defaultdict[str, list[Tally]] = defaultdict(list)
    for line in lines:
        tallies[name(line)].append(line.tally)
    return [Row(name=key, **_figures(own)) for key, own in tallies.items()]


def _figures(tallies: Iterable[Tally]) -> dict[str, Any]:
    total = Tally()
    for tally in tallies:
        total.add(tally)
    prompt = total.input + total.cache_read + total.cache_write
    no_usage = total.unknown_usage and not prompt
    no_price = (total.unknown_usage or total.unknown_price) and not total.nano
    return {
        "calls": total.calls,
        "input_tokens": None if no_usage else total.input,
        "cache_read_tokens": None if no_usage else total.cache_read,
        "cache_write_tokens": None if no_usage else total.cache_write,
        "output_tokens": None if total.unknown_usage and not total.output else total.output,
        "usd": None if no_price else total.nano / NANO,
        "cache_hit_rate": total.cache_read / prompt if prompt else None,
        "failed": total.failed,
        "unknown_usage": total.unknown_usage,
        "unknown_price": total.unknown_price,
    }


def _grouped(misses: Iterable[Miss], key: Callable[[Miss], str]) -> dict[str, list[Miss]]:
    groups: defaultdict[str, list[Miss]] = defaultdict(list)
    for miss in misses:
        groups[key(miss)].append(miss)
    return groups


def _sums(misses: Sequence[Miss]) -> tuple[int, int, float | None]:
    priced = [miss.nano for miss in misses if miss.nano is not None]
    usd = sum(priced) / NANO if priced else None
    return len(misses), sum(miss.tokens for miss in misses), usd


def _dearest_first(cause: Cause) -> tuple[float, int]:
    return -(cause.usd or 0), -cause.tokens


def _findings(misses: Sequence[tuple[str, Miss]]) -> Iterable[Finding]:
    flips = _flips(misses)
    for key, own in _grouped((miss for _, miss in misses), _sort_of).items():
        weights: Counter[str] = Counter()
        for miss in own:
            weights[miss.detail] += miss.tokens
        cause, kind, detail = own[0].cause, own[0].kind, weights.most_common(1)[0][0]
        advice = _ADVICE[kind]
        if key in flips:
            advice = f"It flips among {flips[key]} values: find what alternates. {advice}"
        yield Finding(cause, *_sums(own), kind, detail, flips.get(key), advice)


def _sort_of(miss: Miss) -> str:
    return f"{miss.cause} {miss.kind}"


def _flips(misses: Iterable[tuple[str, Miss]]) -> dict[str, int]:
    """Where a conversation's prefix returns to a value that it had left, and takes only a few."""
    left: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
    returned = set()
    for conversation, miss in misses:
        if miss.was is not None and miss.became is not None:
            values = left[key := (_sort_of(miss), conversation)]
            if miss.became in values:
                returned.add(key)
            values.add(miss.was)
    found: dict[str, int] = {}
    for sort, conversation in returned:
        if (count := len(left[sort, conversation])) <= _FEW_VALUES:
            found[sort] = max(found.get(sort, 0), count)
    return found
