import pytest

from midwatch.conformance import ChannelSuite


@pytest.mark.slow
class TestEmail(ChannelSuite):
    pass
