"""The tests that every channel must pass. It needs pytest and pytest-asyncio.

class TestMine(ChannelSuite):
    @pytest_asyncio.fixture
    async def platform(self):
        async with MyPlatform() as platform:
            yield platform
"""

import pytest

pytest.register_assert_rewrite("midwatch.conformance.suite", "midwatch.conformance.bench")

from midwatch.conformance.platform import FastClock, Platform  # noqa: E402
from midwatch.conformance.suite import ChannelSuite  # noqa: E402

__all__ = ["ChannelSuite", "FastClock", "Platform"]
