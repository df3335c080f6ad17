"""Adopting, sweeping, purging and restoring."""

import errno
import fcntl
import itertools
import os
import shutil

import pytest

from midwatch.upkeep.scratch import activity, log, quarantine, sweep, system
from midwatch.upkeep.scratch.names import unspelled
from midwatch.upkeep.scratch.outcomes import Summary
from midwatch.upkeep.scratch.restore import restore
from tests.upkeep.folders import ODD_NAMES, killed_at_each_step, mostly_slow, picture
from tests.upkeep.scratches import DAY, HOUR, Clocks, Scratch, adopted, age, entries, run


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    """These are most of a small sweep's time. test_scratch_left_alone.py does both."""
    monkeypatch.setattr(os, "fsync", os.fstat)
    monkeypatch.setattr(activity.Activity, "_read_proc", lambda _: None)


@pytest.fixture
def clocks(monkeypatch):
    return Clocks(monkeypatch)


@pytest.fixture
def scratch(tmp_path, clocks):
    return adopted(tmp_path / "my scratch")


def test_only_the_folder_that_was_adopted_is_ever_swept(scratch, tmp_path):
    scratch.write("old/file")
    shutil.copytree(scratch.path, copy := tmp_path / "copy")
    (link := tmp_path / "link").symlink_to(scratch.path)
    before = picture(tmp_path)
    for folder in (copy, scratch / "old", tmp_path, link, tmp_path / "absent", ""):
        assert run("sweep", folder, "--apply").code == 2
    assert picture(tmp_path) == before
    (scratch / ".midwatch-scratch").unlink()
    assert "is not adopted" in scratch.run("sweep", "--apply").err


@pytest.mark.parametrize(
    ("file", "folder", "said"),
    [
        ("users/ada/notes", "users/ada", "a user's home"),
        ("users/ada/notes", "users", "a user's home, or above one"),
        ("project/.git/config", "project", "root of a repository"),
        ("agent/state.db", "agent", "a Hermes home"),
        ("agent/openclaw.json", "agent", "an OpenClaw home"),
        ("agent/midwatch.db", "agent", "a gateway's state"),
        ("agent/cron/executions.db", "agent/cron", "live state in a Hermes home"),
        (".a.midwatch-quarantine/1/x", ".a.midwatch-quarantine/1", "part of a quarantine"),
        ("a.midwatch-backups/log.jsonl", "a.midwatch-backups", "a folder's backups"),
    ],
)
def test_a_precious_folder_is_refused(tmp_path, monkeypatch, file, folder, said):
    monkeypatch.setenv("HOME", str(tmp_path / "top/users/ada"))
    (top := Scratch(tmp_path / "top")).write(file)
    before = top.picture()
    refused = run("adopt", top / folder, "--json")
    assert refused.code == 2 and said in refused.json["error"] and top.picture() == before


def test_backups_that_lie_beside_an_entry_are_not_swept(scratch):
    scratch.write("project.midwatch-backups/log.jsonl")
    assert scratch.sweep()["project.midwatch-backups"][0] == "left"


def test_an_adopted_folder_that_becomes_a_repository_is_no_longer_swept(scratch):
    scratch.write(".git/config", "source.py")
    assert scratch.run("sweep", "--apply").code == 2 and len(scratch.names()) == 2


@pytest.mark.parametrize("flag", ["--idle=24", "--idle=0s", "--idle=-1h", "--grace=soon"])
def test_a_bad_duration_moves_nothing(scratch, flag):
    scratch.write("old")
    refused = scratch.run("sweep", "--apply", flag)
    assert refused.code == 2 and flag.partition("=")[0] in refused.err
    assert scratch.names() == {"old"}


def test_nothing_changes_without_apply_not_even_what_is_due(scratch, clocks, tmp_path):
    scratch.write("due")
    scratch.sweep()
    clocks.run(4 * DAY)
    scratch.write("old/a", "old/b/c", text="12345")
    before = picture(tmp_path)
    plan = scratch.ask("sweep")
    assert [(e["name"], e["action"], e["files"], e["bytes"]) for e in plan["entries"]] == [
        ("due", "purge", 1, 3),
        ("old", "move", 2, 10),
    ]
    assert "Add --apply" in scratch.run("sweep").out
    assert [scratch.run(command).code for command in ("list", "log")] == [0, 0]
    assert picture(tmp_path) == before


def test_an_entry_is_idle_only_if_its_whole_subtree_is(scratch):
    scratch.write("idle/a/b/c", "file/a/b/c", "folder/a/b/c", "future/a")
    age(scratch / "file/a/b/c", by_s=23 * HOUR)
    os.utime(scratch / "folder/a/b")
    age(scratch / "future/a", by_s=-DAY)
    found = scratch.sweep()
    assert scratch.names() == {"file", "folder", "future"}
    assert found["idle"] == ("moved", "idle for 3 d")
    assert found["file"] == ("left", "not idle: changed 23 h ago")
    assert found["future"] == ("left", "dated in the future")


def test_list_and_log_say_what_went_when_why_and_how_big(scratch, clocks):
    scratch.write("report/a", "report/b", text="x" * 1_000)
    scratch.sweep()
    clocks.run(2 * HOUR)
    (held,), (_, row) = scratch.ask("list"), scratch.ask("log")
    assert [(e["name"], e["files"], e["bytes"]) for e in (held, row)] == [("report", 2, 2_000)] * 2
    assert row["at"] and row["why"] == "idle for 3 d" and held["purge_in_s"] == 70 * HOUR
    assert "2.0 kB  report  (idle for 3 d)" in scratch.run("log").out
    with (scratch.quarantine / "log.jsonl").open("a") as file:
        file.write('{"cut sho')
    scratch.ask("restore", "report")
    assert [row["action"] for row in scratch.ask("log")[1:]] == ["moved", "damaged", "restored"]


def test_nothing_is_moved_or_purged_if_its_row_cannot_be_written(scratch, clocks, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    scratch.write("first")
    scratch.sweep()
    scratch.write("second")
    monkeypatch.setattr(log, "append_rows", full)
    for passed_s in (0, 4 * DAY):
        clocks.run(passed_s)
        failed = scratch.run("sweep", "--apply", "--json")
        assert failed.code == 3 and "No space" in failed.json["error"]
        assert scratch.names() == {"second"} and scratch.held() == ["first"]


@pytest.mark.parametrize("name", ["work/new", "work/deep/file", "work.midwatch-keep"])
def test_an_entry_that_changes_after_it_was_measured_stays(scratch, monkeypatch, name):
    def append_and_meddle(*rows, append=log.append_rows):
        append(*rows)
        if rows[1]["action"] == "moved":
            (scratch / name).write_text("just now")

    scratch.write("work/deep/file", "other")
    monkeypatch.setattr(log, "append_rows", append_and_meddle)
    assert scratch.sweep()["work"][0] == "left" and (scratch / name).read_text() == "just now"
    assert scratch.held() == ["other"] and scratch.logged()[-1] == ("left", "work")


def test_an_entry_is_purged_only_after_72_hours_with_its_own_row(scratch, clocks):
    scratch.write("old/locked/file")
    (scratch / "old/locked").chmod(0o555)
    scratch.sweep()
    clocks.run(72 * HOUR - 1)
    assert scratch.sweep() == {} and scratch.held() == ["old"]
    clocks.run(1)
    assert scratch.sweep() == {"old": ("purged", "in quarantine for 3 d")}
    assert scratch.logged() == [("moved", "old"), ("purged", "old")]
    assert not list(scratch.quarantine.rglob("file")) and scratch.run("restore", "old").code == 2


def test_a_grace_period_is_remembered_unless_another_is_given(scratch, clocks):
    scratch.write("old")
    scratch.sweep("--grace", "30d")
    clocks.run(10 * DAY)
    assert scratch.sweep() == {}
    assert scratch.sweep("--grace", "7d")["old"][0] == "purged"


@pytest.mark.parametrize("also", ["", "reboot", "back again", "no record of time"])
def test_a_clock_jump_shortens_no_grace_period(scratch, clocks, also):
    scratch.write("old")
    scratch.sweep()
    clocks.jump(400 * DAY)
    if also == "reboot":
        clocks.reboot()
    elif also == "no record of time":
        (scratch.quarantine / "time.json").write_text("{")
    assert scratch.sweep() == {}
    clocks.jump(-400 * DAY * (also == "back again"))
    clocks.run(71 * HOUR)
    assert scratch.sweep() == {}
    clocks.run(HOUR)
    assert scratch.sweep()["old"][0] == "purged"


def test_a_clock_jump_makes_nothing_idle(scratch, clocks):
    (scratch / "fresh").touch()
    clocks.jump(400 * DAY)
    report = scratch.ask("sweep", "--apply")
    assert entries(report)["fresh"][0] == "left" and "it jumped" in report["notes"][0]
    clocks.run(25 * HOUR)
    assert scratch.sweep()["fresh"][0] == "moved"


def test_a_jump_that_is_put_right_holds_nothing_up(scratch, clocks):
    clocks.jump(400 * DAY)
    scratch.sweep()
    clocks.jump(-400 * DAY)
    scratch.write("old")
    assert scratch.sweep()["old"][0] == "moved"


@pytest.mark.parametrize("file", ["1/held/old/file", "1/record.json"])
def test_what_was_changed_in_quarantine_is_not_purged(scratch, clocks, file):
    scratch.write("old/file")
    scratch.sweep()
    (scratch.quarantine / file).write_text("edited")
    clocks.run(30 * DAY)
    assert " purged" in scratch.run("sweep", "--apply").out  # "not" or "never"
    scratch.ask("restore", "old")
    assert (scratch / "old/file").exists()


@pytest.mark.parametrize("exclusive_rename", [True, False])
def test_odd_names_come_back_byte_for_byte(scratch, monkeypatch, exclusive_rename):
    if not exclusive_rename:
        monkeypatch.setattr(system, "_EXCLUSIVE_RENAMES", {})
    names = {*ODD_NAMES, "bad\\xff\\xfe", "\x1b[2J", " edge ", "--json"}
    scratch.write(*(f"{name}/{name}" for name in names), "plain")
    (scratch / "plain").chmod(0o751)
    (scratch / "link").symlink_to("nowhere")
    os.mkfifo(scratch / "pipe")
    age(scratch.path)
    before = scratch.picture()
    assert set(map(unspelled, scratch.sweep())) == {*names, "plain", "link", "pipe"}
    lines, held = scratch.run("list").out.splitlines(), [e["name"] for e in scratch.ask("list")]
    assert not scratch.names() and all(map(str.isprintable, lines))
    shown = [line[lines[0].index("NAME") :] for line in lines[1:]]
    for name in shown if exclusive_rename else (f"./{name}" for name in held):
        scratch.ask("restore", name)
    assert scratch.picture() == before and scratch.held() == []


def test_a_name_can_be_given_as_its_raw_bytes(scratch):
    scratch.write(*ODD_NAMES)
    scratch.sweep()
    for name in ODD_NAMES:
        scratch.ask("restore", name)
    assert scratch.names() == set(ODD_NAMES)


def test_a_restore_never_replaces_anything_and_can_choose_a_version(scratch):
    for text in ("first", "second"):
        scratch.write("notes", text=text)
        scratch.sweep()
    (scratch / "notes").symlink_to("nowhere")
    refused = scratch.run("restore", "notes")
    assert refused.code == 2 and "never replaced" in refused.err
    for words, text in ((["--id", "1"], "first"), ([], "second")):
        (scratch / "notes").unlink()
        scratch.ask("restore", "notes", *words)
        assert (scratch / "notes").read_text() == text
    assert [scratch.run("restore", name).code for name in ("../x", "", ".", "other")] == [2] * 4


@pytest.mark.parametrize("exclusive_rename", [True, False])
def test_a_name_taken_during_a_restore_is_not_replaced(scratch, monkeypatch, exclusive_rename):
    scratch.write("notes")
    scratch.sweep()
    if not exclusive_rename:
        monkeypatch.setattr(system, "_EXCLUSIVE_RENAMES", {})
    monkeypatch.setattr(log, "append_rows", lambda *_: (scratch / "notes").write_text("new"))
    assert scratch.run("restore", "notes").code == 2
    assert (scratch / "notes").read_text() == "new" and scratch.held() == ["notes"]


def test_a_tree_deeper_than_any_path_is_measured_and_purged(scratch, clocks):
    at = os.open(scratch.path, os.O_RDONLY)
    for _ in range(60):
        os.mkdir("d" * 100, dir_fd=at)
        above, at = at, os.open("d" * 100, os.O_RDONLY, dir_fd=at)
        os.close(above)
    os.close(at)
    for action in ("moved", "purged"):
        clocks.run(4 * DAY)
        assert scratch.sweep()["d" * 100][0] == action
    assert scratch.ask("list") == []


def test_many_entries_go_in_bounded_batches_with_progress(scratch, monkeypatch):
    monkeypatch.setattr(sweep, "_BATCH_ENTRIES", 400)
    for number in range(1_100):
        (scratch / str(number)).touch()
    age(scratch.path)
    told = []
    done = sweep.sweep(scratch.path, Summary(), DAY, apply=True, progress=lambda *t: told.append(t))
    assert next(done).action == "moved" and len(scratch.names()) >= 700
    assert sum(1 for _ in done) == 1_099 and not scratch.names()
    assert sum(files for doing, files in told if doing == "Measuring") == 1_100


def test_two_commands_never_work_on_one_folder_at_once(scratch, monkeypatch):
    scratch.write("old")
    monkeypatch.setattr(quarantine, "_LOCK_WAIT_S", 0)
    with (scratch.quarantine / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert scratch.run("sweep", "--apply").code == 3 and scratch.names() == {"old"}


def swept(scratch, idle_s=DAY):
    list(sweep.sweep(scratch.path, Summary(), idle_s, apply=True))


def dying(tmp_path, prepare, work=swept):
    """Yields a folder whose command was killed, for each step, with its picture from before."""
    numbers = itertools.count()

    def fresh():
        scratch = adopted(tmp_path / str(next(numbers)) / "scratch")
        scratch.write("folder/a", "folder/deep/b", "file")
        before = scratch.picture()
        prepare(scratch)
        return scratch, before

    return killed_at_each_step(fresh, lambda made: work(made[0]))


def restored(scratch):
    for name in scratch.held():
        list(restore(scratch.path, Summary(), name))
    return scratch.picture()


@pytest.mark.parametrize("swept_again", mostly_slow([False, True]))
def test_a_sweep_killed_at_any_step_loses_nothing(tmp_path, swept_again):
    states = set()
    for scratch, before in dying(tmp_path, lambda _: None):
        states.add(len(held := scratch.held()))
        assert {("moved", name) for name in held} <= set(scratch.logged())
        if swept_again:
            swept(scratch)
            assert not scratch.names()
        assert restored(scratch) == before
    assert states == {0, 1, 2}


def test_a_restore_killed_at_any_step_loses_nothing(tmp_path):
    states = set()
    for scratch, before in dying(tmp_path, swept, restored):
        states.add("folder" in scratch.names())
        assert restored(scratch) == before
    assert states == {False, True}


def test_a_purge_killed_at_any_step_offers_only_what_is_whole(tmp_path, clocks):
    def one_is_due(scratch):
        (scratch / "file.midwatch-keep").touch()
        swept(scratch)
        (scratch / "file.midwatch-keep").unlink()
        clocks.run(2 * DAY)
        swept(scratch)
        clocks.run(2 * DAY)

    states = set()
    for scratch, before in dying(tmp_path, one_is_due):
        states.add(is_whole := "folder" in scratch.held())
        assert is_whole or ("purged", "folder") in scratch.logged()
        assert restored(scratch) == (before if is_whole else {"file": before["file"]})
        swept(scratch, 999 * DAY)
        assert not list(scratch.quarantine.glob("*/*"))
    assert states == {False, True}
