"""A report as GitHub's Markdown, which can be pasted into an issue without summoning anyone."""

import re
from collections.abc import Iterable

from midwatch.radar.render.blocks import Block, Cell, Heading, Link, Quoted, Table, Text, plain
from midwatch.radar.render.layout import layout
from midwatch.radar.report import Report

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$@#]|:(?=//)|(?<=www)\.")


def render(report: Report) -> str:
    return "\n\n".join(filter(None, map(_block, layout(report)))) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_cell(text)}"
        case Text(text, is_warning):
            return f"> **{_cell(text)}**" if is_warning else _cell(text)
        case Table(headings, rows):
            return "\n".join(map(_row, (headings, ["---"] * len(headings), *rows)))
    return ""


def _row(cells: Iterable[Cell]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def _cell(cell: Cell) -> str:
    if isinstance(cell, Quoted):
        return _code(plain(cell))
    text = _MARKUP.sub(r"\\\g<0>", plain(cell))
    if isinstance(cell, Link):  # a bare #12 would lead to wherever the report is pasted
        return f"[{text}]({cell.url})" if cell.url else _code(plain(cell))
    return text


def _code(text: str) -> str:
    """GitHub finds @names and links in escaped text too, but not in code."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    # Readers disagree on whether \\| ends a cell.
    text = text.replace("\\|", "\\ |").replace("|", "\\|")
    return f"{fence} {text} {fence}" if text else ""
