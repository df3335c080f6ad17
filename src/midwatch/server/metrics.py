"""The gateway's metrics. What cannot be read is absent, and never zero."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, Metric

from midwatch.gateway.health import Status
from midwatch.server.exposition import gauge, gauges, render
from midwatch.store.database import Condition
from midwatch.store.views import Overview


def exposition(status: Status, condition: Condition, events: Mapping[str, int]) -> bytes:
    counts = CounterMetricFamily("midwatch_events", "Journal entries since start", labels=["event"])
    for event, count in events.items():
        counts.add_metric([event], count)
    codes = {problem.code: 1 for problem in status.problems + status.attention}
    families = [
        counts,
        gauge("ready", "1 while work really moves", status.ready),
        gauges("problem", "1 for each problem that there is now", "code", codes),
        gauge("loop_lag_seconds", "The event loop's longest recent delay", status.loop_lag_s),
        gauge("wal_bytes", "The size of SQLite's WAL", condition.wal_bytes),
        gauge("disk_free_bytes", "Free space beside the SQLite store", condition.free_bytes),
        *(_of_store(status.overview) if status.overview else ()),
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
