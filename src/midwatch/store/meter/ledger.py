"""The meter's whole operations, on the store's one writer."""

from collections.abc import Callable, Sequence

from midwatch.store.batcher import Batcher
from midwatch.store.meter import budgets, calls
from midwatch.store.meter.budgets import Cap, Refusal
from midwatch.store.tx import Tx


class MeterLedger:
    def __init__(self, writer: Batcher[Tx], need_room: Callable[[], None]) -> None:
        self._writer = writer
        self._need_room = need_room

    async def declare(self, caps: Sequence[Cap]) -> None:
        await self._writer.call(budgets.declare, caps)

    async def begin(
        self,
        call: calls.Opening,
        caps: Sequence[Cap],
        keys: Sequence[int],
        link: Callable[[list[calls.Earlier]], str],
    ) -> Refusal | None:
        self._need_room()
        return await self._writer.call(calls.begin, call, caps, keys, link)

    async def end(self, call: calls.Opening, conversation: str, ending: calls.Ending) -> None:
        await self._writer.call(calls.end, call, conversation, ending)

    async def refuse(self, refusal: Refusal) -> None:
        await self._writer.call(budgets.refuse, refusal)
