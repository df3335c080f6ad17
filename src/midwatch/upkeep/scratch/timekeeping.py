"""Time that has certainly passed, carried from one command to the next and across reboots.

The wall clock can be wrong by years. The time since boot cannot, so a quarantine keeps a running
total of it, `steady_s`. Whatever more the wall clock claims is a gap: a jump, or time switched off.
"""

import time
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

_LEAST_GAP_S = 60
_MOST_GAPS = 100


class Reading(NamedTuple):
    boot: str
    uptime_s: float
    wall_s: float


def read_clocks() -> Reading:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return Reading(boot, float(Path("/proc/uptime").read_text().split()[0]), time.time())
    except (FileNotFoundError, PermissionError):
        # A reboot that this misses only makes less time seem to have passed.
        return Reading("", time.clock_gettime(time.CLOCK_MONOTONIC), time.time())


class Timeline(Struct, frozen=True):
    last: Reading
    steady_s: float = 0
    gaps: tuple[tuple[float, float], ...] = ()  # when each was noticed, in steady time; its length

    def now(self) -> "Timeline":
        reading, gaps = read_clocks(), self.gaps
        claimed_s = reading.wall_s - self.last.wall_s
        passed_s = reading.uptime_s - self.last.uptime_s
        if reading.boot != self.last.boot or passed_s < 0:
            # Two machines that share a folder must not each add their whole uptime every time.
            passed_s = max(min(reading.uptime_s, claimed_s), 0)
            gaps = ()  # or on a machine that is seldom on, they would pile up for ever
        steady_s = self.steady_s + passed_s
        if claimed_s - passed_s >= _LEAST_GAP_S:
            gaps = (*gaps, (steady_s, claimed_s - passed_s))[-_MOST_GAPS:]
        elif gaps and (back_s := passed_s - claimed_s) >= _LEAST_GAP_S:  # the jump was put right
            at_s, length_s = gaps[-1]
            gaps = gaps[:-1] + ((at_s, length_s - back_s),) * (length_s - back_s >= _LEAST_GAP_S)
        return Timeline(reading, steady_s, gaps)

    def doubted_s(self, span_s: float) -> float:
        """How much of the last `span_s` by the wall clock may not have happened."""
        return sum(length_s for at_s, length_s in self.gaps if self.steady_s - at_s < span_s)
