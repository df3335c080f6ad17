import asyncio
import io
import json
import shutil
from contextlib import closing

import apsw
import pytest

from midwatch import Attachment, ConfigError, Conflict
from midwatch.cli import backup
from midwatch.cli.migrate import migrate
from midwatch.core.errors import InvalidInput, StoreLocked, StoreUnusable
from midwatch.server.place import locate
from midwatch.store import export, halts, migrations, moving
from midwatch.upkeep.snapshots.vault import Vault
from tests.background.support import job, listed
from tests.store.conftest import Site
from tests.support.checks import Watched, codes
from tests.support.formats import undoing
from tests.support.process import midwatch
from tests.support.rig import HEAD, READ, replies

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
    with pytest.raises(ConfigError, match="Put `database` in the config"):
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


async def test_an_export_is_the_same_after_the_move(used):
    def rows():
        export.export(locate(used.file).store(), used.state, out := io.BytesIO())
        lines = map(json.loads, out.getvalue().splitlines()[1:-1])
        return [line for line in lines if line["table"] != "halts"]  # files, on SQLite

    before = rows()
    await move(used)
    used.file.write_text(f'database = "{used.url}"')
    assert rows() == before and "files" in {line["table"] for line in before}
    with pytest.raises(InvalidInput, match="already on PostgreSQL"):
        await move(used)


async def test_backup_and_restore_say_that_they_leave_postgresql_alone(used, capsys):
    async def said(command, *args):
        await asyncio.to_thread(command, used.file, *args)
        return " ".join(capsys.readouterr().out.split())

    assert "PostgreSQL" not in await said(backup.backup)
    await move(used)
    taken, restored = await said(backup.backup), await said(backup.restore)
    assert "is NOT in the snapshot" in taken and "was NOT put back" in restored
    assert "rows to 0" not in taken + restored
    assert "had moved to PostgreSQL, which is unchanged" in await said(backup.restore, "1")
    await used.start(JOB)
    assert await used.all() == used.before


async def test_a_witness_follows_the_move_and_judges_schedules_there(used, clock):
    table = f'kind = "midwatch"\nhome = "gateway-state"\ntoken = "{READ}"'
    watched = Watched(used.folder, clock, table)
    assert codes(await watched()) == ["process-dead"]
    await move(used)
    assert codes(await watched()) == ["process-dead"]
    head = f'database = "{used.url}"\n'
    await used.start(head + JOB + job("mended", every="24h") + job("left", every="48h"))
    assert (codes(result := await watched()), result.doubts) == ([], [])
    await used.stop()
    await used.start(head + JOB + job("mended", cron="never"))
    await clock.settle()
    clock.skip(24 * 3_600 + 61)  # in which its ticker does not run
    found = {(each.code, each.subject) for each in (await watched()).findings}
    assert found >= {
        ("job-missed", "digest"),
        ("schedule-broken", "mended"),
        ("schedule-gone", "left"),
    }
    await clock.run(5)
    assert "job-missed" not in codes(await watched())
    assert len(list(used.folder.glob("witness-state/it/journal-*.db"))) == 1
