"""Where the chart's marks go: bars for opened and closed, and under them the ratio as a line."""

import math
from itertools import groupby
from typing import NamedTuple

from midwatch.radar.render.blocks import Chart

WIDTH, HEIGHT = 480, 290
LEFT, RIGHT = 48, 456
_BARS = (30, 160)  # top and bottom
_LINE = (200, 260)
_MOST_LABELS = 4


class Bar(NamedTuple):
    series: str
    x: float
    y: float
    width: float
    height: float
    title: str


class Mark(NamedTuple):
    x: float
    y: float
    text: str


class Drawing(NamedTuple):
    bars: list[Bar]
    dots: list[Mark]
    lines: list[list[Mark]]  # broken where a period has no ratio
    grid: list[Mark]
    even_y: float  # of a ratio of one
    labels: list[Mark]


def draw(chart: Chart) -> Drawing:
    periods = chart.periods
    slot = (RIGHT - LEFT) / len(periods)
    width = min(slot * 0.38, 36)
    most = _round_up(max(max(period.opened, period.closed or 0) for period in periods))
    steepest = _round_up(max(period.ratio or 0 for period in periods))
    bars, points, labels = [], list[Mark | None](), []
    for place, (period, label) in enumerate(zip(periods, chart.labels, strict=True)):
        x = round(LEFT + slot * (place + 0.5), 1)
        for series, n, left in (("opened", period.opened, x - width), ("closed", period.closed, x)):
            if n:
                y = _y(n, most, _BARS)
                bars.append(Bar(series, left, y, width, _BARS[1] - y, f"{label}: {n:,} {series}"))
        points.append(
            None
            if period.ratio is None
            else Mark(x, _y(period.ratio, steepest, _LINE), f"{label}: {period.ratio:.2f}")
        )
        if not place % math.ceil(len(periods) / _MOST_LABELS):
            labels.append(Mark(x, HEIGHT - 10, label))
    grid = [Mark(LEFT, _y(n, most, _BARS), f"{n:,}") for n in (0, most // 2, most)]
    grid += [Mark(LEFT, _y(n, steepest, _LINE), f"{n:,}") for n in (0, steepest)]
    lines = [list(filter(None, run)) for is_known, run in groupby(points, bool) if is_known]
    return Drawing(bars, list(filter(None, points)), lines, grid, _y(1, steepest, _LINE), labels)


def _y(value: float, most: float, panel: tuple[int, int]) -> float:
    return round(panel[1] - (panel[1] - panel[0]) * value / most, 1)


def _round_up(value: float) -> int:
    """To a round number, whose half is whole."""
    unit = 10 ** (len(str(int(value))) - 1)
    unit = 2 if unit == 1 else int(unit)
    return max(math.ceil(value / unit), 1) * unit
