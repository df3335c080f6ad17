"""Simulated time over real sockets and a real database."""

import asyncio
import heapq
import itertools

from midwatch.core.clock import Clock

START_MS = 1_800_000_000_000


class SimulatedClock(Clock):
    """Moves only when a test says so, and only once everything that could happen has happened.

    The fakes run on the same event loop as the gateway, so "nothing is ready, and no thread is
    working for the loop" means that everyone is waiting for time to pass.
    """

    def __init__(self):
        self._elapsed = 1_000.0
        self._stepped_ms = 0
        self._timers = []
        self._order = itertools.count()
        self._threads = set()
        self._loop = asyncio.get_running_loop()
        run_in_executor = self._loop.run_in_executor

        def tracked(*args):
            future = run_in_executor(*args)
            self._threads.add(future)
            future.add_done_callback(self._threads.discard)
            return future

        self._loop.run_in_executor = tracked

    def now_ms(self):
        return START_MS + round(self._elapsed * 1000) + self._stepped_ms

    def monotonic(self):
        return self._elapsed

    def agreed_ms(self, server_ms):
        return self.now_ms()

    def call_later(self, delay_s, event):
        handle = asyncio.Handle(event.set, (), self._loop)
        heapq.heappush(self._timers, (self._elapsed + delay_s, next(self._order), handle, event))
        return handle

    def step_wall(self, seconds):
        """As a sleep or a corrected clock does: the monotonic clock stands still."""
        self._stepped_ms += round(seconds * 1000)

    def skip(self, seconds):
        """Let time pass at a stroke. Timers that it passes fire late."""
        self._elapsed += seconds

    async def settle(self):
        quiet = 0
        while quiet < 3:
            if self._threads:
                await asyncio.wait(self._threads)
            await asyncio.sleep(0)
            quiet = 0 if self._loop._ready or self._threads else quiet + 1

    async def run(self, seconds):
        end = self._elapsed + seconds
        await self.settle()
        while self._timers and self._timers[0][0] <= end:
            await self._fire_next()
        self._elapsed = max(self._elapsed, end)

    async def until(self, condition, within_s=60):
        """Run until `condition()` gives something true, and return it."""
        end = self._elapsed + within_s
        await self.settle()
        while True:
            found = condition()
            if found := await found if asyncio.iscoroutine(found) else found:
                return found
            assert self._timers and self._timers[0][0] <= end, f"not within {within_s} s"
            await self._fire_next()

    async def _fire_next(self):
        due, _, handle, event = heapq.heappop(self._timers)
        if not handle.cancelled():
            self._elapsed = max(self._elapsed, due)
            event.set()
            await self.settle()
