import pytest

from midwatch.conformance import ChannelSuite, FastClock
from tests.channels.feishu.fake import FakeFeishu


class TestLongConnection(ChannelSuite):
    @pytest.fixture
    async def platform(self):
        async with FakeFeishu(FastClock(100)) as platform:
            yield platform


class TestWebhook(ChannelSuite):
    @pytest.fixture
    async def platform(self):
        async with FakeFeishu(FastClock(100), "webhook") as platform:
            yield platform
