"""What the store does when the wall clock and the monotonic clock part company."""

from midwatch.core.clock import Clock
from midwatch.store.background import schedules
from midwatch.store.tx import Tx

_SMALLEST_GAP_MS = 5_000
_WAITS = (
    "messages",
    "followers",
    "sends",
    "pauses",
    "updates",
    "effects",
    "delegations",
    "memories",
)


class GapWatch:
    """Looks for a gap at the start of every transaction, so nothing can act on a stepped clock.

    A sleep and a step cannot be told apart, so both get the same care: every wait and deadline in
    the store moves with the clock, and so lasts as long as it was meant to.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._offset_ms: int | None = None
        self._seen_ms = 0
        self._last_try: tuple[int, int] | None = None  # the journal's head before it; its offset

    def read_clock(self, server_ms: int | None) -> int:
        now = self._clock.now_ms() if server_ms is None else self._clock.agreed_ms(server_ms)
        self._seen_ms = now - round(self._clock.monotonic() * 1000)
        return now

    def apply(self, tx: Tx) -> None:
        # A commit that was reported as failed may have moved the waits, and twice is too far.
        if self._last_try and tx.chain.head_seq > self._last_try[0]:
            self._offset_ms = self._last_try[1]
        self._last_try = tx.chain.head_seq, self._seen_ms
        if self._offset_ms is None:  # across a restart only a step backwards can be seen
            length_ms = min(tx.now - tx.chain.head_at, 0)
        else:
            length_ms = self._seen_ms - self._offset_ms
        if abs(length_ms) < _SMALLEST_GAP_MS or _is_ours_alone(tx, length_ms):
            return
        tx.record("clock.gap", length_ms=length_ms)
        tx.run("record_gap", now=tx.now, length_ms=length_ms)
        for waits in _WAITS:
            tx.run(f"shift_{waits}", length_ms=length_ms)
        if length_ms < 0:
            schedules.set_back(tx, length_ms)

    def committed(self) -> None:
        self._offset_ms = self._seen_ms


def _is_ours_alone(tx: Tx, length_ms: int) -> bool:
    """Another node lived through that time, or has seen the same step and moved the waits."""
    beats = [beat_at for _, beat_at, _ in tx.run("nodes")]
    return bool(beats) and (tx.now - max(beats)) / length_ms < 0.5
