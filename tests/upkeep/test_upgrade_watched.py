"""An upgrade with a witness beside it, and of a gateway's own folder."""

import asyncio
import os

import pytest

from midwatch.core.clock import Clock
from midwatch.server.witness import control
from midwatch.server.witness.upgrading import Bystander
from midwatch.upkeep.snapshots.vault import Vault
from midwatch.upkeep.upgrade import back, forward
from midwatch.upkeep.upgrade.job import SILENCE_S, Caller
from midwatch.upkeep.upgrade.record import Plan
from midwatch.witness.actions import Hush
from midwatch.witness.keeper import Keeper, read_board
from tests.support.process import COMMAND
from tests.support.rig import replies
from tests.support.witness import HEAD
from tests.upkeep.test_upgrade import home, quick, upgrade  # noqa: F401

CHECKS = """
[[checks]]
name = "health"
kind = "file"
path = "health"
expect = ["text.contains('well')"]

[[checks]]
name = "broken-already"
kind = "file"
path = "absent"
expect = ["size > 0"]
"""


@pytest.fixture
def witness(tmp_path):
    async def has_run_once():
        (keeper := Keeper(tmp_path / "witness-state", Clock())).open()
        await keeper.close()

    (tmp_path / "health").write_text("well")
    (config := tmp_path / "witness.toml").write_text(HEAD + CHECKS)
    (tmp_path / "witness-state").mkdir()
    asyncio.run(has_run_once())
    return config


def silent_for_s(witness):
    silence = read_board(witness.parent / "witness-state").silences.get("*")
    return (silence.until_ms - Clock().now_ms()) / 1000 if silence else 0


@pytest.mark.parametrize("own_s", [0, 600, 86_400])
def test_the_witness_is_silenced_meanwhile_and_a_persons_silence_stays(home, witness, own_s):  # noqa: F811
    asyncio.run(control.act(witness, Hush("*", own_s, "mine")))
    seen = []
    caller = Caller(witness=Bystander, tell=lambda _: seen.append(silent_for_s(witness)))
    report = upgrade(home, "true", caller, stop="true", witness=str(witness))
    assert (report.outcome, report.notes) == ("upgraded", [])
    assert seen and seen == [pytest.approx(max(SILENCE_S, own_s), abs=100)] * len(seen)
    assert silent_for_s(witness) == pytest.approx(own_s, abs=100)


def test_a_check_that_newly_fails_rolls_it_back(home, witness):  # noqa: F811
    run, caller = "touch made; echo ill > ../health", Caller(witness=Bystander)
    report = upgrade(home, run, caller, witness=str(witness))
    assert report.outcome == "rolled-back" and not (home / "made").exists()
    assert "health" in report.failure and "broken-already" not in report.failure
    assert silent_for_s(witness) == 0


def in_thread(work, vault, **plan):
    return asyncio.to_thread(work, vault, Plan(**plan), Caller(witness=None))


async def test_a_gateway_runs_with_its_history_after_a_killed_upgrade(rig):
    await rig.start("")
    kept = await rig.ask("remember me")
    await rig.stop()
    vault = Vault(rig.folder / "gateway-state")
    upgrade = await asyncio.create_subprocess_exec(
        *COMMAND, "upgrade", rig.file, "--run", "touch half; kill -9 $PPID"
    )
    assert await upgrade.wait() == -9 and vault.unfinished()
    await rig.start()
    assert await rig.all() == [kept]
    later = await rig.ask("and me")
    assert replies(later) == ["re: and me"]
    await rig.stop()
    report = await in_thread(forward.resume, vault, run="true")
    assert (report.losses, report.outcome) == ([], "upgraded")
    await rig.start()
    assert await rig.all() == [kept, later]
    await rig.stop()
    assert (await in_thread(back.rollback, vault)).outcome == "rolled-back"
    await rig.start()
    assert await rig.all() == [kept]


def test_an_agent_that_does_not_come_back_fails_the_upgrade(home):  # noqa: F811
    (home / "state.db").write_bytes((home / "data.db").read_bytes())
    start = f"""test -e broken || echo '{{"pid": {os.getpid()}}}' > gateway.pid"""
    (home / "SOUL.md").write_text("a Hermes home")
    (home / "gateway.pid").write_text(f'{{"pid": {os.getpid()}}}')
    plan = {"stop": "rm gateway.pid", "start": start}
    assert upgrade(home, "true", **plan).outcome == "upgraded"
    report = upgrade(home, "touch broken", **plan)
    assert (report.outcome, report.faults) == ("rolled-back", [])
    assert "is not after --start" in report.failure and (home / "gateway.pid").exists()
