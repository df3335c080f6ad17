import pytest

from midwatch.conformance import ChannelSuite, FastClock
from tests.channels.slack.fake import FakeSlack


class TestSocketMode(ChannelSuite):
    @pytest.fixture
    async def platform(self):
        async with FakeSlack(FastClock(100)) as slack:
            yield slack


class TestEventsApi(ChannelSuite):
    @pytest.fixture
    async def platform(self):
        async with FakeSlack(FastClock(100), by_socket=False) as slack:
            yield slack
