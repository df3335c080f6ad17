"""A gateway on PostgreSQL, which the witness reads through its API."""

import pytest

from tests.store.conftest import Site
from tests.support.checks import Watched
from tests.support.rig import READ, Rig, failing, for_ever
from tests.support.witness import FakePager, WitnessRig
from tests.witness.sources.gateway.test_schedules import table


@pytest.fixture
def database(postgres_server):
    return postgres_server.new_database()


def reach(rig):
    return f'kind = "midwatch"\nurl = "{rig.service.url}"\ntoken = "{READ}"'


async def found(watched):
    result = await watched()
    assert not result.doubts
    real = (each for each in result.findings if each.code != "loop-stalled")  # time was skipped
    return sorted((each.code, each.subject) for each in real)


@pytest.mark.slow
async def test_a_lost_node_is_paged_once_and_stays_until_acknowledged(
    rig, database, tmp_path, clock
):
    (tmp_path / "other").mkdir()
    other, witness = Rig(tmp_path / "other", clock), WitnessRig(tmp_path, clock)
    async with FakePager(clock) as pager:
        try:
            for node in (rig, other):
                await node.start(f'database = "{database}"')
            await witness.start(f'[[checks]]\nname = "g"\n{reach(rig)}\n{pager.recipient()}')
            await clock.run(6)
            assert await witness.verdicts() == {"g": "ok"}
            await other.crash()
            await clock.until(pager.pages, 30)
            await clock.run(12)
            (page,) = pager.pages()
            assert page.title == "Failing: g (node-lost)" and other.store.node.id in page.body
            assert await witness.verdicts() == {"g": "failing"}
            await witness.call("POST", "/v1/acks", json={"all": True})
            await clock.run(2)
            assert await witness.verdicts() == {"g": "ok"}
        finally:
            await witness.close()
            await other.close()


@pytest.mark.slow
async def test_schedules_that_are_missed_broken_or_gone_are_found(
    rig, database, clock, monkeypatch
):
    head, often = f'database = "{database}"\n', 'every = "10s"'
    await rig.start(head + "".join(table(name) for name in ("Broken", "left", "wiped")))
    assert await found(Watched(rig.folder, clock, reach(rig))) == []
    await rig.stop()
    monkeypatch.setattr("midwatch.gateway.scheduler.Scheduler.run", for_ever)
    monkeypatch.setattr("midwatch.witness.sources.gateway.source.Api.schedule_rows", 2)
    tables = table("Broken", 'cron = "never"'), table("a b", often), table("Z", often)
    await rig.start(head + "".join(tables) + table("wiped"))
    Site(rig.folder, database, clock).tamper("DELETE FROM schedules WHERE name = 'wiped'")
    clock.skip(70)
    await clock.run(2)
    assert await found(Watched(rig.folder, clock, reach(rig))) == [
        ("job-missed", "Z"),
        ("job-missed", "a b"),
        ("schedule-broken", "Broken"),
        ("schedule-gone", "left"),
        ("schedule-gone", "wiped"),
    ]


@pytest.mark.slow
async def test_a_run_that_is_done_is_no_finding_and_one_that_fails_is(rig, database, clock):
    async def runs(*states):
        clock.skip(3_600)
        await clock.until(lambda: ended(states), 60)

    async def ended(states):
        story = await rig.store.read.page(("answered", "failed"), 0, 100)
        return [m.state for m in story if m.conversation.endswith("digest")] == list(states)

    await rig.start(f'database = "{database}"\n{table("digest")}')
    watched = Watched(rig.folder, clock, reach(rig))
    await runs("answered")
    clock.skip(61)
    assert await found(watched) == []
    rig.reply = failing
    await runs("answered", "failed")
    assert await found(watched) == [("job-failed", "digest")]
