"""The one writer of a store: a few whole operations, each committed with its journal entries."""

import asyncio
import logging
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from midwatch.core.clock import Clock, outage_backoff_s
from midwatch.core.errors import CommitUnknown, StoreRefused, StoreUnusable, Unavailable, describe
from midwatch.core.limits import storable
from midwatch.core.logs import log
from midwatch.core.rules import Rules
from midwatch.core.states import Lane
from midwatch.core.work import (
    Accepted,
    Inbound,
    Job,
    Send,
    SendResult,
    TurnResult,
    Undelivered,
    Unfinished,
)
from midwatch.store import accept, claims, opening, operate, retention, seal, sends, turns
from midwatch.store.background import errands, memory
from midwatch.store.batcher import Batcher
from midwatch.store.database import Condition, Connection, Database
from midwatch.store.feed import Feed
from midwatch.store.gaps import GapWatch
from midwatch.store.gate import approvals, effects
from midwatch.store.halts import Halts
from midwatch.store.late_check import LateCheck
from midwatch.store.lock import FolderLock
from midwatch.store.nodes import Node, cut_off
from midwatch.store.reader import Reader
from midwatch.store.relay import updates
from midwatch.store.relay.ledger import RelayLedger
from midwatch.store.sqlite import Sqlite
from midwatch.store.tx import Tx

T = TypeVar("T")
R = TypeVar("R")

WAL_LIMIT_BYTES = 256 * 1024 * 1024


class Store:
    """Any operation may raise StoreRefused or CommitUnknown, and all are safe to repeat."""

    id: str
    read: Reader
    relay: RelayLedger
    _database: Database
    _db: Connection
    _elsewhere: bool
    _saved: opening.Marker | None = None
    _late_check: LateCheck | None = None  # until it has passed

    def __init__(self, folder: Path, rules: Rules, clock: Clock) -> None:
        self.feed = Feed()
        self.condition = Condition()
        self.node: Node | None = None  # where the store can be shared, once it has started
        self.halts: Halts = {}  # as of the last `tend`
        self.failure: Unavailable | None = None  # of the latest write, until one succeeds
        self._folder = folder
        self._rules = rules
        self._clock = clock
        self._gaps = GapWatch(clock)
        self.journal_seq = 0
        self._confirmed: int | None = None  # the sequence counter at the last certain commit
        self._writer = Batcher("midwatch-write", self._transaction, self._done, clock)

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        database: Database,
        folder: Path,
        rules: Rules,
        clock: Clock,
        first: Callable[[], None] = lambda: None,
        *,
        may_check_late: bool = False,
    ) -> AsyncIterator["Store"]:
        """`first` is called once the folder is ours, and before anything in it is changed.

        Whoever gives `may_check_late` must run `finish_checking`.
        """
        store, lock = cls(folder, rules, clock), FolderLock(folder)
        async with AsyncExitStack() as stack:
            await asyncio.to_thread(lock.acquire)
            stack.callback(lock.release)
            opening.forget_address(folder)
            await store._writer.between(first)
            store._database = database
            marker = await store._writer.between(lambda: store._connect(may_check_late))
            stack.push_async_callback(store._writer.close, store._close)
            store.id, store.journal_seq = marker.id, marker.journal_seq
            store._elsewhere = marker.elsewhere
            await store._writer.between(store._save_marker)
            store.read = await stack.enter_async_context(Reader.open(database, folder, clock))
            store.read.on_damage = store._done
            store.relay = RelayLedger(store._writer, store._need_room)
            yield store

    def _connect(self, may_check_late: bool) -> opening.Marker:
        database, folder = self._database, self._folder
        if may_check_late and isinstance(database, Sqlite) and opening.is_sealed(database, folder):
            self._late_check = LateCheck(database, self._clock)
        later = self._late_check is not None
        self._db, marker = opening.open_for_writing(database, folder, check_later=later)
        return marker

    async def finish_checking(self) -> None:
        """Make whatever checks were put off. Damage ends all writing, and is raised."""
        if self._late_check:
            try:
                await self._late_check.run()
            except StoreUnusable as error:
                self._done(error)
                raise
            self._late_check = None

    @contextmanager
    def _transaction(self) -> Iterator[Tx]:
        if isinstance(self.failure, StoreUnusable):
            raise self.failure
        began = self._clock.monotonic(), self._clock.now_ms()
        with self._db.transaction():
            now = self._gaps.read_clock(self._db.server_ms)
            if self._elsewhere:
                self.read.skew_ms = now - self._clock.now_ms()
            tx = Tx(self._db, now, self._rules)
            tx.began = began
            if tx.chain.head_seq < self.journal_seq:
                raise StoreUnusable("the store has lost records while the gateway was running")
            self._gaps.apply(tx)
            if self.node:
                self.node.attend(tx)
            if self._confirmed is None:
                self._confirmed = tx.counters["sequence"]
            if self.failure:
                _recover(tx, self.failure, self._confirmed)
            yield tx
            tx.finish()
        self._gaps.committed()
        if self.node:
            self.node.committed(tx)
        self._confirmed = tx.counters["sequence"]
        self.journal_seq = tx.chain.head_seq + len(tx.entries)

    @property
    def busy_s(self) -> float:
        """How long the writer has been at whatever it is doing now."""
        return self._writer.busy_s

    @property
    def wal_is_full(self) -> bool:
        return (self.condition.wal_bytes or 0) > WAL_LIMIT_BYTES

    def _done(self, outcome: Tx | Unavailable) -> None:
        if isinstance(outcome, Unavailable):
            if self.failure is None:
                log(logging.ERROR, "store.failing", error=str(outcome))
            if not isinstance(self.failure, StoreUnusable):
                self.failure = outcome
            return
        if self.failure and not isinstance(self.failure, StoreUnusable):
            self.failure = None
            self.feed.wake_all()  # a commit that was reported as failed may have happened
        if outcome.entries:
            self.feed.publish(outcome.entries, outcome.conversations)

    def _save_marker(self, sealed: seal.Seal | None = None) -> None:
        marker = opening.Marker(self.id, self.journal_seq, self._elsewhere, sealed)
        if marker != self._saved:
            try:
                opening.save_marker(self._folder, marker)
            except OSError as error:
                raise StoreRefused(f"{self._folder} cannot be written: {error.strerror}") from None
            self._saved = marker

    def _close(self) -> None:
        try:
            self._leave_marker()
        finally:
            self._db.close()
        if self._late_check is None and (sealed := seal.make(self._database)):
            self._leave_marker(sealed)

    def _leave_marker(self, sealed: seal.Seal | None = None) -> None:
        try:
            if self.failure is None:
                self._save_marker(sealed)
        except StoreRefused as error:  # an older marker is still a true one
            log(logging.WARNING, "store.marker_stale", error=describe(error))

    async def persist(self, operation: Callable[[T], Awaitable[R]], argument: T) -> R:
        """Repeat an operation until the store takes it. Health reports the failure meanwhile."""
        tries = 0
        while True:
            try:
                return await operation(argument)
            except (StoreRefused, CommitUnknown):
                tries += 1
                await self._clock.sleep(outage_backoff_s(tries, 0) / 4)

    async def start(self, channels: Collection[str] = ()) -> int:
        """Take over from the last process. Returns how many in a row died in the midst of turns."""
        if self._elsewhere:
            self.node = await asyncio.to_thread(Node, self._folder, channels, self._clock)

        def take_over(tx: Tx) -> int:
            is_added = self.node and self.node.join(tx)
            who = {"node": self.node.id} if self.node else {}
            tx.record("node.joined" if is_added else "gateway.started", **who)
            if not cut_off(tx, "crashed", "the gateway died", tx.node):
                return 0
            tx.counters["crashes"] += 1
            return tx.counters["crashes"]

        return await self._writer.call(take_over)

    async def stop(self) -> None:
        def hand_back(tx: Tx) -> None:
            if self.node:
                self.node.leave(tx)
            cut_off(tx, "timeout", "the gateway was stopped", holder="")
            who = {"node": self.node.id} if self.node else {}
            tx.record("node.left" if tx.run("nodes") else "gateway.stopped", **who)

        await self._writer.call(hand_back)

    def holds(self, fence: int) -> bool:
        """Whether no other node can have taken this lease over."""
        return self.node is None or self.node.holds(fence)

    def _need_room(self) -> None:
        if self.wal_is_full:
            raise StoreRefused("the store's WAL is at its limit, because a reader is blocking it")

    async def accept(self, batch: Sequence[Inbound]) -> list[Accepted | Unavailable]:
        self._need_room()
        return await self._writer.batch(accept.accept, batch)

    async def lease(self, free: Mapping[Lane, int], agent_up: bool = True) -> turns.Lease:
        return await self._writer.call(turns.lease, free, agent_up)

    def settle(self, batch: Sequence[tuple[Job, TurnResult]]) -> Awaitable[list[bool]]:
        return self._writer.batch(turns.settle, batch)

    async def fill_file(self, file: int, data: bytes) -> None:
        await self._writer.call(turns.fill_file, file, data)

    async def lease_sends(self, free: Mapping[str, int]) -> sends.SendLease:
        return await self._writer.call(sends.lease, free)

    def settle_sends(self, batch: Sequence[tuple[Send, SendResult]]) -> Awaitable[list[bool]]:
        return self._writer.batch(sends.settle, batch)

    async def retry(self, message_id: str) -> None:
        await self._writer.call(operate.retry, storable(message_id))

    async def cancel(self, message_id: str) -> None:
        await self._writer.call(operate.cancel, storable(message_id))

    async def claim(
        self, name: str, text: str, values: Mapping[str, claims.Value], key: str | None
    ) -> claims.Claim:
        claims.check(name, text, values, key)
        self._need_room()
        return await self._writer.call(claims.record, name, text, values, key)

    async def note(self, event: str, text: str | None, **detail: object) -> None:
        """Journal something that is about no message."""
        await self._writer.call(lambda tx: tx.record(event, None, text, **detail))

    async def tend(self, channels: Collection[str]) -> None:
        def everything(tx: Tx) -> Halts:
            turns.tend(tx)
            sends.tend(tx, channels)
            updates.hold_astray(tx, channels)
            effects.tend(tx)
            approvals.tend(tx)
            errands.conclude(tx)
            memory.start_due(tx)
            return turns.heed_halts(tx)

        self.halts = await self._writer.call(everything)

    async def transact(
        self, operation: Callable[..., R], *args: object, needs_room: bool = False
    ) -> R:
        """For an operation that must judge by what it reads. It is given a Tx, and then `args`."""
        if needs_room:
            self._need_room()
        return await self._writer.call(operation, *args)

    async def prune(self, keep_s: float, decisions_s: float | None = None) -> bool:
        return await self._writer.call(retention.prune, keep_s, decisions_s)

    async def housekeep(self) -> None:
        try:
            self.condition = await self._writer.between(self._db.housekeep)
            if self._late_check and self._late_check.is_reading:  # which gives way by itself
                self.condition = replace(self.condition, checkpoint_blocked=False)
            await self._writer.between(self._save_marker)
        except Unavailable as error:
            self._done(error)
            raise


def _recover(tx: Tx, failure: Unavailable, confirmed: int) -> None:
    """A commit that was reported as failed may have granted leases of which nobody heard.

    The entry also makes this a real write, so that its success proves the recovery.
    """
    tx.record("store.recovered", None, str(failure))
    reason = "the store failed before it could begin"
    spared = tx.held_by_others(tx.node)
    turns.take_back(tx, confirmed, Unfinished("deferred", reason), spared)
    sends.take_back(tx, confirmed, Undelivered("refused", reason), spared)
