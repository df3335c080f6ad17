"""Opens everyone who can be given a message: the agent, named agents, commands and scribes."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack

from msgspec.structs import replace

from midwatch.agents import wire
from midwatch.agents.base import AgentSettings, Surroundings
from midwatch.agents.jobs import CommandJobs
from midwatch.agents.processes import ProcessAgent
from midwatch.core.protocols import Agent, Metering
from midwatch.core.work import Finished, Job, Origin
from midwatch.gateway.memory import Consolidator, Scribes
from midwatch.gateway.turn import Staff
from midwatch.server.background import settings
from midwatch.server.background.chores import Chores
from midwatch.server.config import Config
from midwatch.server.relaying import NoTurns
from midwatch.store.store import Store


async def hire(
    config: Config,
    surroundings: Surroundings,
    meters: Mapping[str, Metering],
    chores: Chores,
    store: Store,
    stack: AsyncExitStack,
) -> Staff:
    """`meters` are by the name of the config's table."""

    async def opened(agent: Agent) -> Agent:
        await agent.open()
        stack.push_async_callback(agent.close)
        return agent

    async def built(table: str, kind: AgentSettings) -> Agent:
        own = replace(surroundings, table=table, metering=meters.get(table))
        return await opened(kind.build(own))

    async def worker(key: str, setup: wire.Setup) -> Agent:
        return await opened(ProcessAgent(replace(setup, humble=True), {}, surroundings, key))

    agent = await built("agent", own) if isinstance(own := config.agent, AgentSettings) else None
    named = {name: await built(f"agents.{name}", kind) for name, kind in config.agents.items()}
    by_origin: dict[Origin, Callable[[Job], Awaitable[Finished]]] = {"chore": chores}
    if isinstance(memory := config.rules.memory, settings.MemorySettings):
        writing = wire.Setup(target=memory.function, role="memory")
        checking = wire.Setup(target=memory.check, role="check")
        scribe = built("memory", config.scribe) if config.scribe else None
        scribes = Scribes(
            writer=await (scribe or worker("memory.function", writing)),
            is_model=config.scribe is not None,
            checker=await worker("memory.check", checking) if memory.check else None,
        )
        by_origin["memory"] = Consolidator(store, scribes, memory)
    commands = CommandJobs(settings.commands(config.schedules), surroundings)
    return Staff(agent or NoTurns(), named, commands, by_origin)
