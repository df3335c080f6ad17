"""Medians, targets and Markdown tables."""

import math
import os
import platform
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

Figures = dict[str, float]
NOT_MEASURED = math.nan  # so that whatever is worked out from it is not measured either


class Target(NamedTuple):
    measure: str
    figure: float
    side: Literal["at least", "at most", "under"]
    bound: float
    unit: str

    @property
    def verdict(self) -> str:
        if math.isnan(self.figure):
            return "not measured"
        met = {
            "at least": self.figure >= self.bound,
            "at most": self.figure <= self.bound,
            "under": self.figure < self.bound,
        }
        return "met" if met[self.side] else "missed"

    def row(self) -> dict[str, str]:
        return {
            "Measure": self.measure,
            "Target": f"{self.side} {self.bound:,g} {self.unit}",
            "Figure": "" if math.isnan(self.figure) else f"{shown(self.figure)} {self.unit}",
            "Verdict": self.verdict,
        }


def medians(runs: Sequence[Figures]) -> Figures:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def speed_ratio(runs: Sequence[Figures], others: Sequence[Figures]) -> float:
    """Run by run, since neighbours in time share the machine's moods."""
    if not (runs and others):
        return NOT_MEASURED
    return statistics.median(a["rate"] / b["rate"] for a, b in zip(runs, others, strict=True))


def rates(runs: Sequence[Figures]) -> dict[str, str]:
    each = sorted(run["rate"] for run in runs)
    spread = f"{shown(statistics.median(each))} ({shown(each[0])} to {shown(each[-1])})"
    return {"Messages": f"{runs[0]['messages']:,}", "msg/s (lowest to highest)": spread}


def percentiles(seconds: Sequence[float]) -> Figures:
    """By nearest rank: of fewer than 100 samples, p99 is the longest."""
    ranked = sorted(seconds)
    return {f"p{p}_ms": 1000 * ranked[math.ceil(len(ranked) * p / 100) - 1] for p in (50, 99)}


def shown(value: float | str) -> str:
    if isinstance(value, str):
        return value
    if math.isnan(value):
        return "not measured"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows: Sequence[dict[str, float | str]]) -> None:
    if rows:
        print(f"\n| {' | '.join(rows[0])} |\n{'|---' * len(rows[0])}|")
    for row in rows:
        print(f"| {' | '.join(map(shown, row.values()))} |")


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, Linux {platform.release()}, "
        f"Python {platform.python_version()}; load average {os.getloadavg()[0]:.1f} at the start."
    )
