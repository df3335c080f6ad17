"""Receives from a channel for as long as this node owns it. On SQLite that is always."""

import asyncio

from midwatch.core.clock import Clock
from midwatch.core.protocols import Channel
from midwatch.core.work import Problem
from midwatch.gateway.inbox import ChannelInbox
from midwatch.store.nodes import BEAT_S
from midwatch.store.store import Store


class Listening:
    def __init__(
        self, name: str, channel: Channel, inbox: ChannelInbox, store: Store, clock: Clock
    ) -> None:
        self._name = name
        self._channel = channel
        self._inbox = inbox
        self._store = store
        self._clock = clock
        self._is_on = store.node is None

    def problems(self) -> list[Problem]:
        return self._channel.problems() if self._is_on else []

    async def run(self) -> None:
        if (node := self._store.node) is None:
            return await self._channel.receive(self._inbox)
        while True:
            while not node.owns(self._name):
                await self._clock.sleep(BEAT_S / 4)
            await self._store.persist(self._inbox.reload, self._store)
            async with asyncio.TaskGroup() as tasks:
                receiving = tasks.create_task(self._channel.receive(self._inbox))
                await asyncio.sleep(0)  # it begins by forgetting how long it has heard nothing
                self._is_on = True
                while node.owns(self._name):
                    await self._clock.sleep(BEAT_S / 4)
                self._is_on = False
                receiving.cancel()
