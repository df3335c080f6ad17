"""Midwatch: nothing an always-on AI agent does fails silently.

The names in `__all__` are the whole public API.
"""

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
from midwatch.core.types import Attachment, Exchange, Message, Reply, Silence, Turn

if TYPE_CHECKING:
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
    "Silence",
    "ToolError",
    "Turn",
    "Unavailable",
    "gated",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Every worker process imports this package, and none of them needs a server.
        if name == "Gateway":
            from midwatch.server.embed import Gateway

            return Gateway
        if name == "gated":
            from midwatch.gate.decorator import gated

            return gated
        raise AttributeError(f"module 'midwatch' has no attribute {name!r}")
