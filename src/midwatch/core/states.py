"""Every legal move of a message and of a send. The store makes no other."""

from collections.abc import Iterable, Mapping
from typing import Literal, get_args

from midwatch.core.errors import InvalidInput

MessageState = Literal[
    "queued",
    "running",
    "delivering",
    "held",
    "answered",
    "silent",
    "merged",
    "rejected",
    "cancelled",
    "failed",
]
SendState = Literal["pending", "sending", "delivered", "unknown", "dead"]
Lane = Literal["chat", "follow-up", "scheduled", "maintenance", "relay"]

MESSAGE_STATES: tuple[MessageState, ...] = get_args(MessageState)
# Those in which we run turns. An agent behind the relay fetches its messages, and runs its own.
LANES: tuple[Lane, ...] = tuple(lane for lane in get_args(Lane) if lane != "relay")
MOVING: frozenset[MessageState] = frozenset({"queued", "running", "delivering"})
OPEN: frozenset[MessageState] = MOVING | {"held"}

# None is "not stored yet". A post, and /stop, need no turn and so start further along.
# Only behind the relay is a post rejected, or a held message answered late.
MESSAGE_MOVES: Mapping[MessageState | None, set[MessageState]] = {
    None: {"queued", "rejected", "silent", "merged", "delivering", "answered"},
    "queued": {"running", "held", "cancelled"},
    "running": {"queued", "delivering", "answered", "silent", "held", "failed", "cancelled"},
    "delivering": {"answered", "held", "failed", "cancelled", "rejected"},
    "held": {"queued", "delivering", "answered", "failed", "cancelled"},
    "failed": {"queued", "delivering", "cancelled"},
    "answered": set(),
    "silent": set(),
    "merged": set(),
    "rejected": set(),
    "cancelled": set(),
}

# A send that may have arrived goes back to unknown, and not to dead, when it is given up.
SEND_MOVES: Mapping[SendState | None, set[SendState]] = {
    None: {"pending", "delivered"},
    "pending": {"sending", "unknown", "dead"},
    "sending": {"delivered", "pending", "unknown", "dead"},
    "unknown": {"sending", "pending", "unknown"},
    "dead": {"pending"},
    "delivered": set(),
}


def named_states(names: Iterable[str]) -> tuple[MessageState, ...]:
    """The states that a filter stands for. `open` is all the open ones, and nothing is all."""
    wanted = {name.strip().lower() for listed in names for name in listed.split(",")}
    if unknown := wanted - {"open", *MESSAGE_STATES}:
        choices = ", ".join(("open", *MESSAGE_STATES))
        raise InvalidInput(f"unknown state {min(unknown)!r}. Choose from: {choices}")
    return tuple(
        state
        for state in MESSAGE_STATES
        if not wanted or state in wanted or ("open" in wanted and state in OPEN)
    )


class IllegalMove(AssertionError):
    """A bug of ours. The transaction that tried it is rolled back."""
