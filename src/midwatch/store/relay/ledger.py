"""The relay's whole operations, on the store's one writer."""

from collections.abc import Callable, Collection

from midwatch.core.errors import Unavailable
from midwatch.core.work import Send, SendResult
from midwatch.store.batcher import Batcher
from midwatch.store.relay import calls, deadlines, updates
from midwatch.store.tx import Tx


class RelayLedger:
    def __init__(self, writer: Batcher[Tx], need_room: Callable[[], None]) -> None:
        self._writer = writer
        self._need_room = need_room

    async def serve(self, poll: updates.Poll) -> list[str]:
        return await self._writer.call(updates.serve, poll)

    async def note_activity(self, chat: str) -> None:
        await self._writer.call(updates.note_activity, chat)

    async def tend(self, watch: deadlines.Watch) -> deadlines.Outlook:
        return await self._writer.call(deadlines.tend, watch)

    async def record(self, post: calls.Post, attended: Collection[str] | None) -> calls.Stored:
        self._need_room()
        stored = await self._writer.call(calls.record, post, attended)
        if isinstance(stored, Unavailable):
            raise stored
        return stored

    async def take_over(self, message: str, count: int) -> list[int]:
        return await self._writer.call(calls.take_over, message, count)

    async def settle(self, send: Send, result: SendResult, replied: bool) -> None:
        await self._writer.call(calls.settle, send, result, replied)
