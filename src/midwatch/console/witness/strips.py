"""A check's history, as the pieces of a strip."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from midwatch.core.clock import spoken
from midwatch.witness.board import Span

_LEAST_SHARE = 0.006  # a failure or a gap is never too short to be seen
_DRAWN_LAST = ("ok", "gap", "unknown", "failing")


class Piece(NamedTuple):
    kind: str  # a verdict, or "gap"
    left: float  # as shares of the strip
    width: float
    words: str


class Strip(NamedTuple):
    pieces: list[Piece]
    words: str


def strip(spans: Sequence[Span], now_ms: int, length_ms: int, *, is_current: bool) -> Strip:
    """With `is_current` the last result still stands, though the next run may be under way."""
    start, totals, pieces = now_ms - length_ms, Counter[str](), []
    for kind, since, until in _with_gaps(spans, start, now_ms, is_current):
        totals[kind] += until - since
        width = max((until - since) / length_ms, _LEAST_SHARE)
        words = f"{_words(kind, until - since)}, from {spoken((now_ms - since) / 1000)} ago"
        pieces.append(Piece(kind, min((since - start) / length_ms, 1 - width), width, words))
    pieces.sort(key=lambda piece: _DRAWN_LAST.index(piece.kind))
    return Strip(pieces, ", ".join(_words(k, totals[k]) for k in _DRAWN_LAST[::-1] if k in totals))


def _words(kind: str, ms: int) -> str:
    return f"{'no record' if kind == 'gap' else kind} for {spoken(ms / 1000)}"


def _with_gaps(
    spans: Sequence[Span], start: int, end: int, is_current: bool
) -> Iterator[tuple[str, int, int]]:
    at = start
    for span in spans:
        until = end if is_current and span is spans[-1] else min(span.until, end)
        if until >= at and span.since <= end:
            if span.since > at:
                yield "gap", at, span.since
            yield span.verdict, max(span.since, at), until
            at = until
    if at < end:
        yield "gap", at, end
