import pytest

from midwatch.conformance import ChannelSuite


@pytest.mark.slow
class TestMatrix(ChannelSuite):
    pass
