"""The parts of a report for people, which each format writes in its own way."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from midwatch.core.logs import harmless
from midwatch.radar.report import Flow

# These would turn round the rest of the line.
_DIRECTIONS = re.compile("[\u202a-\u202e\u2066-\u2069]")


class Quoted(NamedTuple):
    """Text that a stranger wrote."""

    text: str


class Link(NamedTuple):
    text: str
    url: str | None  # `rows` lets through only plain http(s) addresses


Cell = str | Quoted | Link


class Heading(NamedTuple):
    text: str
    level: int


class Text(NamedTuple):
    text: str
    is_warning: bool = False


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]


class Chart(NamedTuple):
    """Only HTML draws it. The table that follows has the same figures."""

    periods: Sequence[Flow]
    labels: Sequence[str]


Block = Heading | Text | Table | Chart


def plain(cell: Cell) -> str:
    text = cell if isinstance(cell, str) else cell.text
    return harmless(" ".join(_DIRECTIONS.sub("", text).split()))
