import shutil
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from midwatch.core.errors import ConfigError, InvalidInput, StoreLocked, StoreRefused, StoreUnusable
from midwatch.core.types import Attachment
from midwatch.server.place import Place
from midwatch.store import migrations, mounts, store
from tests.store.conftest import Site, answer, inbound


async def used_and_closed(site):
    await site.open()
    await site.store.accept([inbound("x" * 500, f"c{n}") for n in range(100)])
    await site.close()
    return site.folder / "midwatch.db"


def overwrite(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * 4096)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.stat().st_size}


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda db: db.unlink(), id="missing"),
        pytest.param(lambda db: db.write_bytes(b""), id="emptied"),
        pytest.param(lambda db: db.write_bytes(db.read_bytes()[:100_000]), id="halved"),
        pytest.param(lambda db: overwrite(db, 0), id="header"),
        pytest.param(lambda db: overwrite(db, 4096 * 40), id="page"),
        pytest.param(
            lambda db: (db.unlink(), apsw.Connection(str(db)).execute("CREATE TABLE t (x)")),
            id="someone else's",
        ),
    ],
)
async def test_a_damaged_store_is_refused_with_advice_and_its_bytes_are_kept(sqlite, damage):
    damage(await used_and_closed(sqlite))
    before = contents(sqlite.folder)
    for _ in range(2):
        with pytest.raises(StoreUnusable, match=r"(?s)Nothing was changed.*backup"):
            await sqlite.open()
    assert before.items() <= contents(sqlite.folder).items()


async def test_a_damaged_marker_is_refused_without_blaming_the_store(sqlite):
    (marker := (await used_and_closed(sqlite)).with_name("store.json")).write_text("{")
    with pytest.raises(ConfigError, match="delete it"):
        await sqlite.open()
    marker.unlink()
    await sqlite.open()


async def test_an_emptied_file_does_not_cost_us_the_wal_beside_it_even_with_no_marker(sqlite):
    db = await used_and_closed(sqlite)
    db.write_bytes(b"")
    (sqlite.folder / "store.json").unlink()
    (wal := db.with_name("midwatch.db-wal")).write_bytes(b"the latest commits")
    with pytest.raises(StoreUnusable, match="emptied"):
        await sqlite.open()
    assert wal.read_bytes() == b"the latest commits"


async def test_an_older_copy_is_refused_until_the_operator_accepts_its_age(sqlite, tmp_path):
    db = await used_and_closed(sqlite)
    shutil.copy(db, tmp_path / "backup")
    await used_and_closed(sqlite)
    shutil.copy(tmp_path / "backup", db)
    with pytest.raises(StoreUnusable, match="lost its latest records"):
        await sqlite.open()
    (sqlite.folder / "store.json").unlink()
    await sqlite.open()
    assert len(await sqlite.states()) == 100


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("DELETE FROM messages", "0 messages are queued, where 1 should be"),
        ("UPDATE messages SET head_at = NULL", "has no first message"),
        ("DELETE FROM journal WHERE seq = 2", "not its recorded head"),
        ("DELETE FROM journal; DELETE FROM chains", "lost its latest records"),
        ("DROP TABLE history", "damaged"),
        ("DROP TABLE facts", "damaged"),
    ],
)
async def test_a_store_whose_tables_make_no_sense_is_refused(site, sql, cause):
    await site.accept()
    await site.close()
    site.tamper(sql)
    with pytest.raises(StoreUnusable, match=cause):
        await site.open()


async def test_a_new_database_does_not_pass_for_the_one_that_was_here(postgres_server, sqlite):
    await used_and_closed(sqlite)
    sqlite.url = postgres_server.new_database()
    with pytest.raises(ConfigError, match=r"holds a SQLite store.*midwatch migrate"):
        await sqlite.open()


async def test_a_second_gateway_in_one_folder_is_refused(site):
    second = Site(site.folder, site.url, site.clock)
    with pytest.raises(StoreLocked, match="another gateway"):
        await second.open()
    assert await site.accept()


async def test_a_store_from_a_newer_release_is_left_alone(site):
    await site.close()
    site.tamper("UPDATE facts SET value = '99' WHERE name = 'format'")
    with pytest.raises(ConfigError, match="newer Midwatch"):
        await site.open()


async def test_a_migration_happens_whole_or_not_at_all(site, tmp_path, monkeypatch):
    message_id = await site.accept()
    step, released = tmp_path / "next.sql", migrations.steps()
    monkeypatch.setattr(migrations, "steps", lambda *_: [*released, step])
    step.write_text("ALTER TABLE messages ADD COLUMN extra TEXT; SELECT * FROM missing;")
    with pytest.raises(StoreUnusable):
        await site.open()
    step.write_text("ALTER TABLE messages ADD COLUMN extra TEXT;")
    await site.open()
    await site.open()  # and only once
    site.tamper("UPDATE messages SET extra = 'new'")
    assert (await site.get(message_id)).text == "hello"


@pytest.mark.parametrize("kind", ["virtiofs", "9p", "nfs", "nfs4", "cifs", "fuse.sshfs"])
async def test_a_shared_file_system_is_refused_before_the_first_open(sqlite, monkeypatch, kind):
    table = [("/", "ext4"), (str(sqlite.folder.parent), kind)]
    monkeypatch.setattr(mounts, "mount_table", lambda: table)
    with pytest.raises(ConfigError, match=f"{kind}.*local disk"):
        await sqlite.open()
    assert not list(sqlite.folder.glob("midwatch.db*"))

    table.append((str(sqlite.folder), "ext4"))  # a local mount nested inside it
    await sqlite.open()
    assert (sqlite.folder / "midwatch.db-wal").exists()


def test_the_mount_is_found_through_links_and_not_by_a_common_prefix(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "nfs")
    table = [("/", "ext4"), (str(tmp_path / "nfs"), "nfs")]
    assert mounts.unsafe_file_system(tmp_path / "link" / "db", table) == "nfs"
    assert mounts.unsafe_file_system(tmp_path / "nfs-not" / "db", table) is None
    assert any(point == "/" for point, _ in mounts.mount_table())


async def test_a_store_deleted_under_a_running_gateway_is_noticed_and_rescued(sqlite):
    await sqlite.open()
    message_id = await sqlite.accept("precious")
    shutil.rmtree(sqlite.folder)
    for _ in range(2):
        with pytest.raises(StoreUnusable, match="deleted or replaced"):
            await sqlite.accept("never acknowledged")
    await sqlite.close()
    (sqlite.folder / "midwatch.db.rescued-1").rename(sqlite.folder / "midwatch.db")
    await sqlite.open()
    assert (await sqlite.get(message_id)).text == "precious"


async def test_a_pinned_reader_is_noticed_bounds_the_wal_and_is_forgotten_on_release(
    sqlite, monkeypatch
):
    monkeypatch.setattr(store, "WAL_LIMIT_BYTES", 20_000_000)
    await sqlite.open()
    with closing(apsw.Connection(str(sqlite.folder / "midwatch.db"))) as reader:
        reader.execute("BEGIN; SELECT count(*) FROM messages").fetchall()
        with pytest.raises(StoreRefused, match="WAL is at its limit"):
            for _ in range(10):
                await sqlite.accept(files=(Attachment("big", bytes(5_000_000)),))
                await sqlite.store.housekeep()
        assert sqlite.store.condition.checkpoint_blocked
    await sqlite.store.housekeep()
    assert sqlite.store.condition.wal_bytes < 1_000_000
    assert not sqlite.store.condition.checkpoint_blocked
    assert await sqlite.accept()


async def test_nothing_that_reads_drops_the_locks_of_a_write_in_progress(sqlite):
    await sqlite.open()
    await sqlite.accept()
    await sqlite.turn(answer())
    path = sqlite.folder / "midwatch.db"
    writer = sqlite.store._db._db
    writer.execute("BEGIN IMMEDIATE")

    await sqlite.store.read.overview()
    await sqlite.store.read.verify()
    async with Place(state=sqlite.folder).read() as reader:
        await reader.verify()
    for file in sqlite.folder.glob("midwatch.db*"):
        with pytest.raises(InvalidInput, match="open store"):
            Attachment.from_path(file)

    outsider = f"import apsw; apsw.Connection({str(path)!r}).execute('BEGIN IMMEDIATE')"
    result = subprocess.run([sys.executable, "-c", outsider], capture_output=True, text=True)
    writer.execute("ROLLBACK")
    assert "BusyError" in result.stderr


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM sends",
        "UPDATE sends SET notice = 1",
        "UPDATE sends SET state = 'unknown', receipt = NULL WHERE text = 'second'",
    ],
)
async def test_an_answer_without_a_receipt_for_each_part_is_a_fault(site, sql):
    await site.accept()
    await site.turn(answer("first", "second"))
    site.tamper(
        "INSERT INTO sends (seq, message, notice, channel, conversation, chat, state, in_line, "
        "reply_to, text) SELECT 999, id, 1, channel, conversation, chat, 'unknown', 0, '', '' "
        "FROM messages"
    )
    assert await site.faults() == []  # a notice needs none
    site.tamper(sql)
    assert "lacks a receipt" in (await site.faults())[0]
