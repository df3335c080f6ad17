import pytest

from midwatch.conformance.bench import Bench
from tests.channels.matrix.platform import Room
from tests.channels.matrix.synapse import PYTHON, Synapse


@pytest.fixture(scope="session")
def synapse(tmp_path_factory):
    if not PYTHON.exists():
        pytest.skip("Synapse is not installed. Run: make .peers/synapse/ok")
    server = Synapse(tmp_path_factory.mktemp("synapse"))
    yield server
    server.stop()


@pytest.fixture
async def platform(synapse):
    async with Room(synapse.url) as room:
        await room.furnish()
        yield room


@pytest.fixture
async def bench(platform, tmp_path):
    """Not yet started, and with `groups` at its default."""
    platform.keys = ""
    bench = Bench(tmp_path, platform)
    yield bench
    await bench.close()
