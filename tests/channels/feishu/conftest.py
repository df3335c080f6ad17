import pytest

from tests.channels.feishu.fake import FakeFeishu


class Running(FakeFeishu):
    async def attach(self, rig, more="", head=""):
        self.rig = rig
        await rig.start(f"{head}[channels.feishu]\n{self.table()}{more}")
        await self.clock.run(0.1)

    async def outcomes(self):
        await self.clock.run(2)
        return [(message.text, message.state) for message in await self.rig.all()]

    async def restart(self):
        await self.rig.start()
        await self.clock.run(0.1)

    def problems(self):
        found = self.rig.parts.routes.channels["feishu"].problems()
        return " ".join(f"{each.code}: {each.detail}" for each in found)


@pytest.fixture
async def unattached(clock):
    async with Running(clock) as platform:
        yield platform


@pytest.fixture
async def feishu(unattached, rig):
    await unattached.attach(rig)
    return unattached
