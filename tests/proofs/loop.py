"""An event loop with no threads, sockets or real time, so that a seed decides everything."""

import asyncio
import heapq
import itertools
from functools import partial

from midwatch.core.clock import Clock
from tests.support.clock import START_MS


class _Task(asyncio.Task):
    """A task group cancels a set of tasks, in an order that memory addresses would decide."""

    def __init__(self, number, *args, **options):
        self._number = number
        super().__init__(*args, **options)

    def __hash__(self):
        return self._number


class Loop(asyncio.BaseEventLoop):
    """Work for a thread runs inline, in one piece, `delay_s()` after that thread was free."""

    def __init__(self, delay_s):
        super().__init__()
        self._delay_s = delay_s
        self._now = 0.0
        self._timers = []
        self._free_at = {}
        self._order = itertools.count()
        self.set_task_factory(lambda loop, c, **kw: _Task(next(self._order), c, loop=loop, **kw))

    def time(self):
        return self._now

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self._order), handle))
        return handle

    def _run_once(self):
        while not self._ready and not self._stopping:
            when, _, handle = heapq.heappop(self._timers)
            if not handle.cancelled():
                self._now = max(self._now, when)
                self._ready.append(handle)
                # Whatever else is due now joins this pass, as it does on a real loop.
                while self._timers and self._timers[0][0] <= self._now:
                    self._ready.append(heapq.heappop(self._timers)[2])
        for _ in range(len(self._ready)):
            if not (handle := self._ready.popleft()).cancelled():
                handle._run()

    def _write_to_self(self):
        """There is no selector to wake."""

    def run_in_executor(self, executor, function, *args):
        future = self.create_future()
        at = max(self._now, self._free_at.get(executor, 0)) + self._delay_s()
        self._free_at[executor] = done_at = at + self._delay_s()
        self.call_at(at, self._work, future, partial(function, *args), done_at)
        return future

    def _work(self, future, function, done_at):
        if future.cancelled():
            return
        try:
            tell = partial(future.set_result, function())
        except Exception as error:  # noqa: BLE001 (raised in the caller)
            tell = partial(future.set_exception, error)
        self.call_at(done_at, lambda: future.cancelled() or tell())


class LoopClock(Clock):
    def __init__(self, loop):
        self.stepped_s = 0
        self.monotonic = loop.time

    def now_ms(self):
        return START_MS + round((self.monotonic() + self.stepped_s) * 1000)
