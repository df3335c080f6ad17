import pytest

from midwatch.upkeep.doctor.repair import repair
from midwatch.upkeep.snapshots.restore import restore
from midwatch.upkeep.snapshots.take import back_up
from midwatch.upkeep.snapshots.vault import Vault
from midwatch.witness.sources.gateway.source import File
from tests.store.conftest import answer


async def talk(home):
    async with home:
        await home.accept()
        await home.turn(answer())


async def repaired(home):
    home.tamper("UPDATE counters SET value = 9 WHERE name = 'answered'")
    (done,), _ = repair(Vault(home.folder))
    return done.snapshot


async def restored(home):
    """To a snapshot that is newer than all that the witness has read."""
    snapshot = back_up(vault := Vault(home.folder), 7)
    await talk(home)
    restore(vault, snapshot)
    return snapshot.id


@pytest.mark.parametrize(
    ("code", "operate"), [("store-repaired", repaired), ("store-restored", restored)]
)
async def test_what_breaks_no_chain_is_reported_all_the_same_and_once(home, clock, code, operate):
    await talk(home)
    assert await home.codes() == []
    await talk(home)
    snapshot = await operate(home)  # by the real clock
    at_ms = File(home.folder / "midwatch.db").page(0, 1_000).entries[-1].at
    clock.step_wall((at_ms - clock.now_ms()) / 1000)
    assert await home.codes(once=True) == [code]
    clock.skip(601)
    assert await home.codes(once=True) == []
    (found,) = await home.look()
    assert (found.code, found.event, found.since_ms) == (code, True, at_ms)
    assert snapshot in found.evidence
    await talk(home)
    assert await home.codes() == []
