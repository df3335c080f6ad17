"""The check that a sealed store was spared at its start, made while the gateway works."""

import asyncio
import logging

from midwatch.core.clock import Clock, spoken
from midwatch.core.errors import StoreRefused, StoreUnusable, describe
from midwatch.core.logs import log
from midwatch.store import opening
from midwatch.store.sqlite import Sqlite, SqliteConnection

# The check is one long read, and no checkpoint can pass a reader.
MOST_WAL_BYTES = 40 * 1024 * 1024
_LOOK_EVERY_S = 0.1
_FIRST_PAUSE_S = 60
_LONGEST_PAUSE_S = 3_600
_INTERRUPT_EVERY_S = 0.01


class LateCheck:
    def __init__(self, database: Sqlite, clock: Clock) -> None:
        self.is_reading = False
        self._database = database
        self._clock = clock

    async def run(self) -> None:
        """Returns once the store has passed, or raises StoreUnusable."""
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                await self._attempt()
            except StoreRefused as error:
                detail = f"{describe(error)}. It is tried again in {spoken(pause_s)}"
                log(logging.WARNING, "store.check_postponed", detail=detail)
                await self._clock.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            except StoreUnusable as error:
                raise StoreUnusable(
                    f"{error}. This was found after the start. The next start checks first, and "
                    "says what can be done."
                ) from error
            else:
                log(logging.INFO, "store.checked", store=self._database.name)
                return

    async def _attempt(self) -> None:
        db = await asyncio.to_thread(SqliteConnection, self._database.path, write=False)
        check = asyncio.create_task(asyncio.to_thread(opening.check, db, self._database))
        ended = asyncio.Event()
        check.add_done_callback(lambda _: ended.set())
        self.is_reading = True
        try:
            while not check.done():
                if self._database.wal_bytes() > MOST_WAL_BYTES:
                    raise StoreRefused("the store is being written too fast to be checked")
                await self._clock.wait(ended, _LOOK_EVERY_S)
        finally:
            self.is_reading = False
            await _end(check, db)
        check.result()


async def _end(check: asyncio.Task[None], db: SqliteConnection) -> None:
    """Even a check that is cut short raises the damage that it has found."""
    while not check.done():
        db.interrupt()  # again and again, since one between two queries is lost
        await asyncio.wait([check], timeout=_INTERRUPT_EVERY_S)
    db.close()
    if (error := check.exception()) and not isinstance(error, StoreRefused):
        raise error
