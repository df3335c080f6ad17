"""Keeps this node alive in a shared store, and passes on what the others commit."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from midwatch.core.clock import Clock
from midwatch.core.errors import CommitUnknown, StoreRefused
from midwatch.core.logs import log
from midwatch.store import journal, nodes
from midwatch.store.database import Database
from midwatch.store.journal import Entry
from midwatch.store.store import Store

_PAGE = 2_000
_BREATH_S = 0.005  # so that a busy node's commits are read several at a time
_OWN_REMEMBERED = 10_000


class Peers:
    def __init__(self, store: Store, database: Database, clock: Clock) -> None:
        self._store = store
        self._database = database
        self._clock = clock
        self._read_to = store.journal_seq
        self._own: deque[range] = deque(maxlen=_OWN_REMEMBERED)
        self._wake = asyncio.Event()
        store.feed.listen(self._note, own_only=True)

    def _note(self, entries: Sequence[Entry]) -> None:
        if entries[0].seq == self._read_to + 1:
            self._read_to = entries[-1].seq
        else:
            self._own.append(range(entries[0].seq, entries[-1].seq + 1))

    async def run(self) -> None:
        loop, stop = asyncio.get_running_loop(), threading.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._wake.set)

        listening = (wake, stop)
        threading.Thread(target=self._database.listen, args=listening, daemon=True).start()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._beat())
                tasks.create_task(self._follow())
        finally:
            stop.set()

    async def _beat(self) -> None:
        while True:
            await self._clock.sleep(nodes.BEAT_S)
            # The store itself logs these two, and reports them to health until a write succeeds.
            with suppress(StoreRefused, CommitUnknown):
                await self._store.transact(lambda _: None)

    async def _follow(self) -> None:
        """A notification can be lost, so it also looks unasked."""
        while True:
            await self._clock.wait(self._wake, nodes.BEAT_S)
            try:
                if await self._pass_on():
                    self._wake.set()
                    await asyncio.sleep(_BREATH_S)
            except StoreRefused as error:
                log(logging.DEBUG, "journal.unread", error=str(error))

    async def _pass_on(self) -> bool:
        after = self._read_to
        entries = await self._store.read.view(
            lambda db: journal.entries_after(db, journal.NODE, after, _PAGE)
        )
        theirs = []
        for entry in entries:
            while self._own and self._own[0].stop <= entry.seq:
                self._own.popleft()
            if entry.seq > self._read_to and not (self._own and entry.seq in self._own[0]):
                theirs.append(entry)
        if entries:
            self._read_to = max(self._read_to, entries[-1].seq)
        if theirs:
            self._store.feed.pass_on(theirs)
        return bool(theirs) or len(entries) == _PAGE
