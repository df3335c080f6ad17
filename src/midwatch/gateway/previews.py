"""Shows a reply while it is being written. A preview proves nothing, and is always taken away:
only the final text is a send."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence

import msgspec

from midwatch.core.clock import Clock
from midwatch.core.errors import Unavailable, describe
from midwatch.core.limits import storable
from midwatch.core.logs import log
from midwatch.core.protocols import Channel
from midwatch.core.work import NO_REPLY, Address, Job
from midwatch.store import cursors
from midwatch.store.journal import Entry
from midwatch.store.store import Store
from midwatch.store.tx import Tx

_CURSOR = "midwatch/preview/"
_CHARS = 700  # fits every platform, even if each takes two UTF-16 units
_RETRACT_WAITS_S = (2, 10, 60, 600, 3_600, 0)


class Draft:
    """One turn's. The `Draft` of core/current.py."""

    def __init__(self, begin: Callable[["Draft"], None]) -> None:
        self.so_far: Callable[[], str] | None = None
        self.is_over = False
        self.wake = asyncio.Event()
        self._begin = begin

    def follow(self, so_far: Callable[[], str]) -> None:
        is_first, self.so_far = self.so_far is None, so_far
        if is_first:
            self._begin(self)

    def end(self) -> None:
        self.is_over = True
        self.wake.set()


class Previews:
    def __init__(self, channels: Mapping[str, Channel], store: Store, clock: Clock) -> None:
        """`channels` are those that may show them."""
        self._channels = channels
        self._store = store
        self._clock = clock
        self._tasks: set[asyncio.Task[None]] = set()

    def draft(self, job: Job) -> Draft | None:
        channel = self._channels.get(job.address.channel)
        if not (channel and channel.preview_every_s and job.origin == "person"):
            return None
        return Draft(lambda draft: self._start(self._show(channel, job, draft)))

    async def clear_leftovers(self, channels: Mapping[str, Channel]) -> None:
        """Of turns that a crash cut off: now, and whenever this node finds another dead."""

        def notice(entries: Sequence[Entry]) -> None:
            if any(entry.event == "node.lost" for entry in entries):
                self._start(self._clear(channels))

        await self._clear(channels)
        if self._store.node:
            self._store.feed.listen(notice, own_only=True)

    async def _clear(self, channels: Mapping[str, Channel]) -> None:
        for name, key, value in await self._store.transact(_leftovers, channels):
            address, handle = msgspec.json.decode(value, type=tuple[Address, str])
            self._start(self._retract(channels[name], address, handle, key))

    async def drain(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.drain()

    def _start(self, work: Coroutine[None, None, None]) -> None:
        """Not in the turn's own task, whose end would lose the handle of one being made."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log(logging.WARNING, "preview.failed", error=describe(error))

    async def _show(self, channel: Channel, job: Job, draft: Draft) -> None:
        address, key, shown, handle = job.address, f"{_CURSOR}{job.fence}", "", None
        assert channel.preview_every_s
        try:
            while True:
                await self._clock.wait(draft.wake, channel.preview_every_s)
                is_limited = await self._store.read.rate_limited(address)
                if draft.is_over:
                    break
                assert draft.so_far
                if is_limited or (text := _showable(draft.so_far())) in ("", shown):
                    continue
                before, shown = handle, text
                handle = await channel.preview(address, text, handle) or handle
                if handle != before:
                    await self._note(address, key, msgspec.json.encode((address, handle)).decode())
        except Exception as error:  # noqa: BLE001 (the reply itself does not depend on it)
            log(logging.INFO, "preview.failed", chat=address.chat, error=describe(error))
        if handle:
            await self._retract(channel, address, handle, key)

    async def _retract(self, channel: Channel, address: Address, handle: str, key: str) -> None:
        for wait_s in _RETRACT_WAITS_S:
            try:
                await channel.retract(address, handle)
                break
            except Unavailable as error:
                event = "preview.stays" if wait_s else "preview.abandoned"
                log(logging.WARNING, event, chat=address.chat, error=str(error))
                await self._clock.sleep(max(wait_s, getattr(error, "wait_s", 0)))
        await self._note(address, key, None)

    async def _note(self, address: Address, key: str, value: str | None) -> None:
        await self._store.transact(cursors.move, address.channel, {key: value})


def _leftovers(tx: Tx, channels: Iterable[str]) -> list[tuple[str, str, str]]:
    live = tx.held_by_others("")
    return [
        (name, key, value)
        for name in channels
        for key, value in cursors.of(tx, name).items()
        if key.startswith(_CURSOR) and key.removeprefix(_CURSOR) not in live
    ]


def _showable(text: str) -> str:
    if NO_REPLY.startswith(text := text.strip()):
        return ""
    return "\u2026" * (len(text) > _CHARS) + storable(text[-_CHARS:]) + " \u2026"
