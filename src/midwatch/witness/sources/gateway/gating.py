"""What a gateway's gate has left for a person, and has told nobody of."""

from collections.abc import Iterator

from midwatch.core.secrets import excerpt
from midwatch.store.gate.views import Oversight
from midwatch.witness.results import Finding

CODES = ("effect-unknown", "approval-waiting")


def findings(oversight: Oversight, skew_ms: int) -> Iterator[Finding]:
    for call in oversight.unknown:
        yield Finding(
            code="effect-unknown",
            subject=f"{excerpt(call.tool)} in {call.conversation}, call {call.id}",
            detail="a tool may or may not have taken effect, and is not run again meanwhile",
            evidence=call.detail,
            action=f"See `midwatch why {call.id}`, find out, and say so with `midwatch resolve`.",
            since_ms=call.since + skew_ms,
            confirm_s=30,  # its result may only be late
        )
    for approval in oversight.unasked:
        yield Finding(
            code="approval-waiting",
            subject=f"{excerpt(approval.tool)} in {approval.conversation}, call {approval.id}",
            detail="a call waits for an approval that cannot be given in a chat",
            action="An approver must see `midwatch approvals list`, and answer.",
            since_ms=approval.since + skew_ms,
            confirm_s=0,
        )
