import os
import signal

import pytest
from hypothesis import settings

from midwatch.core import secrets
from midwatch.core.clock import Clock
from tests.support import postgres
from tests.support.clock import SimulatedClock
from tests.support.disk import FaultyDisk
from tests.support.model import FakeModel
from tests.support.process import GatewayProcess
from tests.support.rig import Rig
from tests.support.telegram import FakeTelegram

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    could_be_installed = not item.get_closest_marker("public_data")
    if report.skipped and could_be_installed and os.environ.get("MIDWATCH_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, where none may be: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """Or one test's password, such as "another", would be hidden in what a later one prints."""
    monkeypatch.setattr(secrets, "_known", secrets._known)


@pytest.fixture(autouse=True)
def away_from_github(monkeypatch, tmp_path_factory):
    """A test that reaches for the API without the fake is refused before it connects."""
    monkeypatch.setenv("GITHUB_API_URL", "nowhere")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    for name in ("GITHUB_TOKEN", "GH_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
async def clock():
    return SimulatedClock()


@pytest.fixture
async def rig(tmp_path, clock):
    rig = Rig(tmp_path, clock)
    yield rig
    await rig.close()


@pytest.fixture
async def real_rig(tmp_path):
    """On the real clock, for agents that run in other processes."""
    rig = Rig(tmp_path, Clock())
    yield rig
    await rig.close()


@pytest.fixture
async def telegram(clock):
    async with FakeTelegram(clock) as fake:
        yield fake


@pytest.fixture
async def real_telegram():
    async with FakeTelegram(Clock()) as fake:
        yield fake


@pytest.fixture
async def model():
    async with FakeModel() as fake:
        yield fake


@pytest.fixture
async def gateway(tmp_path):
    process = GatewayProcess(tmp_path)
    yield process
    await process.end()


@pytest.fixture
def disk():
    disk = FaultyDisk()
    yield disk
    disk.remove()


@pytest.fixture(scope="session")
def postgres_server():
    if not postgres.programs():
        pytest.skip("PostgreSQL is not installed (initdb was not found)")
    server = postgres.PostgresServer(durable=False)
    yield server
    server.remove()
