"""The simulation's agent. It notes when each turn begins and ends, and how."""

import asyncio

from midwatch.agents.base import AgentSettings
from midwatch.core.errors import AgentCrashed, AgentDown, TurnFailed
from midwatch.core.protocols import Agent
from midwatch.core.types import Attachment, Reply
from midwatch.core.work import NO_REPLY, Answer
from tests.proofs.record import labels, long_text


def in_parts(names, *, long=False):
    """Files are the cheap way to several sends; `long` has the channel cut a text instead."""
    if long:
        return Reply(long_text(names))
    return Reply(names[0], [Attachment(name, b"data") for name in names[1:]])


class Simulated(AgentSettings, frozen=True, kw_only=True):
    world: object

    def build(self, surroundings):
        return _Agent(self.world)


class _Agent(Agent):
    wants_history = True

    def __init__(self, world):
        self._world, self._life = world, world.life

    async def check(self):
        if fault := await self._life.at("agent"):
            raise AgentDown(fault)

    async def run(self, turn, job):
        await self.check()
        seen = self._world.record.begin(turn.text)
        try:
            return Answer(await self._reply(seen))
        finally:
            self._world.record.end(seen)

    async def _reply(self, seen):
        think_s, parts, long = self._world.plan.reply(seen.name)
        await asyncio.sleep(think_s)
        match await self._life.at("turn", seen.name):
            case "agent fails":
                raise TurnFailed("it failed")
            case "agent crashes":
                raise AgentCrashed("it crashed")
            case "agent hangs":
                await asyncio.Event().wait()
            case "empty reply":
                return Reply("")
        seen.reply = labels(seen.name, seen.number, parts)
        return in_parts(seen.reply, long=long) if parts else Reply(NO_REPLY)
