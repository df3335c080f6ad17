import pytest

from tests.meter.provider import Provider
from tests.meter.support import Site


@pytest.fixture
async def provider(clock):
    async with Provider(clock) as fake:
        yield fake


@pytest.fixture
def unstarted(rig, provider):
    return Site(rig, provider)


@pytest.fixture
async def site(unstarted):
    return await unstarted.start()
