"""The turn that is under way, for a tool that must say on whose behalf it is called."""

from contextvars import ContextVar
from typing import NamedTuple


class Current(NamedTuple):
    message: str
    url: str
    token: str


# Only where the agent runs inside the gateway's process. A worker has it in its environment.
turn: ContextVar[Current | None] = ContextVar("midwatch_turn", default=None)
