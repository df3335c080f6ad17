import pytest

from midwatch.conformance import ChannelSuite, FastClock
from tests.channels.discord.fake import FakeDiscord


class TestDiscord(ChannelSuite):
    @pytest.fixture
    async def platform(self):
        async with FakeDiscord(FastClock(40)) as platform:
            yield platform
