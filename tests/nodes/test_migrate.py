import asyncio
import shutil
from contextlib import closing

import apsw
import pytest

from midwatch import Attachment, ConfigError, Conflict
from midwatch.cli.migrate import migrate
from midwatch.core.errors import StoreLocked, StoreUnusable
from midwatch.store import halts, migrations, moving
from midwatch.upkeep.snapshots.vault import Vault
from tests.background.support import job, listed
from tests.store.conftest import Site
from tests.support.formats import undoing
from tests.support.process import midwatch
from tests.support.rig import HEAD, replies

JOB = job(every="24h")


@pytest.fixture
async def used(rig, postgres_server):
    await rig.start(JOB)
    await rig.ask("héllo 世界\t\\N", attachments=[Attachment("a.bin", bytes(range(256)))])
    rig.state, rig.url = rig.folder / "gateway-state", postgres_server.new_database()
    halts.set_marker(rig.state, "later", halts.Halt("later", 0, "not now"))
    await rig.submit("waiting", "later")
    rig.before = await rig.all()
    await rig.stop()
    return rig


def move(rig):
    return asyncio.to_thread(moving.move, rig.state, rig.url, lambda _: None)


async def test_a_store_moves_whole_and_goes_on(used, clock):
    used.file.write_text(f'{HEAD}database = "{used.url}"\n{JOB}')
    with pytest.raises(ConfigError, match="midwatch migrate"):
        await used.start()
    done = await midwatch("migrate", "--json", cwd=used.folder)
    assert done.code == 0 and done.json["rows"]["messages"] == 2
    await used.start()
    assert await used.all() == used.before and "digest" in await listed(used)
    assert replies(await used.ask("more")) == ["re: more"]
    assert used.turns[-1].history[0].attachments[0].data == bytes(range(256))
    assert (await used.states())[1] == "queued"
    await used.stop()
    with pytest.raises(StoreUnusable, match="there was a store here"):
        await used.start(JOB)


async def test_a_move_that_was_cut_off_is_finished_unless_either_side_has_been_used(used, clock):
    shutil.copytree(used.state, kept := used.folder / "kept")
    for is_used in (False, False, True):
        shutil.rmtree(used.state)
        shutil.copytree(kept, used.state)
        if not is_used:
            assert (await move(used)).rows["messages"] == 2
    with pytest.raises(ConfigError, match="holds a SQLite store"):  # as after a restore, too
        await used.start(f'database = "{used.url}"\n{JOB}')
    await used.start(JOB)
    with pytest.raises(StoreLocked):
        await move(used)
    await used.stop()
    with pytest.raises(Conflict, match="has been used since"):
        await move(used)


async def test_another_store_is_never_overwritten_nor_a_forged_one_moved(used, clock):
    await (other := Site(used.folder / "other", used.url, clock)).open()
    await other.close()
    with pytest.raises(Conflict, match="another store"):
        await move(used)
    Site(used.state, None, clock).tamper("UPDATE messages SET text = 'forged'")
    with pytest.raises(StoreUnusable, match="was not moved"):
        await move(used)
    assert (used.state / "midwatch.db").exists()


async def test_the_old_store_is_kept_whole_though_it_is_being_read_and_is_outdated(used, clock):
    site = Site(used.state, None, clock)
    for statement in undoing(migrations.steps()[-1:]):
        site.tamper(statement)
    site.tamper("UPDATE facts SET value = CAST(value - 1 AS TEXT) WHERE name = 'format'")
    used.file.write_text(f'database = "{used.url}"')
    with closing(apsw.Connection(str(used.state / "midwatch.db"))) as reader:
        reader.execute("SELECT 1 FROM facts").fetchall()
        await asyncio.to_thread(migrate, config=used.file, json=True)
        assert not list(used.state.glob("midwatch.db-*"))
        shutil.copy(used.state / moving.KEPT_AS, alone := used.folder / "alone.db")
    with closing(apsw.Connection(str(alone))) as kept:
        assert kept.execute("SELECT count(*) FROM nodes").get == 0
    assert [each.reason for each in Vault(used.state).snapshots()] == ["before-migration"]
