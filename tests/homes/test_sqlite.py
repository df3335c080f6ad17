"""Reading a live database from outside, with a real second process as its owner."""

import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from midwatch.core import files
from midwatch.homes import sqlite

OWNER = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.executescript("PRAGMA journal_mode = wal; CREATE TABLE t (a); INSERT INTO t VALUES (1)")
print(flush=True)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


class Owner:
    def __init__(self, path):
        pipe = subprocess.PIPE
        command = [sys.executable, "-c", OWNER, path]
        self.path, self.process = path, subprocess.Popen(command, stdin=pipe, stdout=pipe)
        self.process.stdout.readline()

    def do(self, code):
        self.process.stdin.write(code.encode() + b"\n")
        self.process.stdin.flush()
        return self.process.stdout.readline().decode().strip()


@pytest.fixture
def owner(tmp_path):
    owner = Owner(tmp_path / "odd ?name#.db")
    yield owner
    owner.process.kill()
    owner.process.communicate()


def rows(path):
    return sqlite.read(path, lambda db: db.execute("SELECT count(*) FROM t").get)


def snapshot(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


@pytest.mark.parametrize(
    "state", ["pass", "db.close()", "os._exit(0)", "os.unlink(sys.argv[1] + '-shm'); os._exit(0)"]
)
def test_every_commit_is_seen_and_no_byte_changes(owner, tmp_path, state):
    owner.do(state)
    if "_exit" in state:
        owner.process.wait()
    before = snapshot(tmp_path)
    assert rows(owner.path) == 1
    sqlite.wal_backlog_bytes(owner.path)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("sql", ["DELETE FROM t", "VACUUM INTO 'copy'", "ATTACH 'x' AS x"])
def test_nothing_can_be_written(owner, tmp_path, sql, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises((sqlite.Unreadable, apsw.SQLError)):
        sqlite.read(owner.path, lambda db: db.execute("COMMIT;" + sql).fetchall())
    assert snapshot(tmp_path) == before


def test_an_emptied_file_keeps_the_wal_beside_it(owner, tmp_path):
    owner.do("os._exit(0)")
    owner.path.write_bytes(b"")
    before = snapshot(tmp_path)
    with pytest.raises(sqlite.Emptied):
        rows(owner.path)
    assert snapshot(tmp_path) == before


def test_a_read_that_runs_long_is_given_up_and_blocks_no_checkpoint(owner):
    endless = "WITH RECURSIVE n AS (SELECT a FROM t UNION ALL SELECT a FROM n) SELECT max(a) FROM n"
    with pytest.raises(sqlite.TooSlow):
        sqlite.read(owner.path, lambda db: db.execute(endless).get, within_s=0.05)
    owner.do("db.execute('PRAGMA wal_checkpoint(TRUNCATE)')")
    assert owner.path.with_name(owner.path.name + "-wal").stat().st_size == 0


def test_a_blocked_checkpoint_shows_until_its_reader_lets_go(owner):
    with closing(apsw.Connection(str(owner.path))) as reader:
        reader.execute("BEGIN; SELECT * FROM t").fetchall()
        owner.do("db.execute('INSERT INTO t VALUES (zeroblob(6000000))')")
        assert sqlite.wal_backlog_bytes(owner.path) > 6_000_000
    owner.do("db.execute('PRAGMA wal_checkpoint')")
    assert sqlite.wal_backlog_bytes(owner.path) == 0


def test_a_wal_is_never_opened_across_a_shared_folder(owner, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_mounts", (float("inf"), [(str(tmp_path), "virtiofs")]))
    with pytest.raises(sqlite.Unreadable, match="virtiofs"):
        rows(owner.path)


def test_this_processes_own_store_is_left_alone(owner, monkeypatch):
    monkeypatch.setattr(files, "in_use", {owner.path})
    with pytest.raises(sqlite.Unreadable, match="own store"):
        rows(owner.path)
