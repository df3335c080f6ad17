import pytest

from tests.gate.support import Site


async def _checked(site):
    """Whatever a test did, every decision must come out the same when it is made again."""
    yield site
    if site.rig.task:
        assert (await site.replay()).changes == []


@pytest.fixture
async def site(rig):
    async for each in _checked(Site(rig)):
        yield each


@pytest.fixture(params=["sqlite", "postgres"])
async def anywhere(request, real_rig):
    """On the real clock, since the simulated one cannot wait for a server."""
    is_postgres = request.param == "postgres"
    url = request.getfixturevalue("postgres_server").new_database() if is_postgres else None
    async for each in _checked(Site(real_rig, url)):
        yield each
