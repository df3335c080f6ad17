import asyncio
import shutil

import pytest

from midwatch.core.errors import ConfigError, Conflict
from midwatch.core.rules import Notices
from midwatch.core.work import Delivered, Part
from midwatch.server.background import chores
from midwatch.store import halts, migrations
from midwatch.upkeep.snapshots.restore import restore
from midwatch.upkeep.snapshots.take import back_up
from midwatch.upkeep.snapshots.vault import Vault
from tests.store.conftest import Site, answer
from tests.support.checks import Watched
from tests.support.formats import undoing
from tests.support.rig import HEAD, READ, replies, telegram_table
from tests.upkeep.folders import damage
from tests.witness.sources.gateway.conftest import home  # noqa: F401

CHAT = {"conversation": "telegram:1", "channel": "telegram"}


async def start(rig, toml=""):
    rig.file.write_text(HEAD.replace("backup.enabled = false", "") + toml)
    return await rig.start()


async def chores_done(rig, clock, after_s, kind, jobs=1):
    """How each ended. Their own processes run on the real clock."""
    ours, events, ended = set(), [], asyncio.Event()

    def listen(entries):
        for entry in entries:
            if f'"schedule":"{kind}:' in entry.detail:
                ours.add(entry.message)
            if entry.message in ours and entry.event in ("message.silent", "message.failed"):
                events.append(entry.event.partition(".")[2])
        if len(events) == jobs:
            ended.set()

    rig.store.feed.listen(listen)
    clock.skip(after_s)
    await clock.run(0)
    await asyncio.wait_for(ended.wait(), 80)
    await clock.run(20)
    return list(events)


@pytest.mark.slow
async def test_the_gateway_backs_itself_up_and_says_when_it_cannot(rig, clock):
    await start(rig, '[backup]\nalso = ["agent"]')
    watched = Watched(
        rig.folder, clock, f'kind = "midwatch"\nurl = "{rig.service.url}"\ntoken = "{READ}"'
    )
    await rig.ask("hello")
    assert sorted(await chores_done(rig, clock, 60, "backup", 2)) == ["failed", "silent"]
    vault = Vault(rig.folder / "gateway-state")
    entries = vault.entries(vault.find(None))
    assert entries["midwatch.db"].rows["messages"] == 3 and "gateway.lock" not in entries
    _, problem = (await rig.parts.health.status()).attention  # a dead letter, and what it means
    (finding,) = (await watched()).findings
    assert problem.code == finding.code == "backup-failing" and "no folder" in finding.evidence
    assert replies(await rig.ask("still there?")) == ["re: still there?"]

    (rig.folder / "agent").mkdir()
    assert await chores_done(rig, clock, 3_600, "backup") == ["silent"]
    assert (await watched()).findings == [] and len(vault.snapshots()) == 1


@pytest.mark.slow
async def test_its_backup_waits_for_a_command_that_has_the_backups(rig, clock, monkeypatch):
    await start(rig)
    vault, run, ended = Vault(rig.folder / "gateway-state"), chores._command, asyncio.Event()

    async def telling(words):
        why = await run(words)
        ended.set()
        return why

    monkeypatch.setattr(chores, "_command", telling)
    with vault.locked():
        clock.skip(60)
        await clock.run(0)
        await ended.wait()
        await clock.run(10)
    assert (await rig.parts.health.status()).attention == [] and not vault.snapshots()
    ended.clear()
    await clock.run(60)
    await ended.wait()
    assert (await rig.parts.health.status()).attention == [] and len(vault.snapshots()) == 1


async def test_a_chore_that_waited_out_a_long_halt_runs_and_needs_nobody(rig, clock):
    await start(rig, 'backup.enabled = false\nturns.max_age = "5m"')
    halts.set_marker(state := rig.folder / "gateway-state", "", halts.Halt("", 0, "runaway"))
    clock.skip(3_600)
    await clock.run(120)
    assert (await rig.store.read.overview()).messages["queued"] == 1
    await clock.run(300)
    halts.set_marker(state, "", None)
    await clock.run(120)
    status = await rig.parts.health.status()
    assert (status.attention, status.overview.messages["queued"]) == ([], 0)


async def test_it_is_backed_up_before_a_migration_or_not_migrated(rig, clock):
    site = Site(rig.folder / "gateway-state", None, clock)
    await site.open()
    await site.accept()
    await site.close()
    for statement in undoing(migrations.steps()[-1:]):
        site.tamper(statement)
    site.tamper("UPDATE facts SET value = CAST(value - 1 AS TEXT) WHERE name = 'format'")
    (vault := Vault(site.folder)).path.touch()
    with pytest.raises(ConfigError, match="first backed up"):
        await start(rig)
    vault.path.unlink()
    await start(rig)
    (snapshot,) = vault.snapshots()
    rows = vault.entries(snapshot)["midwatch.db"].rows
    assert snapshot.reason == "before-migration" and rows["messages"] == 1
    assert statement.split()[-1] not in rows


async def test_a_restore_says_what_is_repeated_and_dropped_and_marks_old_sends(
    rig, clock, telegram
):
    site = Site(rig.folder / "gateway-state", None, clock)
    await site.open()
    post = await site.accept("news", origin="post", parts=(Part("news"),), **CHAT)
    await site.close()
    snapshot = back_up(vault := Vault(site.folder), 7)
    await site.open()
    (send,) = (await site.store.lease_sends({"telegram": 1})).sends
    await site.store.settle_sends([(send, Delivered("7"))])
    later = await site.accept("later")
    with pytest.raises(Conflict, match="Midwatch gateway"):
        restore(vault, snapshot)
    await site.close()
    (after,) = restore(vault, snapshot).gateways
    assert [[each.id for each in found] for found in (after.repeated, after.dropped)] == [
        [post],
        [later],
    ]
    await rig.start(telegram_table(telegram))
    await rig.until_states("answered")
    assert telegram.texts() == [f"{Notices().repeat}\nnews"]


@pytest.mark.parametrize("harm", ["damaged", "emptied", "gone"])
@pytest.mark.slow
async def test_a_store_that_is_refused_starts_again_after_a_restore(rig, harm):
    await rig.start("")
    kept = await rig.ask("remember me")
    await rig.stop()
    snapshot = back_up(vault := Vault(state := rig.folder / "gateway-state"), 7)
    await rig.start()
    await rig.ask("later")
    await rig.stop()
    harms = {
        "damaged": damage,
        "emptied": lambda f: f.write_text(""),
        "gone": lambda _: shutil.rmtree(state),
    }
    harms[harm](state / "midwatch.db")
    restore(vault, snapshot)
    await rig.start()
    assert await rig.all() == [kept]


@pytest.mark.parametrize("forged", [False, True])
async def test_the_witness_tells_a_restore_from_a_rewrite_that_claims_to_be_one(home, forged):  # noqa: F811
    async with home:
        await home.accept()
        await home.turn(answer())
    snapshot = back_up(vault := Vault(home.folder), 7)
    async with home:
        dropped = await home.accept("later", **CHAT)
    assert await home.codes() == []
    restore(vault, snapshot)
    if forged:
        home.tamper("UPDATE journal SET at = at + 1 WHERE seq = 2")
        home.rechain()
    (found,) = await home.look()
    if forged:
        assert found.code in ("journal-rewritten", "journal-truncated")
    else:
        assert found.code == "store-restored" and found.event
        assert snapshot.id in found.evidence and f"{dropped} in telegram:1" in found.evidence
    async with home:
        pass
    assert await home.codes() == []


async def test_backups_go_on_while_everything_is_halted(rig, clock):
    await start(rig)
    halts.set_marker(rig.folder / "gateway-state", "", halts.Halt("", 0, "runaway"))
    await rig.submit("hello")
    assert await chores_done(rig, clock, 60, "backup") == ["silent"]
    assert await rig.states() == ["queued"]
