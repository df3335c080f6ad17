import os
import shutil
from types import SimpleNamespace

import apsw
import pytest

from midwatch.homes import sqlite
from midwatch.witness.results import Result
from midwatch.witness.sources import storage
from tests.support.checks import codes

PAGE = 4_096
HOUR_MS = 3_600_000


class Store:
    def __init__(self, path):
        self.path, self.scan, self.now_ms = path, storage.Scan(), 1_800_000_000_000
        db = apsw.Connection(str(path))
        db.pragma("journal_mode", "wal")
        db.execute("CREATE TABLE a (text); CREATE TABLE notes (text)")
        with db:
            db.executemany("INSERT INTO notes VALUES (?)", [("x" * 100,)] * 3_000)
        db.close()
        self.whole = path.read_bytes()

    def examine(self, after_ms=5_000):
        self.now_ms += after_ms
        self.result = Result()
        storage.examine(self.path, self.scan, self.now_ms, self.result)
        return codes(self.result)

    def overwrite(self, page):
        with self.path.open("r+b") as file:
            file.seek((page - 1) * PAGE)
            file.write(b"\xff" * PAGE)

    def restore(self):
        (copy := self.path.with_name("copy")).write_bytes(self.whole)
        copy.replace(self.path)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "state.db")


@pytest.fixture
def large(store, monkeypatch):
    monkeypatch.setattr(storage, "_WHOLE_BYTES", PAGE)
    monkeypatch.setattr(storage, "_SLICE_ROWS", 500)
    return store


@pytest.mark.parametrize("page", [1, 3, 50])
def test_damage_is_reported_until_the_store_is_restored(store, page):
    assert store.examine() == []
    store.overwrite(page)
    assert store.examine() == ["store-corrupt"]
    since_ms = store.result.findings[0].since_ms
    for after_ms in (1, 1, HOUR_MS, 1):
        assert store.examine(after_ms) == ["store-corrupt"]
        assert store.result.findings[0].since_ms == since_ms
    store.path.write_bytes(store.whole)
    assert store.examine() == []


def test_an_empty_or_missing_store_is_left_to_the_caller(store):
    os.truncate(store.path, 0)
    with pytest.raises(sqlite.Emptied):
        store.examine()
    store.path.unlink()
    with pytest.raises(sqlite.Missing):
        store.examine()


def test_damage_that_a_reader_met_between_two_checks_does_not_recover(store):
    assert store.examine() == []
    store.overwrite(50)
    storage.note_damage(store.path, store.scan, store.now_ms, sqlite.Damaged("bad"), Result())
    assert store.examine(1) == ["store-corrupt"]


def test_a_large_store_is_walked_to_its_damage_which_then_stays(large):
    assert [large.examine() for _ in range(10)] == [[]] * 10
    assert "bit by bit" in large.result.coverage["state.db"]
    large.overwrite(50)
    runs = [bool(large.examine()) for _ in range(20)]
    assert runs == sorted(runs) and all(runs[8:])
    assert large.examine(2 * HOUR_MS) == ["store-corrupt"]
    large.restore()
    assert large.examine() == []


@pytest.mark.parametrize("harm", ["last page", "halved"])
def test_the_first_look_at_a_large_store_finds_damage_at_its_end(large, harm):
    if harm == "halved":
        os.truncate(large.path, len(large.whole) // 2)
    else:
        large.overwrite(len(large.whole) // PAGE)
    assert large.examine() == ["store-corrupt"]


def test_damage_that_the_walk_cannot_see_lasts_an_hour_after_it_was_last_met(large):
    storage.note_damage(large.path, large.scan, large.now_ms, sqlite.Damaged("index"), Result())
    assert all(large.examine() for _ in range(20))
    assert not all(large.examine(HOUR_MS) for _ in range(8))


def test_a_store_that_is_too_slow_to_check_whole_is_walked(store, monkeypatch):
    monkeypatch.setattr(storage, "_WHOLE_WITHIN_S", 0)
    monkeypatch.setattr(sqlite, "_STEPS_PER_LOOK_AT_THE_TIME", 10)
    assert store.examine() == [] and "bit by bit" in store.result.coverage["state.db"]
    store.overwrite(50)
    assert store.examine() == ["store-corrupt"]


def test_a_blocked_checkpoint_is_found_and_clears_on_release(store, monkeypatch):
    monkeypatch.setattr(storage, "_WAL_BACKLOG_BYTES", 1_000_000)
    writer, reader = apsw.Connection(str(store.path)), apsw.Connection(str(store.path))
    writer.execute("PRAGMA synchronous = off; INSERT INTO a VALUES (1)")
    reader.execute("BEGIN; SELECT * FROM a").fetchall()
    writer.execute("INSERT INTO a VALUES (zeroblob(2000000))")
    [(busy, _, _)] = writer.execute("PRAGMA wal_checkpoint(passive)")
    assert not busy  # which is why its owner does not notice
    assert store.examine() == ["wal-growing"]
    reader.close()
    writer.execute("PRAGMA wal_checkpoint(passive)").fetchall()
    assert store.path.with_name("state.db-wal").stat().st_size > 2_000_000
    assert store.examine() == []
    writer.close()


@pytest.mark.parametrize(
    ("free_gb", "minutes", "filling"),
    [
        ([0.1], [0], True),
        ([10, 9, 8, 7], [0, 5, 10, 15], True),
        ([100, 99, 98, 97], [0, 5, 10, 15], False),
        ([50, 50, 5, 5], [0, 5, 10, 15], False),  # one large download
        ([4, 5, 6, 7], [15, 10, 5, 0], False),  # the clock is set back
    ],
)
def test_a_disk_is_filling_when_nearly_full_or_steadily_falling(
    tmp_path, monkeypatch, free_gb, minutes, filling
):
    disk = storage.Disk()
    for gb, minute in zip(free_gb, minutes, strict=True):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, gb=gb: SimpleNamespace(free=gb * 1e9))
        storage.examine_disk(tmp_path, disk, minute * 60_000, result := Result())
    assert codes(result) == ["disk-filling"] * filling
