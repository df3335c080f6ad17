"""What a user's function may return."""

from collections.abc import Awaitable, Callable

from midwatch.core.errors import TurnFailed
from midwatch.core.types import Reply, Silence, Turn

Returned = str | Reply | Silence
AgentFunction = Callable[[Turn], Returned | Awaitable[Returned]]


def as_reply(returned: object) -> Reply | Silence:
    match returned:
        case str():
            return Reply(returned)
        case Reply(text=str()) | Silence(reason=str()):
            return returned
        case None:
            raise TurnFailed(
                "the agent returned None. Return text, or midwatch.Silence(reason) to say nothing."
            )
    raise TurnFailed(
        f"the agent returned {type(returned).__name__}; "
        "it must return text, or a midwatch.Reply or midwatch.Silence that holds text"
    )
