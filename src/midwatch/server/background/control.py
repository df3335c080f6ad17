"""An operator's changes to schedules and notes: through the gateway, or else under its lock."""

from pathlib import Path
from urllib.parse import quote

import msgspec

from midwatch.agents.base import AgentSettings
from midwatch.core import limits
from midwatch.core.clock import Clock
from midwatch.core.schedules import Schedule
from midwatch.gateway.routing import Routes
from midwatch.server import config
from midwatch.server.background.settings import plan_for
from midwatch.server.control import running, stopped
from midwatch.store.background import memory, schedules
from midwatch.store.background.schedules import Added


async def add(file: Path, wish: Schedule) -> Added:
    if client := running(file):
        return await client.request("POST", "/v1/schedules", Added, msgspec.to_builtins(wish))
    loaded = config.load(file)
    routes = Routes({name: each.build(name, Clock()) for name, each in loaded.channels.items()})
    plan = plan_for(wish, routes, takes_turns=isinstance(loaded.agent, AgentSettings))
    async with stopped(file, loaded.rules) as store:
        return await store.transact(schedules.add, wish.name, plan)


async def remove(file: Path, name: str) -> None:
    if client := running(file):
        await client.request("POST", _path(name, "remove"), dict[str, str])
        return
    async with stopped(file) as store:
        await store.transact(schedules.remove, limits.storable(name))


async def run(file: Path, name: str) -> str:
    if client := running(file):
        return (await client.request("POST", _path(name, "run"), dict[str, str]))["id"]
    async with stopped(file) as store:
        return await store.transact(schedules.run_now, limits.storable(name))


def _path(name: str, action: str) -> str:
    return f"/v1/schedules/{quote(name, safe='', errors='replace')}/{action}"


async def revert(file: Path, conversation: str, version: int | None) -> int:
    if client := running(file):
        body = {"conversation": conversation, "version": version}
        return (await client.request("POST", "/v1/memory/revert", dict[str, int], body))["version"]
    async with stopped(file, config.memory_rules(file)) as store:
        return await store.transact(memory.revert, conversation, version)


async def skip(file: Path, conversation: str) -> int:
    if client := running(file):
        body = {"conversation": conversation}
        return (await client.request("POST", "/v1/memory/skip", dict[str, int], body))["chars"]
    async with stopped(file, config.memory_rules(file)) as store:
        return await store.transact(memory.skip, conversation)
