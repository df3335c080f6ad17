"""Sees each call's reservation and outcome into the store, in the order in which they came."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from functools import partial

from midwatch.core.errors import Unavailable, describe
from midwatch.core.logs import log
from midwatch.meter.call import Call
from midwatch.meter.headroom import Headroom
from midwatch.meter.slate import Slate
from midwatch.meter.totals import Totals
from midwatch.store.meter import calls
from midwatch.store.meter.budgets import Cap, Charge, Refusal
from midwatch.store.meter.calls import Ending
from midwatch.store.store import Store

_HEAD_START_S = 0.002  # for a request to leave, before the work of recording it begins
_STORE_WITHIN_S = 10
_MOST_AHEAD = 32
_MOST_UNRECORDED = 2_000


class Books:
    def __init__(self, store: Store, slate: Slate) -> None:
        self.totals = Totals()
        self._store = store
        self._slate = slate
        self._headroom = Headroom()
        self._put_off: list[tuple[Call, Sequence[Cap]]] = []
        self._unstored: dict[str, Charge] = {}  # a write failed, and they count all the same
        self._writes: set[asyncio.Task[Refusal | None]] = set()

    async def recover(self) -> None:
        """What a process that was killed had let through, and had not yet stored."""
        for call, conversation in list(self._slate.left_over()):
            await self._store.transact(calls.recover, call, conversation)
        self._slate.wipe()

    def need_room(self) -> None:
        if len(self._writes) >= _MOST_UNRECORDED:
            raise Unavailable("too many calls wait to be recorded: the store is failing")

    def admit(self, call: Call, caps: Sequence[Cap]) -> bool:
        """Without waiting for the store, if that is safe, and the store is keeping up."""
        if len(self._writes) >= _MOST_AHEAD:
            return False
        # What is left under a cap is known only where no other node can be spending it.
        is_sound = not (self._store.failure or self._store.node) and self._store.busy_s < 1
        if caps and not (is_sound and self._headroom.admits(call.charge, caps)):
            return False
        if not self._slate.write(call.opening, call.conversation):
            return False
        self._headroom.reserve(call.charge)
        self._put_off.append((call, caps))
        asyncio.get_running_loop().call_later(_HEAD_START_S, self._catch_up)
        return True

    async def reserve(self, call: Call, caps: Sequence[Cap], keys: list[int]) -> Refusal | None:
        """With no budget to hold, a failing store stops no call."""
        self._catch_up()
        self._headroom.reserve(call.charge)
        writing = self._spawn(call, self._begin(call, caps, keys, enforce=True))
        try:
            return await asyncio.wait_for(asyncio.shield(writing), _STORE_WITHIN_S)
        except (Unavailable, TimeoutError) as error:
            if not caps:
                return None
            cause = str(error) or "the store does not answer"
            raise Unavailable(f"its budget cannot be checked: {cause}") from None

    def settle(self, call: Call, ending: Ending) -> None:
        """It is written however long that takes, and whole if its beginning never was."""
        self._catch_up()
        if ending.charged_nano > call.charge.nano or ending.charged_tokens > call.charge.tokens:
            self._headroom.forget()
        self._spawn(call, self._end(call, ending))

    def _catch_up(self) -> None:
        waiting, self._put_off = self._put_off, []
        for call, caps in waiting:
            self._spawn(call, self._begin(call, caps, call.study(), enforce=False))

    async def _begin(
        self, call: Call, caps: Sequence[Cap], keys: list[int], *, enforce: bool
    ) -> Refusal | None:
        unstored = list(self._unstored.values())
        rooms, begin = None, partial(calls.begin, enforce=enforce, unstored=unstored)
        try:
            found = await self._store.transact(
                begin, call.opening, caps, keys, call.link, needs_room=True
            )
            if isinstance(found, Refusal):
                return found
            rooms = found
            self._slate.wipe(call.opening.id)
            return None
        except Unavailable:
            self._unstored.setdefault(call.charge.id, call.opening.charge(call.conversation))
            raise
        finally:
            self._headroom.written(call.charge, caps, rooms)

    async def _end(self, call: Call, ending: Ending) -> None:
        async def write(how: Ending) -> Ending:
            try:
                explain = partial(call.explained, how)
                return await self._store.transact(calls.end, call.opening, explain)
            except Unavailable:
                charge = call.opening.charge(call.conversation)
                owed = charge._replace(nano=how.charged_nano, tokens=how.charged_tokens)
                self._unstored[charge.id] = owed
                self._headroom.forget()
                raise

        self.totals.add(call.opening, await self._store.persist(write, ending))
        self._unstored.pop(call.charge.id, None)
        self._slate.wipe(call.opening.id)

    def _spawn(
        self, call: Call, write: Coroutine[None, None, Refusal | None]
    ) -> asyncio.Task[Refusal | None]:
        def done(task: asyncio.Task[Refusal | None]) -> None:
            self._writes.discard(task)
            if (
                error := Unavailable("the gateway stopped")
                if task.cancelled()
                else task.exception()
            ):
                log(logging.ERROR, "call.unrecorded", call=call.opening.id, error=describe(error))

        self._writes.add(task := asyncio.create_task(write))
        task.add_done_callback(done)
        return task

    async def drain(self) -> None:
        while self._writes:
            await asyncio.wait(self._writes)

    async def close(self) -> None:
        self._put_off.clear()
        for task in self._writes:
            task.cancel()
        await self.drain()
        self._slate.close()
