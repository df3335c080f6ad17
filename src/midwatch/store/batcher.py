"""Group commit: whatever arrives during one transaction shares the next."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, Generic, NamedTuple, TypeVar

from midwatch.core.clock import Clock
from midwatch.core.errors import Unavailable

C = TypeVar("C")
T = TypeVar("T")
R = TypeVar("R")

_MOST_CALLS = 2_000  # in one transaction
# Passes of the event loop in which the callers just woken, and the tasks that they start or wake,
# can join the next transaction: a lease's turns, their results, and the lease that follows.
_GATHER_PASSES = 3


class _Call(NamedTuple):
    operation: Callable[[Any, list[Any]], list[Any]]
    items: Sequence[Any]
    future: asyncio.Future[list[Any]]


class Batcher(Generic[C]):
    """Runs operations on one thread, which alone touches the connection.

    A call that has been made runs even if its caller is cancelled. `done` is told, on the event
    loop and before any caller, of each transaction's context or its error.
    """

    def __init__(
        self,
        name: str,
        transaction: Callable[[], AbstractContextManager[C]],
        done: Callable[[C | Unavailable], None],
        clock: Clock,
    ) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._transaction = transaction
        self._done = done
        self._clock = clock
        self._busy_since: float | None = None
        self._waiting: list[_Call] = []
        self._pump: asyncio.Task[None] | None = None
        self._closed = False

    def batch(
        self, operation: Callable[[C, list[T]], list[R]], items: Sequence[T]
    ) -> asyncio.Future[list[R]]:
        """`operation` gives one result per item. Calls to the same one are joined, in order."""
        if self._closed:
            raise Unavailable("the gateway has stopped")
        future: asyncio.Future[list[R]] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Call(operation, items, future))
        if self._pump is None:
            self._pump = asyncio.create_task(self._drain())
        return future

    async def call(self, operation: Callable[..., R], *args: object) -> R:
        return (await self.batch(lambda context, _: [operation(context, *args)], (None,)))[0]

    async def between(self, function: Callable[[], R]) -> R:
        """Run on the same thread, outside any transaction."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._timed, function)

    def _timed(self, function: Callable[[], R]) -> R:
        self._busy_since = self._clock.monotonic()
        try:
            return function()
        finally:
            self._busy_since = None

    @property
    def busy_s(self) -> float:
        since = self._busy_since
        return 0 if since is None else self._clock.monotonic() - since

    async def close(self, last: Callable[[], None]) -> None:
        self._closed = True
        try:
            if self._pump is not None:
                await asyncio.shield(self._pump)
            await self.between(last)
        finally:
            self._thread.shutdown(wait=False)

    async def _drain(self) -> None:
        try:
            while self._waiting:
                calls = self._waiting[:_MOST_CALLS]
                del self._waiting[:_MOST_CALLS]
                await self._run(calls)
                for _ in range(_GATHER_PASSES):
                    await asyncio.sleep(0)
        finally:
            self._pump = None

    async def _run(self, calls: list[_Call]) -> None:
        outcomes: Sequence[Any]  # for each call its results, or an exception
        try:
            context, outcomes = await self.between(lambda: self._transact(calls))
        except Unavailable as error:
            self._done(error)
            outcomes = [type(error)(str(error)) for _ in calls]
        except Exception as error:  # noqa: BLE001 (handed to the caller whose fault it is)
            if len(calls) > 1:
                for call in calls:
                    await self._run([call])
                return
            outcomes = [error]
        else:
            try:
                self._done(context)
            except Exception as error:  # noqa: BLE001 (raised in each caller; never run again)
                outcomes = [error for _ in calls]
        for call, outcome in zip(calls, outcomes, strict=True):
            if call.future.cancelled():
                continue
            if isinstance(outcome, Exception):
                call.future.set_exception(outcome)
            else:
                call.future.set_result(outcome)

    def _transact(self, calls: list[_Call]) -> tuple[C, list[list[Any]]]:
        joined: dict[Callable[[Any, list[Any]], list[Any]], list[Any]] = {}
        for call in calls:
            joined.setdefault(call.operation, []).extend(call.items)
        with self._transaction() as context:
            results = {op: iter(op(context, items)) for op, items in joined.items()}
            outcomes = [[next(results[call.operation]) for _ in call.items] for call in calls]
        return context, outcomes
