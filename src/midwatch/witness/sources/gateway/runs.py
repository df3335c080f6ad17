"""What to call background work that went wrong. Its conversation says what it is."""

from msgspec.structs import replace

from midwatch.core.work import BACKUPS, CHILDREN, JOBS, MEMORIES
from midwatch.witness.results import Finding

CODES = ("job-failed", "job-undelivered", "job-stuck", "memory-parked", "task-failed")
BACKUP_CONFIRM_S = 600
BACKUP_FAILS = "it fails, so newer work has no copy"
BACKUP_ACTION = "The gateway tries again each hour. Run it by hand to see more."
_KINDS = {
    JOBS: ("job-failed", "", "a run"),
    MEMORIES: ("memory-parked", "memory of ", "a chunk of its consolidation"),
    CHILDREN: ("task-failed", "task ", "a delegated task"),
}
_DETAILS = {
    "queued": "has waited too long to begin",
    "running": "has gone on past its time limit",
    "delivering": "has a result, but the platform has given no receipt for it",
    "held": "is held, and waits for a person",
    "awaiting": "still waits for an approval that has expired",
    "failed": "has failed, and is a dead letter",
    "answered": "is recorded as delivered, but its result has no receipt",
    "gone": "has left the store, or was closed there, with no outcome in the journal",
}


def _prefix(conversation: str) -> str | None:
    return next((prefix for prefix in _KINDS if conversation.startswith(prefix)), None)


def code(conversation: str, state: str, *, sent: bool) -> str | None:
    """None for a chat."""
    if (prefix := _prefix(conversation)) is None:
        return None
    if sent:
        return "job-undelivered"
    if state in ("queued", "running", "awaiting"):
        return "job-stuck"
    is_backup = conversation.startswith(BACKUPS) and state == "failed"
    return "backup-failing" if is_backup else _KINDS[prefix][0]


def reworded(found: Finding, conversation: str, state: str) -> Finding:
    """`found` speaks of a chat's message, and stays as it is for one."""
    if (prefix := _prefix(conversation)) is None:
        return found
    _, label, what = _KINDS[prefix]
    detail = f"{what} {_DETAILS.get(state, 'has no outcome')}"
    found = replace(found, subject=label + conversation.removeprefix(prefix), detail=detail)
    if found.code == "backup-failing":  # its failing again an hour later is no news
        return replace(
            found,
            detail=BACKUP_FAILS,
            action=BACKUP_ACTION,
            confirm_s=BACKUP_CONFIRM_S,
            occurrence="",
        )
    if found.code == "memory-parked" and not found.event:
        return replace(
            found,
            detail=f"{detail}; its notes learn nothing meanwhile",
            action="Retry that message, or pass over its chunk with `midwatch memory skip`.",
        )
    return found
