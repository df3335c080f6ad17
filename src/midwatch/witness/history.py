"""What each check has said lately. Time in which it should have run, and did not, is left out."""

from midwatch.witness.board import Span, Track
from midwatch.witness.results import Verdict

KEPT_MS = 7 * 86_400_000
_MOST_SPANS = 200
_SLACK_MS = 2_000


def stands(track: Track) -> bool:
    """Not so after a restart, which sets a new time for a run that was missed."""
    return bool(track.spans) and track.due_ms <= track.spans[-1].until + _SLACK_MS


def note(track: Track, verdict: Verdict, began_ms: int, now_ms: int, every_s: float) -> None:
    """A result stands until the next run ends, if that run began on time."""
    spans = [span for span in track.spans if now_ms - KEPT_MS < span.until and span.since <= now_ms]
    last, until = spans[-1] if spans else None, now_ms + round(every_s * 1000)
    if last and began_ms <= last.until + _SLACK_MS:
        if last.verdict == verdict:
            last.until, track.spans = until, spans
            return
        last.until = now_ms
    track.spans = [*spans, Span(now_ms, until, verdict)][-_MOST_SPANS:]
