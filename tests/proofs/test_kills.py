import pytest

from tests.proofs.kills import kill_repeatedly


@pytest.mark.slow
async def test_a_real_gateway_killed_under_load_breaks_no_promise(tmp_path):
    record, messages, breaches = await kill_repeatedly(tmp_path, kills=1, seed=0)
    assert breaches == []
    assert record.struck["kill -9 under load"] == 1
    assert len(messages) == len(record.asks) > 0
