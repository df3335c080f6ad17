"""Prometheus metrics, worked out at each scrape. What cannot be read is absent, and never zero."""

from collections.abc import Iterator, Mapping

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from midwatch.gateway.health import Status
from midwatch.store.database import Condition
from midwatch.store.views import Overview

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4


class _Scrape:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def exposition(status: Status, condition: Condition, events: Mapping[str, int]) -> bytes:
    counts = CounterMetricFamily("midwatch_events", "Journal entries since start", labels=["event"])
    for event, count in events.items():
        counts.add_metric([event], count)
    codes = {problem.code: 1 for problem in status.problems + status.attention}
    families = [
        counts,
        _gauge("ready", "1 while work really moves", status.ready),
        _gauges("problem", "1 for each problem that there is now", "code", codes),
        _gauge("loop_lag_seconds", "The event loop's longest recent delay", status.loop_lag_s),
        _gauge("wal_bytes", "The size of SQLite's WAL", condition.wal_bytes),
        _gauge("disk_free_bytes", "Free space beside the SQLite store", condition.free_bytes),
        *(_of_store(status.overview) if status.overview else ()),
        *PROCESS_COLLECTOR.collect(),
    ]
    return generate_latest(_Scrape(families))


def _of_store(overview: Overview) -> Iterator[Metric]:
    messages = {str(state): count for state, count in overview.messages.items()}
    yield _gauges("messages", "Stored messages", "state", messages)
    yield _gauge("parked_chats", "Chats that refuse the bot", len(overview.parked))
    for name, what, label, lines in (
        ("waiting", "Conversations that wait for a turn", "lane", overview.waiting.items()),
        ("running", "Turns under way", "lane", overview.running.items()),
        ("sending", "Chats with a send to make", "channel", overview.sending.items()),
    ):
        yield _gauges(name, what, label, {key: line.count for key, line in lines})
        longest = {key: line.longest_s for key, line in lines}
        yield _gauges(f"{name}_longest_seconds", f"{what}: the longest wait", label, longest)


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"midwatch_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"midwatch_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
