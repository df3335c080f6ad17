"""Read-only access to a store, which a gateway may be writing meanwhile."""

from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TypeVar

from midwatch.core import limits
from midwatch.core.clock import Clock
from midwatch.core.errors import NotFound, StoreUnusable
from midwatch.core.states import MessageState
from midwatch.core.types import Attachment, Exchange, Message
from midwatch.core.work import Address
from midwatch.store import audit, claims, journal, opening, views
from midwatch.store.batcher import Batcher
from midwatch.store.database import Connection, Database
from midwatch.store.meter import views as meter
from midwatch.store.relay.calls import Alias

T = TypeVar("T")


class Reader:
    """Has its own thread and connection, so that a slow report never holds up intake."""

    _db: Connection

    def __init__(self, clock: Clock) -> None:
        self.on_damage: Callable[[StoreUnusable], None] | None = None
        self.skew_ms = 0  # how far a server's clock is ahead of ours, as its writer last saw
        self._clock = clock
        self._batcher = Batcher("midwatch-read", self._transaction, self._done, clock)

    @classmethod
    @asynccontextmanager
    async def open(cls, database: Database, folder: Path, clock: Clock) -> AsyncIterator["Reader"]:
        reader = cls(clock)
        reader._db = await reader._batcher.between(
            lambda: opening.open_for_reading(database, folder)
        )
        try:
            yield reader
        finally:
            await reader._batcher.close(reader._db.close)

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._db.transaction():
            yield self._db

    def _done(self, outcome: object) -> None:
        if isinstance(outcome, StoreUnusable) and self.on_damage:
            self.on_damage(outcome)

    def now_ms(self) -> int:
        """By the clock with which the store's instants are written."""
        return self._clock.now_ms() + self.skew_ms

    async def message(self, message_id: str) -> Message:
        (found,) = await self._batcher.batch(views.by_id, [limits.storable(message_id)])
        if found is None:
            raise NotFound(f"there is no message {message_id!r}")
        return found

    async def at_rest(self, message_id: str) -> Message | None:
        """None while it is moving."""
        (found,) = await self._batcher.batch(views.at_rest, [limits.storable(message_id)])
        if found is False:
            raise NotFound(f"there is no message {message_id!r}")
        return None if found is True else found

    async def story(self, message_id: str) -> views.Story:
        return await self._batcher.call(views.story, limits.storable(message_id))

    async def page(self, states: Sequence[MessageState], after: int, limit: int) -> list[Message]:
        return await self._batcher.call(views.page, states, after, limit)

    async def unsettled(self, state: MessageState, after: int, limit: int) -> list[views.Unsettled]:
        return await self._batcher.call(views.unsettled, state, after, limit)

    async def claim(self, claim_id: str) -> claims.Claim:
        return await self._batcher.call(claims.by_id, limits.storable(claim_id))

    async def claims(self, name: str | None, after: int, limit: int) -> list[claims.Claim]:
        return await self._batcher.call(claims.page, name, after, limit)

    async def before_latest(self, states: Sequence[MessageState], count: int) -> int:
        return await self._batcher.call(views.before_latest, states, count)

    async def changed(self, conversation: str, after: int, limit: int) -> list[Message]:
        return await self._batcher.call(views.changed, conversation, after, limit)

    async def file(self, file_id: int) -> Attachment:
        return await self._batcher.call(views.file, file_id)

    async def outbound_files(self, message_id: str) -> list[Attachment]:
        found = await self._batcher.call(lambda db: db.run("outbound_files", message=message_id))
        return [Attachment(*row) for row in found]

    async def aliases(self, ids: Collection[int]) -> list[Alias]:
        """Those in which one of `ids` is the provisional id or the real one."""
        found = await self._batcher.call(lambda db: db.run("aliases", ids=list(ids)))
        return [Alias(*row) for row in found]

    async def history(self, conversation: str, end: int, limit: int) -> tuple[Exchange, ...]:
        return await self._batcher.call(views.exchanges, conversation, end, limit)

    async def conversation_exists(self, address: Address) -> bool:
        return await self._batcher.call(views.conversation_exists, address)

    async def rate_limited(self, address: Address) -> bool:
        now = self.now_ms()
        return await self._batcher.call(views.rate_limited, address.channel, address.chat, now)

    async def overview(self, halted: Sequence[str] = ()) -> views.Overview:
        return await self._batcher.call(views.overview, self.now_ms(), halted)

    async def account(self, since: int) -> meter.Account:
        return await self._batcher.call(meter.account, since, self.now_ms())

    async def spending(self) -> meter.Spending:
        return await self._batcher.call(meter.spending, self.now_ms())

    async def view(self, reader: Callable[..., T], *args: object) -> T:
        """`reader` is given a Connection, and then `args`."""
        return await self._batcher.call(reader, *args)

    async def journal(
        self, node: str, after: int, limit: int
    ) -> tuple[journal.Chain, list[journal.Entry]]:
        return await self._batcher.call(
            lambda db: (journal.chain(db, node), journal.entries_after(db, node, after, limit))
        )

    async def verify(self) -> audit.Report:
        return await self._batcher.between(lambda: audit.verify(self._db))
