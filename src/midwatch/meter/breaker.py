"""Stops a caller that is in a loop: the same request again and again, or failure upon failure."""

from collections import OrderedDict, deque
from dataclasses import dataclass

from midwatch.core.clock import Clock, spoken
from midwatch.store.meter.budgets import Refusal
from midwatch.store.meter.calls import Outcome

_WINDOW_S = 300
_TRIAL_EVERY_S = 10
_MOST_REMEMBERED = 10_000


@dataclass
class _Streak:
    failures: int = 0
    tried_at: float = 0


class Breaker:
    """Calls count as they end, so any number may be made at once, as in sampling."""

    def __init__(self, limit: int, clock: Clock) -> None:
        self._limit = limit
        self._clock = clock
        self._repeats: OrderedDict[bytes, deque[float]] = OrderedDict()
        self._streaks: OrderedDict[str, _Streak] = OrderedDict()

    def refusal(self, target: str, request: bytes) -> Refusal | None:
        if not self._limit:
            return None
        now, made = self._clock.monotonic(), self._repeats.get(request, deque())
        if len(made) == self._limit and (wait_s := made[0] + _WINDOW_S - now) > 0:
            said = f"the same request was made {self._limit} times within {spoken(_WINDOW_S)}"
            return _refusal(target, said, wait_s)
        streak = self._streaks.get(target)
        if streak and streak.failures >= self._limit:
            if (wait_s := streak.tried_at + _TRIAL_EVERY_S - now) > 0:
                return _refusal(target, f"{streak.failures:,} calls in a row have failed", wait_s)
            streak.tried_at = now
        return None

    def note(self, target: str, request: bytes, outcome: Outcome, *, billed: bool) -> None:
        """Sending again what the provider refused is a retry, and is no repeat."""
        now = self._clock.monotonic()
        if billed:
            self._repeats.setdefault(request, deque(maxlen=self._limit)).append(now)
            self._repeats.move_to_end(request)
        if outcome == "ok":
            self._streaks.pop(target, None)
        elif outcome == "failed":
            streak = self._streaks.pop(target, _Streak())
            self._streaks[target] = _Streak(streak.failures + 1, now)
        for remembered in (self._repeats, self._streaks):
            if len(remembered) > _MOST_REMEMBERED:
                remembered.popitem(last=False)


def _refusal(target: str, what: str, wait_s: float) -> Refusal:
    detail = f"the breaker is open for {target}: {what}. Its key is meter.breaker"
    return Refusal("loop", target, detail, wait_s)
