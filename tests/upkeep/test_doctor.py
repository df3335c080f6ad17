import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from itertools import count

import apsw
import psutil
import pytest

from midwatch.cli.doctor import doctor
from midwatch.core.errors import Conflict
from midwatch.homes import sqlite
from midwatch.upkeep.doctor import draft
from midwatch.upkeep.doctor.examine import examine
from midwatch.upkeep.doctor.repair import repair
from midwatch.upkeep.snapshots.restore import restore
from midwatch.upkeep.snapshots.take import back_up
from midwatch.upkeep.snapshots.vault import Vault
from tests.support.process import midwatch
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
from tests.upkeep.scratches import Scratch

SECRET = "sk-very-secret"


def hermes(home):
    """As a kill leaves it: 50 rows in the file, and 10 more only in its WAL."""
    home.mkdir()
    (home / "config.yaml").write_text("model: x\nretired_key: ${FROM_ENV}\n")
    (home / "auth.json").write_text(json.dumps({"key": SECRET}))
    database(home / "state.db").close()
    with closing(database(home / "state.db", 10)) as db:
        db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    (home / "state.db").chmod(0o640)
    return home


@pytest.fixture(autouse=True)
def other_processes(monkeypatch):
    """Looking through every process on the machine is most of a small repair's time."""
    others = []
    monkeypatch.setattr("psutil.process_iter", lambda: others)
    return others


@pytest.fixture
def home(tmp_path):
    return hermes(tmp_path / "my home")


@pytest.fixture
def run(capfdbinary):
    def run(folder, **flags):
        code = doctor(folder, json=True, **flags)
        return code, json.loads(capfdbinary.readouterr().out)

    return run


def codes(report):
    return [(each["code"], os.path.basename(each["subject"])) for each in report["findings"]]  # noqa: PTH119


def test_a_healthy_folder_is_left_alone_even_by_a_repair(home, run):
    (home / "Thumbs.db").write_bytes(b"not ours" * 999)
    before = picture(home.parent)
    code, report = run(home, repair=True, yes=True)
    assert (code, report["databases"], report["settings"], report["repaired"]) == (0, 1, 2, [])
    assert picture(home.parent) == before and "Thumbs.db is not SQLite" in report["notes"][0]


@pytest.mark.parametrize("flags", [{}, {"repair": True}])
def test_it_only_reads_unless_a_repair_is_agreed(home, run, flags):
    damage(home / "state.db")
    before = picture(home.parent)
    code, report = run(home, **flags)
    assert (code, codes(report)) == (1, [("store-corrupt", "state.db")])
    assert f"midwatch doctor '{home}' --repair" in report["findings"][0]["action"]
    assert picture(home.parent) == before


@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("\n", 1), ("", 1)])
def test_a_person_is_shown_the_plan_and_asked(home, monkeypatch, capsys, answer, code):
    damage(home / "state.db")
    monkeypatch.setattr(sys, "stdin", terminal := io.StringIO(answer))
    terminal.isatty = lambda: True
    assert doctor(home, repair=True) == code
    said = capsys.readouterr()
    assert f"Replace {home / 'state.db'}" in said.err and "[y/N]" in said.err
    assert ("52 rows saved, at least 1 lost" in said.out) == (code == 0)
    assert Vault(home).path.exists() == (code == 0)


async def test_a_repair_saves_rows_touches_nothing_else_and_can_be_undone(home):
    backup = back_up(vault := Vault(home), 7)
    damage(home / "state.db")
    before = picture(home)
    done = await midwatch("doctor", home, "--repair", "--yes", "--json", cwd=home.parent)
    (repaired,) = done.json["repaired"]
    (table,) = repaired["tables"]
    assert done.code == 0 and not repaired["is_whole"] and table["lost"] is None
    after = picture(home)
    assert after.keys() == {".", "state.db", "auth.json", "config.yaml"}
    assert all(after[name] == before[name] for name in ("auth.json", "config.yaml"))
    assert after["state.db"][0] == before["state.db"][0]
    assert table["saved"] == rows(home / "state.db") == 52
    assert vault.find(None) == backup
    restore(vault, vault.find(repaired["snapshot"]))
    assert picture(home) == before


@some_steps_or_all
def test_a_kill_at_any_step_loses_nothing_and_the_next_run_finishes(tmp_path, monkeypatch, stride):
    damage((model := hermes(tmp_path / "model")) / "state.db")
    before, numbers, halfway = contents(model), count(), 0
    monkeypatch.setattr(os, "fsync", lambda _: None)  # a kill does not lose the kernel's cache

    def prepare():
        return shutil.copytree(model, tmp_path / str(next(numbers)))

    for vault in map(
        Vault, killed_at_each_step(prepare, lambda folder: repair(Vault(folder)), stride)
    ):
        file = vault.folder / "state.db"
        if not vault.snapshots():
            assert contents(vault.folder) == before
            continue
        halfway += b"being repaired" in file.read_bytes()
        assert examine(vault).verdict == "failing"
        (repaired,), after = repair(vault)
        assert after.verdict == "ok" and repaired.tables[0].saved == rows(file) == 52
        assert contents(vault.files(vault.find(repaired.snapshot))) == before
        assert contents(vault.folder).keys() == {".", "state.db", "auth.json", "config.yaml"}
    assert halfway > 2 or stride > 1


def test_a_shields_copies_are_neither_repaired_nor_held_against_a_backup(home, run):
    (scratch := Scratch(home / "cache/scratch")).write("notes")
    database(scratch / "work.db", wal=False).close()
    damage(scratch / "work.db")
    scratch.ask("shield")
    code, report = run(home, repair=True, yes=True)
    assert code == 0 and len(report["repaired"]) == 1
    scratch.ask("shield")  # which now holds the damaged one
    assert run(home)[0] == 0 and not back_up(Vault(home), 7).damaged


def test_a_restore_ends_a_repair_that_was_interrupted(home):
    backup = back_up(vault := Vault(home), 7)
    vault.mark("repair", {"steps": []})
    assert [each.code for each in examine(vault).findings] == ["unfinished"]
    restore(vault, backup)
    assert examine(vault).verdict == "ok"


def test_a_repair_is_refused_while_the_owner_runs(home, run, other_processes):
    damage(home / "state.db")
    holding = "import sys; f = open(sys.argv[1], 'a'); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holding, home / "state.db"], **pipes) as owner:
        owner.stdout.readline()
        other_processes.append(psutil.Process(owner.pid))
        with pytest.raises(Conflict, match=f"pid {owner.pid}"):
            run(home, repair=True, yes=True)
    assert not Vault(home).path.exists()


def test_a_write_during_the_repair_is_not_overwritten(home, monkeypatch):
    def overtaken(*args, make=draft.make):
        with (home / "state.db-wal").open("ab") as wal:
            wal.write(b"news")
        return make(*args)

    damage(home / "state.db")
    monkeypatch.setattr(draft, "make", overtaken)
    with pytest.raises(Conflict, match="something is writing"):
        repair(Vault(home))
    assert (home / "state.db-wal").read_bytes().endswith(b"news")


@pytest.mark.parametrize("harm", ["store-corrupt", "store-emptied", "store-missing"])
def test_what_cannot_be_repaired_stays_as_it_is_and_the_backup_is_named(home, run, harm):
    back_up(Vault(home), 7)
    database(home / "state.db", 0).close()
    (home / "state.db").write_bytes(b"\xa5" * 9_000 * (harm == "store-corrupt"))
    if harm == "store-missing":
        (home / "state.db").unlink()
        (home / "SOUL.md").touch()
    before = contents(home)
    code, report = run(home, repair=True, yes=True)
    assert (code, codes(report), contents(home)) == (1, [(harm, "state.db")], before)
    action = report["findings"][0]["action"]
    assert f"midwatch restore '{home}'" in action and "--repair" not in action
    assert not Vault(home).unfinished()


def test_any_folders_databases_are_found_under_any_name(tmp_path, run, capfdbinary):
    (folder := tmp_path / "any" / ODD_NAMES[2]).mkdir(parents=True)
    for name in (*ODD_NAMES[:5], "headless.db", "old.db.corrupt"):
        database(tmp_path / "new", wal=False).close()
        damage(file := (tmp_path / "new").rename(folder / name))
        if name == "headless.db":
            file.write_bytes(b"X" * 16 + file.read_bytes()[16:])
    assert doctor(folder.parent) == 1 and b"line\\nbreak" in capfdbinary.readouterr().out
    code, report = run(folder.parent, repair=True, yes=True)
    assert code == 0 and [each["tables"][0]["saved"] for each in report["repaired"]] == [42] * 6
    assert "old.db.corrupt seems to be an old copy" in report["notes"][0]


def test_an_index_that_disagrees_with_its_table_is_made_again_and_leaves_a_doubt(tmp_path, run):
    (folder := tmp_path / "any").mkdir()
    with closing(apsw.Connection(str(file := folder / "a.db"))) as db:
        db.execute("CREATE TABLE t (x); CREATE INDEX i ON t (x); INSERT INTO t VALUES ('apple')")
    file.write_bytes(b"APPLE".join(file.read_bytes().rsplit(b"apple", 1)))
    code, report = run(folder, repair=True, yes=True)
    assert code == 0 and not report["repaired"][0]["is_whole"] and b"APPLE" not in file.read_bytes()


def test_damage_that_no_page_shows_leaves_every_count_unknown(tmp_path, run):
    (folder := tmp_path / "any").mkdir()
    with closing(apsw.Connection(str(file := folder / "a.db"))) as db:
        db.execute("CREATE TABLE t AS SELECT 'first' AS x")
        older = file.read_bytes()[4_096:]
        db.execute("INSERT INTO t VALUES (zeroblob(9000))")
    file.write_bytes(file.read_bytes()[:4_096] + older + file.read_bytes()[8_192:])
    [repaired] = run(folder, repair=True, yes=True)[1]["repaired"]
    assert not repaired["is_whole"] and repaired["tables"][0]["lost"] is None


def test_commits_that_sqlite_would_drop_without_a_word_are_reported(home, run):
    with closing(database(home / "state.db", 1)) as db:
        db.execute('DELETE FROM "my ""notes""" WHERE rowid = 1')
        db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    with (home / "state.db-wal").open("r+b") as wal:
        wal.seek(100)
        wal.write(b"rot")
    assert "WAL" in run(home)[1]["findings"][0]["detail"]
    assert run(home, repair=True, yes=True)[1]["repaired"][0]["tables"][0]["lost"] is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", f'key: "{SECRET}\n  x: ['),
        ("auth.json", f'{{"key": "{SECRET}'),
        (".openclaw/openclaw.json", f"{{key: '{SECRET}', // cut\n"),
        ("gateway.toml", f"api_token = {SECRET}"),
    ],
)
def test_settings_that_do_not_parse_are_named_but_never_quoted_or_changed(home, run, name, text):
    (file := home / name).parent.mkdir(exist_ok=True)
    file.write_text(text)
    damage(home / "state.db")
    code, report = run(home, repair=True, yes=True)
    assert (code, codes(report)) == (1, [("settings-invalid", file.name)])
    assert SECRET not in str(report) and file.read_text() == text and report["repaired"]


@pytest.mark.parametrize(("work", "cure"), [("restore", "restore"), ("upgrade", "rollback")])
def test_other_unfinished_work_is_reported_and_comes_first(home, run, work, cure):
    with (vault := Vault(home)).locked():
        vault.mark(work, {})
    code, report = run(home)
    assert code == 1 and f"midwatch {cure}" in report["findings"][0]["action"]
    damage(home / "state.db")
    with pytest.raises(Conflict, match=f"the {work} of"):
        run(home, repair=True, yes=True)


def test_a_database_that_is_locked_is_unknown_and_a_slow_one_is_still_checked(
    home, run, monkeypatch
):
    with closing(database(home / "busy.db", 8_000, wal=False)) as db:
        monkeypatch.setattr(sqlite, "_WITHOUT_WAL_S", 0)
        assert run(home)[0] == 0
        monkeypatch.setattr(sqlite, "_BUSY_TIMEOUT_MS", 0)
        db.execute("BEGIN EXCLUSIVE")
        code, report = run(home)
    assert (code, report["verdict"]) == (3, "unknown") and "busy.db" in str(report["unknown"])


def test_a_link_is_examined_but_what_it_leads_to_is_not_replaced(home, run, tmp_path):
    database(elsewhere := tmp_path / "real.db").close()
    damage(elsewhere)
    for each in home.glob("state.db*"):
        each.unlink()
    (home / "state.db").symlink_to(elsewhere)
    before = picture(tmp_path)
    code, report = run(home, repair=True, yes=True)
    assert code == 1 and "link" in report["findings"][0]["action"] and picture(tmp_path) == before


@pytest.mark.parametrize("place", ["state/openclaw.sqlite", "tmp/openclaw-0/gateway.lock.sqlite"])
def test_what_a_snapshot_would_not_hold_is_not_repaired(tmp_path, run, place):
    (home := tmp_path / "home").mkdir()
    (home / "openclaw.json").write_text("{}")
    (home / "tmp/openclaw-0").mkdir(parents=True)
    (home / "state").symlink_to(elsewhere := tmp_path / "other disk")
    elsewhere.mkdir()
    database(home / place).close()
    damage(home / place)
    before = (home / place).read_bytes()
    code, report = run(home, repair=True, yes=True)
    assert code == 1 and (home / place).read_bytes() == before
    said = report["findings"][0]
    assert str(elsewhere) in said["action"] if "state" in place else "no way back" in said["detail"]
