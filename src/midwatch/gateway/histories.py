"""Saves reading a conversation's whole history for each of its turns."""

from midwatch.core import history
from midwatch.core.types import Exchange
from midwatch.core.work import JOBS, Job
from midwatch.store.reader import Reader

_MOST_CONVERSATIONS = 256


class Histories:
    """An entry is used only if it ends where the lease says that the stored history ends."""

    def __init__(self, reader: Reader, limit_chars: int) -> None:
        self._reader = reader
        self._limit = limit_chars
        self._cached: dict[str, tuple[int, tuple[Exchange, ...]]] = {}

    async def before(self, job: Job) -> tuple[Exchange, ...]:
        conversation = job.address.conversation
        end, exchanges = self._cached.pop(conversation, (0, ()))
        if end != job.history_end:
            exchanges = await self._reader.history(conversation, job.history_end, self._limit)
            if any(exchange.attachments for exchange in exchanges):
                return exchanges  # too large to keep in memory
        if conversation.startswith(JOBS):  # each run, on any node, begins it anew
            return exchanges
        self._cached[conversation] = (job.history_end, exchanges)
        if len(self._cached) > _MOST_CONVERSATIONS:
            del self._cached[next(iter(self._cached))]
        return exchanges

    def append(self, job: Job, exchange: Exchange) -> None:
        """Call once the store has appended the same."""
        conversation = job.address.conversation
        end, exchanges = self._cached.get(conversation, (None, ()))
        if end != job.history_end or exchange.attachments:
            return
        new_end = job.history_end + history.weight(exchange)
        cut = history.window_start(job.history_end, self._limit)
        if cut == history.window_start(new_end, self._limit):
            self._cached[conversation] = (new_end, (*exchanges, exchange))
