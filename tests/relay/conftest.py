import pytest

from midwatch.core.clock import Clock
from tests.relay.support import Agent, Chats, config


@pytest.fixture
async def telegram(clock):
    async with Chats(clock) as fake:
        yield fake


@pytest.fixture
async def real_telegram():
    async with Chats(Clock()) as fake:
        yield fake


@pytest.fixture
async def agent(rig, clock):
    agent = Agent(rig, clock)
    yield agent
    await agent.die()


@pytest.fixture
async def relay(rig, telegram):
    return await rig.start(config(telegram))
