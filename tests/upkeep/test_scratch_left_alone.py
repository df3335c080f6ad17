"""What a sweep leaves alone, and the reason that it gives."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.upkeep.folders import picture
from tests.upkeep.scratches import DAY, Clocks, Scratch, adopted, age, entries, run, unshared


@pytest.fixture
def scratch(tmp_path):
    return adopted(tmp_path / "scratch")


@contextmanager
def worker(**options):
    """It must still answer afterwards."""
    pipe = subprocess.PIPE
    with subprocess.Popen(["cat"], stdin=pipe, stdout=pipe, **options) as process:
        yield process
        assert process.communicate(b"alive")[0] == b"alive" and process.returncode == 0


def git(folder, *words):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    who = ("-c", "user.name=Ada", "-c", "user.email=ada@example.org", "-c", "commit.gpgsign=false")
    subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def origin(tmp_path):
    (origin := Scratch(tmp_path / "origin")).write("file")
    for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(origin.path, *words)
    return origin.path


def test_field_case_39_cleanup_takes_no_project_and_no_live_state(tmp_path):
    home = Scratch(tmp_path / "hermes")
    home.write("state.db", "cron/jobs.json", "test_plan.md", "project/test_app.py")
    scratch = adopted(home / "cache/scratch")
    scratch.write("unused/file", "busy/file", "test_fresh.py")
    shutil.copy2(scratch / ".midwatch-scratch", home / "project")  # the inherited label
    (scratch / "link").symlink_to(home / "project")
    (scratch / "unused/link").symlink_to(home / "cron")
    age(home.path)
    (scratch / "test_fresh.py").touch()

    def outside():
        return {name: each for name, each in home.picture().items() if "cache" not in name}

    before = outside()
    for folder in (home.path, home / "project", home / "cron", scratch / "link"):
        assert run("sweep", folder, "--apply").code == 2
    with worker(cwd=scratch / "busy") as process:
        found = scratch.sweep()
    assert found["busy"] == ("left", f"process {process.pid} is working in busy")
    assert scratch.names() == {"busy", "test_fresh.py"} and outside() == before
    assert scratch.logged() == [("moved", "link"), ("moved", "unused")]


def test_a_link_is_not_followed_to_measure_or_to_purge(tmp_path, monkeypatch):
    clocks, scratch = Clocks(monkeypatch), adopted(tmp_path / "scratch")
    (outside := Scratch(tmp_path / "outside")).write("file")
    (outside / ".midwatch-keep").touch()
    scratch.write("entry/file")
    for name in ("link", "entry/link"):
        (scratch / name).symlink_to(outside.path)
    age(scratch.path)
    before = picture(outside.path)
    for action in ("moved", "purged"):
        assert [done for done, _ in scratch.sweep().values()] == [action] * 2
        clocks.run(4 * DAY)
    assert picture(outside.path) == before


@pytest.mark.parametrize(
    "text", ["", "do not delete\r\n", '{"until": "soon"}', "[]", "\udcff", '{"until": 5}']
)
def test_a_keep_marker_made_by_hand_works_at_any_depth(scratch, text):
    scratch.write("kept/a/b/.midwatch-keep", text=text)
    scratch.write("other/file")
    action, why = scratch.sweep()["kept"]
    assert action == "left" and why.startswith("keep marker kept/a/b/.midwatch-keep")
    assert scratch.names() == {"kept"}


def test_a_marker_at_the_top_keeps_everything(scratch):
    scratch.write(".midwatch-keep", "a", "b/c", text="")
    assert {action for action, _ in scratch.sweep().values()} == {"left"} and not scratch.held()


def test_keep_shows_its_reason_and_lasts_until_its_expiry(tmp_path, monkeypatch):
    clocks, scratch = Clocks(monkeypatch), adopted(tmp_path / "scratch")
    scratch.write("week/a/file", "ever.pdf")
    assert run("keep", scratch / "week/a", "--for", "7d", "--reason", "給 Ada").code == 0
    assert run("keep", scratch / "ever.pdf", "--json").json["until"] is None
    assert run("keep", scratch / "absent").code == 2
    clocks.run(6 * DAY)
    assert scratch.sweep()["week"][1].endswith(": 給 Ada")
    clocks.jump(30 * DAY)
    assert scratch.sweep()["week"][0] == "left"
    clocks.jump(-30 * DAY)
    clocks.run(2 * DAY)
    assert scratch.sweep()["week"][0] == "moved"
    assert scratch.names() == {"ever.pdf", "ever.pdf.midwatch-keep"}


def test_an_open_file_holds_its_entry_until_it_is_closed(scratch):
    scratch.write("job/deep/out.log", "job2/file")
    with (scratch / "job/deep/out.log").open("a") as file, worker(stderr=file) as process:
        file.close()
        assert scratch.sweep()["job"] == (
            "left",
            f"process {process.pid} is using job/deep/out.log",
        )
        assert scratch.names() == {"job"}
    assert scratch.sweep()["job"][0] == "moved"


def test_only_a_repository_whose_work_is_all_pushed_is_swept(scratch, origin):
    for name in ("pushed", "ahead", "edited", "untracked", "stashed", "parent", "broken"):
        git(scratch.path, "clone", origin, f"{name}/repo")
    git(scratch / "ahead/repo", "commit", "--allow-empty", "-m", "Mine")
    scratch.write("edited/repo/file", "stashed/repo/file", "untracked/repo/new")
    scratch.write("broken/repo/.git/HEAD")
    git(scratch / "stashed/repo", "stash")
    git(scratch / "parent/repo", "worktree", "add", origin.with_name("elsewhere"))
    git(origin, "worktree", "add", scratch / "worktree")
    age(scratch.path)
    before, theirs = scratch.picture(), picture(origin)
    found = scratch.sweep()
    assert found.pop("pushed")[0] == "moved"
    assert "could not be inspected" in found.pop("broken")[1]
    assert {name: why for name, (_, why) in found.items()} == {
        "ahead": "git: ahead/repo has unpushed commits",
        "edited": "git: edited/repo has uncommitted or untracked changes",
        "untracked": "git: untracked/repo has uncommitted or untracked changes",
        "stashed": "git: stashed/repo has a stash",
        "parent": "git: parent/repo has worktrees registered",
        "worktree": "git: worktree is a linked worktree",
    }
    scratch.ask("restore", "pushed")
    assert scratch.picture() == before and picture(origin) == theirs


def test_a_repository_is_left_if_git_is_not_installed(scratch, origin, monkeypatch):
    git(scratch.path, "clone", origin, "repo")
    age(scratch.path)
    monkeypatch.setenv("PATH", str(origin))
    assert scratch.sweep()["repo"][1].endswith("git is not installed")


def test_looking_at_a_repository_runs_none_of_its_programs(scratch, origin, tmp_path):
    git(scratch.path, "clone", origin, "repo")
    for key in ("core.fsmonitor", "filter.mine.clean"):
        git(scratch / "repo", "config", key, f"touch {tmp_path}/ran; cat")
    scratch.write("repo/.git/info/attributes", text="* filter=mine")
    assert scratch.sweep()["repo"][0] == "moved" and not (tmp_path / "ran").exists()


def test_a_mount_point_is_left(tmp_path):
    (scratch := Scratch(tmp_path / "scratch")).write("a/disk/x", "b c/bound/x", "plain")
    (data := Scratch(tmp_path / "data")).write("file")
    age(data.path)
    script = """mount -t tmpfs none a/disk; mount --bind ../data "b c/bound"
        scratch adopt .; scratch sweep . --apply; ! scratch adopt a/disk"""
    _, report, refused = unshared(["--map-root-user", "--mount"], scratch, script)
    assert entries(report)["a"] == ("left", "a file system is mounted at a/disk")
    assert entries(report)["b c"] == ("left", "a file system is mounted at b c/bound")
    assert scratch.names() == {"a", "b c"} and "mount point" in refused["error"]


def test_what_cannot_be_inspected_is_left(tmp_path):
    (scratch := Scratch(tmp_path / "scratch")).write("entry/shut/file", "plain")
    (scratch / "entry/shut").chmod(0)  # in a bare user namespace, even for root
    _, report = unshared(["--user"], scratch, "scratch adopt .; scratch sweep . --apply")
    (scratch / "entry/shut").chmod(0o700)
    assert entries(report)["entry"] == ("left", "could not inspect entry/shut: Permission denied")
    assert scratch.names() == {"entry"}
