"""What turns have come to lately. A turn that was only put off is no progress."""

from midwatch.core.clock import Clock, spoken
from midwatch.core.states import LANES, Lane
from midwatch.core.work import BACKGROUND, Finished, Job, TurnResult, Unfinished

_TIMEOUT_MATTERS_S = 600
_PASSED_OVER_TIMES = 20
_PASSED_OVER_S = 600
_MOST_REMEMBERED = 1_000


class Progress:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ended_at = dict.fromkeys(LANES, clock.monotonic())
        self._timed_out_at: float | None = None
        self._finished = 0
        # By message: since when it is put off, how often, and `_finished` at the last time.
        self._put_off: dict[str, tuple[float, int, int]] = {}

    def quiet_s(self, lane: Lane) -> float:
        return self._clock.monotonic() - self._ended_at[lane]

    @property
    def timed_out(self) -> bool:
        at = self._timed_out_at
        return at is not None and self._clock.monotonic() - at < _TIMEOUT_MATTERS_S

    def note(self, job: Job, result: TurnResult) -> TurnResult:
        """Gives the result to record, which differs only for a message that will never run."""
        now = self._clock.monotonic()
        if isinstance(result, Finished):
            if job.origin not in BACKGROUND:
                self._finished += 1
                self._timed_out_at = None
        elif job.origin in BACKGROUND:  # which has time limits of its own, and holds up no chat
            if result.kind == "deferred":
                return result
        elif result.kind == "deferred":
            return self._judge_put_off(job, result, now)
        elif result.kind == "timeout":
            self._timed_out_at = now
        self._ended_at[job.lane] = now
        self._put_off.pop(job.id, None)
        return result

    def _judge_put_off(self, job: Job, result: Unfinished, now: float) -> Unfinished:
        """Only refusals with someone else's answer in between count: an outage is not its fault."""
        since, times, finished = self._put_off.pop(job.id, (now, 0, self._finished))
        since = since if times else now
        times += finished != self._finished
        if times >= _PASSED_OVER_TIMES and now - since > _PASSED_OVER_S:
            reason = f"put off for {spoken(now - since)} while others were answered: {result.error}"
            return Unfinished("hopeless", reason)
        self._put_off[job.id] = (since, times, self._finished)
        if len(self._put_off) > _MOST_REMEMBERED:
            del self._put_off[next(iter(self._put_off))]
        return result
