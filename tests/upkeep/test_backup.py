import errno
import itertools
import os
import shutil
import stat
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import apsw
import psutil
import pytest

from midwatch.core.errors import Conflict, NotFound
from midwatch.upkeep import owners, sidecars
from midwatch.upkeep.snapshots import tree
from midwatch.upkeep.snapshots.manifest import BadSnapshot
from midwatch.upkeep.snapshots.restore import interrupted, restore
from midwatch.upkeep.snapshots.take import back_up, read_back
from midwatch.upkeep.snapshots.vault import Vault
from tests.support.process import COMMAND
from tests.upkeep.folders import (
    ODD_NAMES,
    contents,
    damage,
    database,
    killed_at_each_step,
    picture,
    rows,
    some_steps_or_all,
)
from tests.upkeep.scratches import midwatch

WRITER = """
import apsw, sys
db = apsw.Connection(sys.argv[1]); db.set_busy_timeout(9999); db.pragma("synchronous", "off")
db.pragma("journal_mode", sys.argv[2])
db.execute("CREATE TABLE a (x); CREATE TABLE b (x)")
print(flush=True)
while True:
    with db:
        db.execute("INSERT INTO a VALUES (randomblob(99)); INSERT INTO b VALUES (1)")
    __import__("time").sleep(0.001)
"""


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "my home").mkdir()
    (home / "notes").mkdir()
    (home / "notes/plan.md").write_text("the plan")
    database(home / "data.db").close()
    return home


@pytest.fixture
def vault(home):
    return Vault(home)


def backup(vault, keep=7, **options):
    return back_up(vault, keep, **options)


def test_a_restore_gives_back_every_name_byte_mode_and_time_and_can_be_undone(home, vault):
    for name in ODD_NAMES:
        (home / name).mkdir()
        (home / name / name).write_bytes(os.fsencode(name))
    (home / "empty").mkdir(mode=0o750)
    (home / "run.sh").touch(mode=0o755)
    (home / "out").symlink_to("/nowhere")
    (home / "in").symlink_to("notes")
    os.mkfifo(home / "pipe")
    before = picture(home)
    snapshot = backup(vault)
    assert picture(home) == before and snapshot.notes == [
        "out is a link to /nowhere, which is not in the snapshot"
    ]

    shutil.rmtree(home / ODD_NAMES[2])
    (outside := home.parent / "outside").mkdir()
    shutil.rmtree(home / "notes")
    (home / "notes").symlink_to(outside)
    (home / "in").unlink()
    (home / "in/deep").mkdir(parents=True)
    (home / "in/deep/new work").write_text("precious")
    (home / "run.sh").chmod(0o600)
    damage(home / "data.db")
    changed = picture(home)
    done = restore(vault, snapshot)
    assert picture(home) == before and not any(outside.iterdir())
    restore(vault, vault.find(done.set_aside))
    assert picture(home) == changed and vault.find(None) == snapshot


def test_backups_are_private_and_share_what_has_not_changed(home, vault):
    first = backup(vault)
    file = home / "notes/plan.md"
    times = file.stat()
    file.write_text("THE PLAN")
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    second = backup(vault)
    one, two = vault.files(first), vault.files(second)
    assert (one / "data.db").samefile(two / "data.db") and second.new_bytes == 8
    assert (two / "notes/plan.md").read_text() == "THE PLAN"
    kept = [path for path in (vault.path, *vault.path.rglob("*")) if path.name != "lock"]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in kept)


def test_rows_that_are_only_in_a_wal_are_kept_and_a_stale_wal_is_not_left(home, vault):
    db = database(home / "data.db", 7)
    shutil.copytree(home, crashed := home.parent / "crashed")
    db.close()
    vault = Vault(crashed)
    snapshot = backup(vault)
    assert vault.entries(snapshot)["data.db"].rows == {'my "notes"': 57}
    restore(vault, snapshot)
    assert not list(crashed.glob("*.db-*")) and rows(crashed / "data.db") == 57


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_a_database_that_is_being_written_is_copied_at_one_moment(home, vault, mode):
    command = [sys.executable, "-c", WRITER, home / "live.db", mode]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            for _ in range(4):
                counts = vault.entries(snapshot := backup(vault))["live.db"].rows
                assert counts["a"] == counts["b"] and not snapshot.damaged
            with pytest.raises(Conflict, match=f"pid {writer.pid}"):
                restore(vault, snapshot)
            assert writer.poll() is None
        finally:
            writer.kill()


def test_a_transaction_that_a_crash_cut_off_is_kept_with_its_journal(home, vault):
    (db := database(file := home / "old.db", 500, wal=False)).pragma("cache_size", 1)
    db.execute('BEGIN; DELETE FROM "my ""notes""" WHERE rowid > 1')
    shutil.copytree(home, crashed := home.parent / "crashed")
    db.close()
    snapshot = backup(vault := Vault(crashed))
    shutil.rmtree(crashed)
    restore(vault, snapshot)
    assert not snapshot.damaged and rows(crashed / file.name) == 500


@pytest.mark.parametrize("fault", ["unreadable", "miswritten", "no room"])
def test_an_incomplete_snapshot_is_an_error_and_evicts_nothing(home, vault, monkeypatch, fault):
    good = backup(vault, keep=1)
    (home / "new").write_text("new")
    reading, sync_all = tree.reading, tree.sync_all

    def unreadable(file):
        if file == home / "new":
            raise OSError(errno.EIO, "Input/output error", str(file))
        return reading(file)

    def miswritten(place, paths):
        (place / "files/new").chmod(0o600)
        (place / "files/new").write_text("old")
        sync_all(place, paths)

    if fault == "no room":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1e9, free=1e6))
    else:
        name, fake = ("reading", unreadable) if fault == "unreadable" else ("sync_all", miswritten)
        monkeypatch.setattr(tree, name, fake)
    with pytest.raises(BadSnapshot, match="free" if fault == "no room" else "new"):
        backup(vault, keep=1)
    assert [path.name for path in vault.path.iterdir() if path.is_dir()] == [good.id]


@pytest.mark.parametrize("harm", [damage, lambda file: file.write_bytes(b"")])
def test_a_snapshot_of_a_damaged_database_does_not_count(home, vault, harm):
    good = backup(vault, keep=1)
    harm(home / "data.db")
    for _ in range(3):
        assert backup(vault, keep=1).damaged[0].startswith("data.db: ")
    assert vault.find(None) == good and len(vault.snapshots()) == 2
    (home / "data.db").rename(home / "data.db.malformed-backup")
    assert not backup(vault).damaged


def test_the_last_snapshot_before_a_loss_outlives_the_empty_ones(home, vault):
    backup(vault, keep=2)
    last = backup(vault, keep=2)
    (home / "data.db").unlink()
    database(home / "data.db", 1).close()
    assert backup(vault, keep=2).shrunk == ["data.db: from 50 rows to 1"]
    later = [backup(vault, keep=2) for _ in range(3)]
    assert vault.snapshots() == [last, *later[1:]]
    assert (vault.path / "log.jsonl").read_text().count('"removed"') == 3


def test_a_copy_that_has_rotted_is_found_never_shared_and_never_restored(home, vault):
    first = backup(vault)
    (copy := vault.files(first) / "notes/plan.md").chmod(0o600)
    copy.write_text("the plam")
    second = backup(vault)
    assert len(read_back(vault, first)) == 1 and read_back(vault, second) == []
    (home / "notes/plan.md").write_text("newer")
    before = contents(home)
    with pytest.raises(BadSnapshot, match=r"plan\.md does not match"):
        restore(vault, first)
    assert contents(home) == before and not vault.unfinished()


def test_what_was_left_out_is_left_alone(home, vault):
    (home / "notes/a.log").write_text("old")
    snapshot = backup(vault, exclude=["*.log", "/cache"])
    (home / "cache").mkdir()
    (home / "later").mkdir()
    for name in ("notes/a.log", "cache/x", "later/b.log"):
        (home / name).write_text("new")
    before = contents(home)
    restore(vault, snapshot)
    assert contents(home) == before and snapshot.files == 2


@pytest.mark.parametrize(("pattern", "expected"), [("*-wal", 50), ("*.db", 55)])
def test_a_wal_is_never_parted_from_its_database(home, vault, pattern, expected):
    def crash_after(statement):
        with closing(database(home / "data.db", 0)) as db:
            db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            db.execute(statement)

    crash_after("CREATE TABLE other (x)")
    snapshot = backup(vault, exclude=[pattern])
    database(home / "data.db", 10).close()
    crash_after('DELETE FROM "my ""notes""" WHERE rowid > 55')
    restore(vault, snapshot)
    assert rows(home / "data.db") == expected


def test_a_pattern_that_is_not_utf8_still_holds_at_the_restore(home, vault):
    (home / ODD_NAMES[2]).write_text("left out")
    restore(vault, backup(vault, exclude=[ODD_NAMES[2]]))
    assert (home / ODD_NAMES[2]).exists()


def test_another_programs_gateway_lock_does_not_cost_it_its_turns(home, vault):
    (home / "gateway.lock").touch()
    (home / "notes").rename(home / "turns")
    assert "turns/plan.md" in vault.entries(backup(vault))


def test_backups_of_an_emptied_folder_do_not_evict_the_last_full_one(home, vault):
    (home / "data.db").unlink()
    full = backup(vault, keep=1)
    shutil.rmtree(home / "notes")
    assert "is empty" in backup(vault, keep=1).shrunk[0]
    empty = backup(vault, keep=1)
    assert vault.snapshots() == [full, empty]


def test_what_is_in_the_way_never_stops_a_restore_halfway(home, vault):
    snapshot, before = backup(vault, exclude=["*.log"]), contents(home)
    shutil.rmtree(home / "notes")
    os.mkfifo(home / "notes")
    (home / "data.db").unlink()
    (home / "data.db").mkdir()
    (log := home / "data.db/a.log").write_text("in no snapshot")
    with pytest.raises(Conflict, match=r"a\.log is in the way"):
        restore(vault, snapshot)
    assert not vault.unfinished()
    log.unlink()
    restore(vault, snapshot)
    assert contents(home) == before


def test_a_writer_is_seen_though_its_log_may_not_be_and_a_reader_is_none(home, monkeypatch):
    def denied(process):
        raise psutil.AccessDenied(process.pid)

    monkeypatch.setattr(psutil.Process, "open_files", denied)
    for mode, count in ("a", 1), ("r", 0):
        with (home / "notes/plan.md").open(mode) as file:
            user = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[file.fileno()])
        with user:
            assert len(owners.owners(home)) == count


def test_an_agent_cannot_restore_a_database_from_under_itself(home, vault):
    backup(vault)
    with closing(database(home / "data.db", 1)):
        done = subprocess.run([*COMMAND, "restore", home], capture_output=True, text=True)
    assert done.returncode == 2 and f"pid {os.getpid()}" in done.stderr


@pytest.mark.parametrize("words", [["restore", ""], ["backup", ".", "--to", ""], ["doctor", ""]])
def test_an_empty_path_is_not_the_working_directory(home, vault, monkeypatch, words):
    monkeypatch.chdir(home)
    only = backup(vault)
    assert midwatch(*words).code == 2 and vault.snapshots() == [only]


def test_a_lost_folder_comes_back_from_another_place_and_two_are_not_mixed(home, tmp_path):
    before = picture(home)
    snapshot = backup(far := Vault(home, tmp_path / "disk"))
    (twin := tmp_path / "other" / home.name).mkdir(parents=True)
    with pytest.raises(Conflict, match="holds the backups of"):
        backup(Vault(twin, tmp_path / "disk"))
    restore(Vault(tmp_path / "new", far.path), snapshot)
    assert picture(tmp_path / "new") == before
    with pytest.raises(NotFound):
        backup(Vault(tmp_path / "mistyped"))


@some_steps_or_all
def test_a_kill_at_any_step_of_a_backup_leaves_a_good_one(home, tmp_path, stride):
    places = (tmp_path / str(number) for number in itertools.count())

    def prepare():
        backup(vault := Vault(home, next(places)))
        return vault

    for vault in killed_at_each_step(
        prepare, lambda v: backup(Vault(home, v.path), keep=1), stride
    ):
        assert vault.good() and not any(read_back(vault, each) for each in vault.snapshots())
        backup(vault, keep=1)
        assert len(list(vault.path.glob("0*"))) == 1


@some_steps_or_all
def test_a_kill_at_any_step_of_a_restore_loses_no_byte(home, tmp_path, monkeypatch, stride):
    monkeypatch.setattr(owners, "_writers", lambda folder: ())
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    places, old = (tmp_path / str(number) for number in itertools.count()), contents(home)

    def prepare():
        backup(vault := Vault(shutil.copytree(home, next(places))))
        shutil.rmtree(vault.folder / "notes")
        (vault.folder / "notes").write_text("now a file")
        for name in ("data.db", "data.db-wal"):
            (vault.folder / name).write_text("ruined")
        return vault, contents(vault.folder)

    def work(prepared):
        restore(vault := Vault(prepared[0].folder), vault.find(None))

    for vault, new in killed_at_each_step(prepare, work, stride):
        now = {
            name: each for name, each in contents(vault.folder).items() if tree.STAGING not in name
        }
        assert "data.db-wal" not in now or now["data.db"] == b"ruined"
        if now not in (old, new):
            with pytest.raises(Conflict, match="unfinished"):
                backup(vault)
        done = restore(*interrupted(vault) or (vault, vault.find(None)))
        assert contents(vault.folder) == old
        restore(vault, vault.find(done.set_aside))
        assert contents(vault.folder) == new


def test_the_commands(home):
    (home / ODD_NAMES[2]).symlink_to("/nowhere")
    assert midwatch("restore", home).code == 2
    assert "read back" in midwatch("backup", home).out
    damage(home / "data.db")
    failed = midwatch("backup", home, "--json")
    assert failed.code == 1 and "bad\\xff" in failed.json["notes"][0]
    assert "DAMAGED data.db" in midwatch("backup", "list", home).out
    assert "What was there is now snapshot 0003" in midwatch("restore", home).out
    assert midwatch("backup", "verify", home).code == 0 and rows(home / "data.db") == 50


def test_commits_behind_a_bad_part_of_a_wal_are_kept_and_reported(home, vault):
    with closing(database(home / "other.db")) as db:
        db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        db.execute('INSERT INTO "my ""notes""" VALUES (1);' * 3)
    damage(wal := home / "other.db-wal")
    snapshot = backup(vault)
    assert "bad part of its WAL" in snapshot.damaged[0]
    assert (vault.files(snapshot) / wal.name).read_bytes() == wal.read_bytes()


def test_a_wal_that_grows_faster_than_it_is_read_does_not_hold_up_a_backup(
    home, vault, monkeypatch
):
    summed, frames = sidecars._summed, itertools.count()

    def outrun(*args):
        assert next(frames) < 100, "it is still reading"
        db.execute('INSERT INTO "my ""notes""" VALUES (1);' * 2)
        return summed(*args)

    with closing(database(home / "other.db")) as db:
        db.pragma("wal_autocheckpoint", 0)  # as when a reader blocks checkpoints
        db.pragma("synchronous", "off")
        db.execute('INSERT INTO "my ""notes""" VALUES (1);' * 200)
        monkeypatch.setattr(sidecars, "_summed", outrun)
        snapshot = backup(vault)
        assert not snapshot.damaged
        assert rows(vault.files(snapshot) / "other.db") == rows(home / "other.db")
