"""The gateways of a shared store that the others took for dead."""

from collections.abc import Sequence

from midwatch.core.clock import spoken
from midwatch.witness.results import Finding
from midwatch.witness.sources.gateway.accounts import Loss
from midwatch.witness.sources.gateway.chats import Told

CODE = "node-lost"
_NEWS_MS = 600_000  # for a first look, which must not page for all of the past


def lost(losses: Sequence[Loss], told: Told, now_ms: int, skew_ms: int) -> list[Finding]:
    """Each is an event: one that starts again has a new name, so nothing shows that it is back."""
    if told.nodes is None:
        told.nodes = [each for each in losses if now_ms - each.at > _NEWS_MS]
    new = [each for each in losses if each not in told.nodes]
    told.nodes = list(losses)
    return [
        Finding(
            code=CODE,
            subject=each.node,
            detail="this gateway died, froze or was cut off, and the others took over its work",
            evidence=f"it had not been stopped, and was silent for {spoken(each.silent_ms / 1000)}",
            action="Read the end of its log, and start it. `midwatch status` lists those that run.",
            since_ms=each.at + skew_ms,
            event=True,
        )
        for each in new
    ]
