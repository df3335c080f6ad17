import pytest

from tests.nodes.fleet import Fleet


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_three_gateways_lose_and_repeat_nothing_through_every_fault(
    tmp_path, postgres_server
):
    fleet = await Fleet(tmp_path, seed=1).run()
    scored = fleet.scored
    assert scored.answered == scored.sent > 200
    assert (scored.lost, scored.duplicated, scored.misordered) == (0, 0, 0)
    assert [count for _, count in fleet.outcomes] == [1] * scored.sent
    assert fleet.repeats["lose_commits"] == fleet.repeats["restart_database"] == 0
    assert fleet.verified.code == 0
    print(scored.sent, scored.marked, fleet.takeovers, fleet.repeats)
