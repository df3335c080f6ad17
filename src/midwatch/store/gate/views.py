"""What in the gate waits for a person."""

from msgspec import Struct

from midwatch.store.database import Connection
from midwatch.store.gate import approvals, effects

_MOST = 100


class Waiting(Struct, frozen=True):
    id: str
    tool: str
    conversation: str
    since: int
    detail: str = ""


class Oversight(Struct, frozen=True):
    unknown: list[Waiting]  # calls, the oldest first
    unasked: list[Waiting]  # approvals that no approver was sent


def oversight(db: Connection) -> Oversight:
    unknown = effects.find(db, "effects_unknown", limit=_MOST)
    unasked = [each for each in approvals.find(db, "approvals_pending") if not each.by_chat][:_MOST]
    return Oversight(
        [Waiting(e.id, e.tool, e.conversation, e.at, e.error or "") for e in unknown],
        [Waiting(a.id, a.tool, a.conversation, a.expires_at - a.lasts_ms) for a in unasked],
    )
