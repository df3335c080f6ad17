import pytest
import trustme

from midwatch.conformance.bench import Bench
from tests.channels.email import dovecot as dovecots
from tests.channels.email.platform import MailPlatform


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture(scope="session")
def dovecot(authority):
    if not dovecots.program():
        pytest.skip("Dovecot is not installed (on Debian: apt-get install dovecot-imapd)")
    server = dovecots.Dovecot(authority.issue_cert("127.0.0.1"))
    yield server
    server.remove()


@pytest.fixture
async def platform(dovecot):
    async with MailPlatform(dovecot) as platform:
        yield platform


@pytest.fixture
async def bench(platform, tmp_path):
    bench = Bench(tmp_path, platform)
    try:
        await bench.start()
        yield bench
    finally:
        await bench.close()
