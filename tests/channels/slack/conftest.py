import pytest

from tests.channels.slack.fake import FakeSlack


@pytest.fixture
async def slack(clock):
    async with FakeSlack(clock) as fake:
        yield fake


@pytest.fixture
def start(rig, slack, clock):
    async def start(more=""):
        head = "" if slack.by_socket else 'hooks_listen = "127.0.0.1:0"\n'
        await rig.start(f"{head}[channels.slack]\n{slack.table()}{more}")
        await clock.run(1)
        return rig.parts.routes.channels["slack"]

    return start
