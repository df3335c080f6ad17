"""Midwatch: nothing an always-on AI agent does fails silently.

The names in `__all__` are the whole public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from midwatch.core.errors import (
    AgentDown,
    ConfigError,
    Conflict,
    Denied,
    InvalidInput,
    MidwatchError,
    NotFound,
    ToolError,
    Unavailable,
)
from midwatch.core.types import Attachment, Exchange, Message, Reply, Result, Silence, Turn

if TYPE_CHECKING:
    from midwatch.agents.errands import delegate, follow_up, read_result, schedule, unschedule
    from midwatch.gate.decorator import gated
    from midwatch.server.embed import Gateway

__all__ = [
    "AgentDown",
    "Attachment",
    "ConfigError",
    "Conflict",
    "Denied",
    "Exchange",
    "Gateway",
    "InvalidInput",
    "Message",
    "MidwatchError",
    "NotFound",
    "Reply",
    "Result",
    "Silence",
    "ToolError",
    "Turn",
    "Unavailable",
    "delegate",
    "follow_up",
    "gated",
    "read_result",
    "schedule",
    "unschedule",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Every worker process imports this package, and none of them needs a server.
        if name not in __all__:
            raise AttributeError(f"module 'midwatch' has no attribute {name!r}")
        homes = {"Gateway": "server.embed", "gated": "gate.decorator"}
        return getattr(import_module(f"midwatch.{homes.get(name, 'agents.errands')}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
