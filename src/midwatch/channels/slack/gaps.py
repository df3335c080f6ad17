"""The faults that a working connection hides: events that never come, and unreadable chats."""

from collections.abc import Mapping

from midwatch.core.clock import Clock, spoken
from midwatch.core.errors import describe
from midwatch.core.secrets import recordable
from midwatch.core.work import Inbound, Problem

_LATE_S = 90  # Slack's second retry has come by then
_MATTERS_S = 3_600
_STUCK_S = 60
_SKEW_MS = 10_000  # what was said just before we listened may seem to be from just after


class Gaps:
    def __init__(self, channel: str, clock: Clock) -> None:
        self._channel = channel
        self._clock = clock
        self._listening_ms = 0
        self._newest_event_ms: dict[str, int] = {}
        self._missed: dict[str, tuple[float, float]] = {}  # by chat: first and last noticed
        self._stuck: dict[str, tuple[float, Exception]] = {}

    def listening(self) -> None:
        self._listening_ms = self._clock.now_ms() + _SKEW_MS

    def event_came(self, chat: str, sent_at_ms: int) -> None:
        self._newest_event_ms[chat] = max(sent_at_ms, self._newest_event_ms.get(chat, 0))
        self._missed.pop(chat, None)

    def found(self, chat: str, new: list[Inbound]) -> None:
        """These were in history, and not in the store."""
        due_ms, now = self._newest_event_ms.get(chat, 0), self._clock.monotonic()
        if any((each.sent_at_ms or 0) > max(due_ms, self._listening_ms) for each in new):
            self._missed[chat] = (self._missed.get(chat, (now, now))[0], now)

    def round_ended(self, failures: Mapping[str, Exception]) -> None:
        now = self._clock.monotonic()
        self._stuck = {
            chat: (self._stuck.get(chat, (now, error))[0], error)
            for chat, error in failures.items()
        }

    def problems(self) -> list[Problem]:
        now = self._clock.monotonic()
        details = [
            f"{chat} could not be caught up with for {spoken(now - since)}: {describe(error)}"
            for chat, (since, error) in self._stuck.items()
            if now - since > _STUCK_S
        ] or [
            f"Slack sent no event for messages in {chat}, so they were taken late, from history. "
            "Check the app's Event Subscriptions, and that no other program uses the app"
            for chat, (first, last) in self._missed.items()
            if now - first > _LATE_S and now - last < _MATTERS_S
        ]
        return [
            Problem("channel-down", recordable(f"{self._channel}: {each}")) for each in details[:1]
        ]
