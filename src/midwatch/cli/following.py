"""What reaches a conversation unasked, while `chat` waits for a line."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from midwatch.cli.output import tell
from midwatch.core import limits
from midwatch.core.errors import MidwatchError
from midwatch.core.states import MOVING
from midwatch.core.types import Message, SentPart
from midwatch.server.place import Place

Show = Callable[[str, SentPart], None]

_EVERY_S = 1


@contextmanager
def following(place: Place, conversation: str, show: Show) -> Iterator[None]:
    """`show` is called on another thread, once for each part, with the origin of its message."""
    after, ending = 0, threading.Event()
    seen: set[tuple[str, int]] = set()

    async def changed() -> AsyncIterator[Message]:
        nonlocal after
        async with place.read() as reader:
            while page := await reader.changed(conversation, after, limits.PAGE_ROWS):
                after = page[-1].revision
                for message in page:
                    yield message

    async def look(then: Show) -> None:
        async for message in changed():
            if message.origin == "person" or message.state in MOVING:
                continue
            for number, part in enumerate((*message.notices, *message.replies)):
                if (key := (message.id, hash((number, part.text)))) not in seen:
                    seen.add(key)  # a retry or a dismissal brings the message here again
                    then(message.origin, part)

    def follow() -> None:
        is_last, trouble = False, ""
        while not is_last:
            is_last = ending.wait(_EVERY_S)
            try:
                asyncio.run(look(show))
                trouble = ""
            except (MidwatchError, OSError) as error:
                if trouble != (trouble := str(error)):
                    tell(f"(results of schedules cannot be shown for now: {error})")

    asyncio.run(look(lambda *_: None))  # those from before
    with ThreadPoolExecutor(1) as thread:
        followed = thread.submit(follow)
        try:
            yield
        finally:
            ending.set()
    followed.result()
