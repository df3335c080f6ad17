"""What a user's function may return."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from midwatch.core.errors import TurnFailed
from midwatch.core.types import Attachment, Reply, Silence, Turn

Returned = str | Reply | Silence
AgentFunction = Callable[[Turn], Returned | Awaitable[Returned]]


def as_reply(returned: object) -> Reply | Silence:
    match returned:
        case str():
            return Reply(returned)
        case Reply(attachments=Attachment()):
            raise TurnFailed("a Reply takes a list of attachments, as in Reply(text, [attachment])")
        case Reply(text=str()) | Silence(reason=str()):
            return returned
        case None:
            raise TurnFailed(
                "the agent returned None. Return text, or midwatch.Silence(reason) to say nothing."
            )
        case Iterator() | AsyncIterator():
            raise TurnFailed("the agent returned a stream. Join its pieces, and return the text.")
    what = (
        f"the class {returned.__name__}" if isinstance(returned, type) else type(returned).__name__
    )
    raise TurnFailed(
        f"the agent returned {what}; "
        "it must return text, or a midwatch.Reply or midwatch.Silence that holds text"
    )
