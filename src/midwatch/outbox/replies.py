"""The gateway's store, as a ledger for the outbox."""

from collections.abc import Callable, Mapping, Sequence

from midwatch.core.work import Send, SendResult
from midwatch.store.journal import Entry
from midwatch.store.sends import SendLease
from midwatch.store.store import Store

_WAKING = frozenset({"send.pending", "send.unknown", "send.dead"})


class Replies:
    def __init__(self, store: Store) -> None:
        self._store = store

    def on_work(self, wake: Callable[[], None]) -> None:
        def notice(entries: Sequence[Entry]) -> None:
            if any(entry.event in _WAKING for entry in entries):
                wake()

        self._store.feed.listen(notice)

    async def lease(self, free: Mapping[str, int]) -> SendLease:
        return await self._store.persist(self._store.lease_sends, free)

    def holds(self, send: Send) -> bool:
        return self._store.holds(send.fence)

    async def settle(self, send: Send, result: SendResult) -> None:
        await self._store.persist(self._store.settle_sends, [(send, result)])
