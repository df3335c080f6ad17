"""The gateways of a shared store that the others took for dead."""

from collections.abc import Sequence

from midwatch.core.clock import spoken
from midwatch.witness.results import Finding
from midwatch.witness.sources.gateway.accounts import Loss, news
from midwatch.witness.sources.gateway.chats import Told

CODE = "node-lost"


def lost(losses: Sequence[Loss], told: Told, now_ms: int, skew_ms: int) -> list[Finding]:
    """Each is an event: one that starts again has a new name, so nothing shows that it is back."""
    new, told.nodes = news(losses, told.nodes, now_ms), list(losses)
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
