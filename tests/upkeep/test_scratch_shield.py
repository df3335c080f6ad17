"""Shielding a folder that another program prunes."""

import errno
import itertools
import os
import shutil

import pytest

from midwatch.upkeep.snapshots.restore import restore
from midwatch.upkeep.snapshots.take import back_up
from midwatch.upkeep.snapshots.vault import Vault
from tests.upkeep.folders import ODD_NAMES, contents, killed_at_each_step, some_steps_or_all
from tests.upkeep.scratches import DAY, Clocks, Scratch, adopted, entries, run, unshared
from tests.upkeep.test_gateway_backups import chores_done, start


@pytest.fixture
def scratch(tmp_path):
    (scratch := Scratch(tmp_path / "scratch")).write("report/final.pdf", "report/data/rows")
    return scratch


def test_what_another_program_deletes_is_listed_logged_and_restored(scratch):
    scratch.write(*(f"report/{name}" for name in ODD_NAMES))
    (scratch / "report/link").symlink_to("/nowhere")
    before, original = scratch.picture(), (scratch / "report/final.pdf").stat()
    assert scratch.ask("shield")["linked_files"] == 9 and scratch.picture() == before
    assert scratch.ask("shield")["linked_files"] == 0 and scratch.held() == []
    whole = contents(scratch.path)
    shutil.rmtree(scratch / "report")
    assert scratch.held() == ["report"]  # even before the next pass
    assert entries(scratch.ask("shield")) == {"report": ("gone", "deleted by another program")}
    scratch.ask("restore", "report")
    assert contents(scratch.path) == whole
    assert os.path.samestat(original, (scratch / "report/final.pdf").stat())
    assert scratch.logged() == [("gone", "report"), ("restored", "report")]


def test_what_is_restored_is_shielded_again_at_once(scratch):
    before = contents(scratch / "report")
    scratch.ask("shield")
    for pruned in (scratch / "report", scratch / "report", scratch.path):
        shutil.rmtree(pruned)
        scratch.ask("restore", "report")
        assert contents(scratch / "report") == before


def test_files_lost_from_an_entry_come_back_and_replace_nothing(scratch):
    scratch.ask("shield")
    for name in ("report/final.pdf", "report/data/rows"):
        (scratch / name).unlink()
    scratch.write("report/final.pdf", text="newer")
    done = scratch.run("restore", "report", "--json")
    assert done.code == 1 and "report/final.pdf exists" in done.json["error"]
    assert (scratch / "report/data/rows").read_text() == "report/data/rows"
    assert (scratch / "report/final.pdf").read_text() == "newer"
    assert scratch.held() == ["report/final.pdf"]


def test_a_loss_is_held_for_seven_days_and_what_is_present_for_ever(scratch, monkeypatch):
    clocks = Clocks(monkeypatch)
    scratch.ask("shield")
    (scratch / "report/final.pdf").unlink()
    scratch.ask("shield")
    clocks.jump(30 * DAY)
    clocks.run(7 * DAY - 1)
    assert entries(scratch.ask("shield")) == {}
    clocks.run(1)
    assert entries(scratch.ask("shield"))["report/final.pdf"][0] == "purged"
    shutil.rmtree(scratch / "report")
    scratch.ask("restore", "report")
    assert set(contents(scratch / "report")) == {".", "data", "data/rows"}


def test_a_shield_adopts_nothing_and_a_swept_original_comes_back_first(scratch, tmp_path):
    scratch.ask("shield")
    assert scratch.run("sweep", "--apply").code == 2
    (both := adopted(tmp_path / "both")).write("entry/file")
    both.ask("shield")
    both.write("entry/later")
    before = both.picture()
    both.sweep()
    both.ask("restore", "entry")
    assert both.picture() == before


def test_a_backup_leaves_the_mirror_out_and_the_shield_outlives_a_restore(tmp_path):
    (scratch := Scratch(tmp_path / "home/cache/scratch")).write("early")
    scratch.ask("shield")
    snapshot = back_up(vault := Vault(tmp_path / "home"), 7)
    assert [path for path in vault.entries(snapshot) if "early" in path] == ["cache/scratch/early"]
    scratch.write("late")
    scratch.ask("shield")
    restore(vault, snapshot)
    assert scratch.names() == {"early"} and scratch.held() == ["late"]


def test_on_another_file_system_it_copies(scratch):
    script = """mount -t tmpfs none report; cd report; mkdir -p a/b; echo '"kept"' > a/b/file
        scratch shield .; rm -r a; scratch restore . a; cat a/b/file"""
    report, _, text = unshared(["--map-root-user", "--mount"], scratch, script)
    assert (report["linked_files"], report["copied_files"], text) == (0, 1, "kept")


def test_a_file_that_cannot_be_shielded_is_a_failure(scratch, monkeypatch):
    def link(name, *more, real=os.link, **options):
        if name == "rows":
            raise OSError(errno.EIO, "Input/output error")
        real(name, *more, **options)

    monkeypatch.setattr(os, "link", link)
    done = scratch.run("shield", "--json")
    assert done.code == 1 and done.json["linked_files"] == 1
    assert done.json["error"] == "report/data/rows: not shielded: Input/output error"
    assert run("shield", scratch / "report/final.pdf").code == 2


@pytest.mark.parametrize("words", [["shield"], ["restore", "report"]])
@some_steps_or_all
def test_killed_at_any_step_it_loses_nothing(tmp_path, words, stride):
    numbers = itertools.count()

    def pruned():
        scratch = Scratch(tmp_path / str(next(numbers)) / "scratch")
        scratch.write("report/final.pdf", "report/data/rows")
        scratch.ask("shield")
        scratch.write("new/file")
        before = contents(scratch.path)
        shutil.rmtree(scratch / "report")
        return scratch, before

    for scratch, before in killed_at_each_step(pruned, lambda made: made[0].ask(*words), stride):
        scratch.ask("shield")
        for name in scratch.names():
            shutil.rmtree(scratch / name)
        for name in ("report", "new"):
            scratch.ask("restore", name)
        assert contents(scratch.path) == before


@pytest.mark.slow
async def test_the_gateway_shields_a_folder_that_comes_later_and_sweeps_none(rig, clock):
    await start(rig, '[backup]\nshield = ["hermes/cache/scratch"]')
    assert await chores_done(rig, clock, 60, "shield") == ["silent"]
    assert not (rig.folder / "hermes").exists()
    (scratch := adopted(rig.folder / "hermes/cache/scratch")).write("report/final.pdf")
    assert await chores_done(rig, clock, 3_600, "shield") == ["silent"]
    assert scratch.names() == {"report"}
    shutil.rmtree(scratch / "report")
    scratch.ask("restore", "report")
    assert (scratch / "report/final.pdf").read_text() == "report/final.pdf"
