"""The gateway's metrics. What cannot be read is absent, and never zero."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client.core import CounterMetricFamily, Metric

from midwatch.core.usage import NANO
from midwatch.gateway.health import Status
from midwatch.meter.totals import Totals
from midwatch.server.exposition import gauge, gauges, render
from midwatch.store.database import Condition
from midwatch.store.meter.budgets import Standing
from midwatch.store.views import Overview

_OF_MODELS = (
    ("calls", "Model calls", "calls"),
    ("failures", "Those that did not end well", "failed"),
    ("unknown_usage", "Those that gave no full count of their tokens", "unknown_usage"),
    ("unknown_price", "Those with no known price", "unknown_price"),
    ("input_tokens", "Input that was not cached", "input"),
    ("cache_read_tokens", "Input that was read from the cache", "cache_read"),
    ("cache_write_tokens", "Input that was written to the cache", "cache_write"),
    ("output_tokens", "Output", "output"),
    ("usd", "What they are known to have cost", "nano"),
)


def exposition(
    status: Status, condition: Condition, events: Mapping[str, int], more: Iterable[Metric]
) -> bytes:
    codes = {problem.code: 1 for problem in status.problems + status.attention}
    families = [
        _counts("events", "Journal entries since start", "event", events),
        gauge("ready", "1 while work really moves", status.ready),
        gauges("problem", "1 for each problem that there is now", "code", codes),
        gauge("loop_lag_seconds", "The event loop's longest recent delay", status.loop_lag_s),
        gauge("wal_bytes", "The size of SQLite's WAL", condition.wal_bytes),
        gauge("disk_free_bytes", "Free space beside the SQLite store", condition.free_bytes),
        *(_of_store(status.overview) if status.overview else ()),
        *more,
    ]
    return render(families)


def _of_store(overview: Overview) -> Iterator[Metric]:
    messages = {str(state): count for state, count in overview.messages.items()}
    yield gauges("messages", "Stored messages", "state", messages)
    yield gauge("parked_chats", "Chats that refuse the bot", len(overview.parked))
    for name, what, label, lines in (
        ("waiting", "Conversations that wait for a turn", "lane", overview.waiting.items()),
        ("running", "Turns under way", "lane", overview.running.items()),
        ("sending", "Chats with a send to make", "channel", overview.sending.items()),
    ):
        yield gauges(name, what, label, {key: line.count for key, line in lines})
        longest = {key: line.longest_s for key, line in lines}
        yield gauges(f"{name}_longest_seconds", f"{what}: the longest wait", label, longest)


def of_meter(totals: Totals, budgets: Sequence[Standing]) -> Iterator[Metric]:
    for name, meaning, field in _OF_MODELS:
        family = CounterMetricFamily(
            f"midwatch_model_{name}", meaning, labels=["upstream", "model"]
        )
        for labels, tally in totals.by_model.items():
            if field != "nano":
                family.add_metric(labels, getattr(tally, field))
            elif tally.nano or not (tally.unknown_price or tally.unknown_usage):
                family.add_metric(labels, tally.nano / NANO)
        yield family
    yield _counts("cache_misses", "Calls that missed the cache", "cause", totals.misses)
    yield _counts("cache_missed_tokens", "Tokens that they paid for", "cause", totals.missed_tokens)
    used: dict[str, float] = {}
    for budget in budgets:
        share = budget.spent / budget.limit if budget.limit else 1
        used[budget.key] = max(share, used.get(budget.key, 0))
    yield gauges("budget_used_ratio", "How much of a budget is spent", "budget", used)


def _counts(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"midwatch_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
