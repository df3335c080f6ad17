"""A large store that was closed in good order is checked after its start, and any other before."""

import asyncio
import os
import shutil
import threading
from contextlib import closing

import apsw
import pytest

from midwatch.core.errors import StoreUnusable
from midwatch.store import late_check, migrations, opening, sqlite
from tests.store.conftest import Site

ENDLESS = "WITH RECURSIVE n (i) AS (VALUES (1) UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


@pytest.fixture
async def db(rig, monkeypatch):
    """Of a gateway that is running."""
    monkeypatch.setattr(sqlite, "_FULL_CHECK_BYTES", 0)
    await rig.start("")
    await rig.ask("hello")
    return rig.folder / "gateway-state/midwatch.db"


@pytest.fixture
def endless(db, monkeypatch):
    """Once `on` is set, a check of the pages goes on until it is interrupted."""
    real, on, began = sqlite.SqliteConnection.check_pages, threading.Event(), threading.Event()

    def check_pages(connection):
        if on.is_set():
            began.set()
            connection.run_schema(ENDLESS)
        return real(connection)

    monkeypatch.setattr(sqlite.SqliteConnection, "check_pages", check_pages)
    return on, began


def is_sealed(db):
    return opening.is_sealed(sqlite.Sqlite(db), db.parent)


def tamper(db, sql="DELETE FROM sends"):
    with closing(apsw.Connection(str(db))) as connection:
        connection.execute(sql).fetchall()


def spoil_a_page(db):
    with closing(apsw.Connection(str(db))) as connection:
        page = connection.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'notes'").get
    with db.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xa5" * 4096)


def spoil_and_put_the_time_back(db):
    before = db.stat()
    spoil_a_page(db)
    os.utime(db, ns=(before.st_atime_ns, before.st_mtime_ns))


def swap_for_a_spoilt_copy(db):
    spoil_and_put_the_time_back(copy := shutil.copy2(db, db.with_name("copy")))
    copy.replace(db)


def tamper_only_in_the_wal(db):
    with closing(apsw.Connection(str(db))) as connection:
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        connection.execute("DELETE FROM sends")


def unseen(damage, db):
    """As a failing disk does it: the seal still fits."""
    damage(db)
    marker = opening.read_marker(db.parent)
    sealed = opening.seal.make(sqlite.Sqlite(db))
    opening.save_marker(db.parent, opening.Marker(marker.id, marker.journal_seq, sealed=sealed))


@pytest.mark.parametrize(
    "damage", [tamper, spoil_and_put_the_time_back, swap_for_a_spoilt_copy, tamper_only_in_the_wal]
)
async def test_any_touch_breaks_the_seal_so_that_damage_is_refused_unchanged(rig, db, damage):
    await rig.stop()
    assert is_sealed(db)
    damage(db)
    before = db.read_bytes()
    with pytest.raises(StoreUnusable, match="Nothing was changed"):
        await rig.start()
    assert db.read_bytes() == before


@pytest.mark.parametrize(("damage", "cause"), [(tamper, "receipt"), (spoil_a_page, "damaged")])
async def test_unseen_damage_stops_the_gateway_and_the_next_start_refuses(rig, db, damage, cause):
    await rig.stop()
    unseen(damage, db)
    await rig.start()
    running, rig.task = rig.task, None
    with pytest.raises(StoreUnusable, match=f"{cause}.*found after the start"):
        await running
    with pytest.raises(StoreUnusable, match=f"(?s){cause}.*Nothing was changed"):
        await rig.start()


async def test_a_command_and_a_migration_check_first_in_spite_of_a_seal(rig, db, monkeypatch):
    await rig.stop()
    unseen(spoil_a_page, db)
    with pytest.raises(StoreUnusable, match="Nothing was changed"):
        await Site(db.parent, None, rig.clock).open()
    (step := rig.folder / "next.sql").write_text("ALTER TABLE messages ADD COLUMN extra TEXT;")
    released = migrations.steps()
    monkeypatch.setattr(migrations, "steps", lambda *_: [*released, step])
    assert is_sealed(db)
    with pytest.raises(StoreUnusable, match="Nothing was changed"):
        await rig.start()


async def test_the_seal_is_gone_while_it_runs_and_is_renewed_once_the_check_has_passed(rig, db):
    await rig.stop()
    await rig.start()
    assert opening.read_marker(db.parent).sealed is None
    await rig.ask("again")
    await rig.stop()
    assert is_sealed(db)


async def test_a_small_store_is_never_sealed(rig):
    await (await rig.start("")).stop()
    assert opening.read_marker(rig.folder / "gateway-state").sealed is None


async def test_a_seal_from_the_same_tick_as_the_last_write_does_not_count(rig, db):
    await rig.stop()
    os.utime(db.with_name("store.json"), ns=(0, db.stat().st_ctime_ns))
    assert not is_sealed(db)


async def test_neither_work_nor_a_stop_waits_for_the_check_and_no_seal_is_left(rig, db, endless):
    on, began = endless
    await rig.stop()
    on.set()
    await rig.start()
    await asyncio.to_thread(began.wait)
    for text in ("one", "two"):
        assert (await rig.parts.wait(await rig.submit(text))).state == "answered"
        await rig.store.housekeep()
    assert not await rig.problems()
    running, rig.task = rig.task, None
    rig.service.stop()
    await running
    assert not is_sealed(db)


async def test_the_check_gives_way_to_a_growing_wal_and_is_made_later(
    rig, db, endless, monkeypatch, caplog
):
    on, _ = endless
    await rig.stop()
    on.set()
    with monkeypatch.context() as patch:
        patch.setattr(late_check, "MOST_WAL_BYTES", 0)
        await rig.start()
        await rig.clock.until(lambda: "store.check_postponed" in caplog.text)
    on.clear()
    await rig.clock.run(61)
    await rig.stop()
    assert is_sealed(db)
