import pytest

from tests.channels.discord.fake import FakeDiscord
from tests.channels.discord.world import BOT


class Scene:
    """A gateway and a Discord on simulated time."""

    def __init__(self, rig, discord):
        self.rig, self.discord = rig, discord

    async def start(self, keys='allow = ["*"]'):
        head = 'turns.tell_after = "1h"\n[channels.discord]\n'
        await self.rig.start(f"{head}{self.discord.keys(BOT)}{keys}\n")
        await self.rig.clock.run(3)

    async def stop(self):
        """For long enough that the session lapses."""
        await self.rig.crash()
        await self.rig.clock.settle()
        self.rig.clock.skip(600)

    @property
    def channel(self):
        return self.rig.parts.routes.channels["discord"]

    def problems(self):
        return "; ".join(f"{each.code}: {each.detail}" for each in self.channel.problems())

    async def pass_time(self, seconds):
        """In strides short enough for the heartbeat, which spares the gateway's other timers."""
        for _ in range(seconds // 10):
            self.rig.clock.skip(10)
            await self.rig.clock.run(0)


@pytest.fixture
async def discord(clock):
    async with FakeDiscord(clock) as fake:
        yield fake


@pytest.fixture
def scene(discord, rig):
    return Scene(rig, discord)
