import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from midwatch.cli import application
from midwatch.core.errors import Conflict, InvalidInput, NotFound
from midwatch.upkeep import owners
from midwatch.upkeep.snapshots import tree
from midwatch.upkeep.snapshots.manifest import BadSnapshot
from midwatch.upkeep.snapshots.take import back_up, read_back
from midwatch.upkeep.snapshots.vault import Vault
from midwatch.upkeep.upgrade import back, forward, job, processes
from midwatch.upkeep.upgrade.job import Caller
from midwatch.upkeep.upgrade.record import Plan
from tests.support.process import COMMAND
from tests.upkeep.folders import (
    ODD_NAMES,
    contents,
    damage,
    database,
    killed_at_each_step,
    mostly_slow,
    picture,
    rows,
    some_steps_or_all,
)

WRITERS = owners._writers
NOBODY = Caller(witness=None)
STOP_AND_START = {"stop": "echo stop >> ../calls", "start": "echo start >> ../calls"}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Neither the disk nor the machine's other processes are on trial, unless a test says so."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.delattr(os, "posix_fadvise", raising=False)
    monkeypatch.setattr(owners, "_writers", lambda folder: ())
    monkeypatch.setattr(job, "SETTLE_S", 0)


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "my 家").mkdir()
    (home / "plan.md").write_text("the plan\n")
    database(home / "data.db").close()
    return home


@pytest.fixture
def cli(capfd):
    def call(*words):
        code = application(words)([*map(str, words), "--json"], exit_on_error=False)
        return code, SimpleNamespace(**json.loads(capfd.readouterr().out))

    return call


def upgrade(home, run, caller=NOBODY, **plan):
    return forward.upgrade(Vault(home), Plan(run=run, **plan), caller)


def rollback(home, **plan):
    return back.rollback(Vault(home), Plan(**plan), NOBODY)


def resume(home, **plan):
    return forward.resume(Vault(home), Plan(**plan), NOBODY)


def calls(home):
    return (home.parent / "calls").read_text().split()


def kept(home, snapshot):
    return Vault(home).files(Vault(home).find(snapshot))


def test_a_good_upgrade_is_kept_and_leaves_nothing_of_ours(home, cli):
    before = contents(home)
    code, report = cli("upgrade", home, "--run", "echo noise; echo 2 > new", "--verify", "ls new")
    assert (code, report.outcome) == (0, "upgraded")
    assert contents(home) == before | {"new": b"2\n"}
    assert contents(kept(home, report.snapshot)) == before


def test_the_steps_come_in_order(home):
    stop = "echo stop >> ../calls; echo last words >> plan.md"
    plan = STOP_AND_START | {"stop": stop, "verify": "echo verify >> ../calls"}
    report = upgrade(home, "echo run >> ../calls", **plan)
    assert calls(home) == ["stop", "run", "start", "verify"]
    assert "last words" in (kept(home, report.snapshot) / "plan.md").read_text()


@pytest.mark.parametrize(
    ("flags", "failure"),
    [
        (["--run", "echo half > made; rm plan.md; exit 7"], "--run exited with status 7"),
        (["--run", "echo half > made; kill -9 $$"], "--run died of signal 9"),
        (["--run", "echo half > made", "--verify", "false"], "--verify exited with status 1"),
        (["--run", "echo half > made; : > data.db"], "it lost or changed content"),
        (["--run", "echo half > made", "--verify", "rm plan.md"], "it lost or changed content"),
        (["--run", "echo half > made", "--start", "test ! -e made"], "--start exited"),
        (["--run", 'H=$PWD; cd /; rm -r "$H"; mkdir "$H"; echo half > "$H/made"'], "it lost"),
    ],
)
def test_a_failure_is_rolled_back_and_what_it_made_is_kept(home, cli, flags, failure):
    before = picture(home)
    code, report = cli("upgrade", home, *flags)
    assert (code, report.outcome, report.faults) == (1, "rolled-back", [])
    assert failure in report.failure and picture(home) == before
    assert (kept(home, report.set_aside) / "made").read_text() == "half\n"


@pytest.mark.parametrize("then", ["", '; ln -s other "$H"', '; echo file > "$H"'])
def test_a_folder_that_is_itself_removed_or_replaced_comes_back(home, then):
    (other := home.parent / "other").mkdir()
    (other / "theirs").write_text("not ours")
    before, others = picture(home), picture(other)
    report = upgrade(home, f'H=$PWD; cd ..; rm -r "$H"{then}', **STOP_AND_START)
    assert report.outcome == "rolled-back" and (picture(home), picture(other)) == (before, others)


def test_odd_names_and_rows_in_a_wal_survive_a_rollback(tmp_path, home, cli):
    for name in ODD_NAMES:
        (home / name).write_bytes(os.fsencode(name))
    writer = database(home / "data.db")
    odd = shutil.copytree(home, tmp_path / os.fsdecode(b"home \xff'"))
    writer.close()
    code, report = cli("upgrade", odd, "--run", "rm -- *")
    assert code == 1 and len(report.losses) == len(ODD_NAMES) + 2
    assert all((odd / name).read_bytes() == os.fsencode(name) for name in ODD_NAMES)
    assert rows(odd.rename(tmp_path / "plain") / "data.db") == 100


def test_the_agent_is_never_started_on_a_loss_and_comes_back_after_it(home):
    start = "cat plan.md >> ../calls"
    upgrade(home, "echo ruined > plan.md", stop="echo stop >> ../calls", start=start)
    assert calls(home) == ["stop", "stop", "the", "plan"]


def test_case_37_a_doctor_that_reverts_the_config_is_stopped_and_shown(home, capfd):
    mine = {"retiredKey": 1, "model": "recent-edit", "lang": "en", "token": "${BOT_TOKEN}"}
    (config := home / "config.json").write_text(json.dumps(mine))
    (home / "config.json.bak").write_text('{"model": "old", "lang": "en", "token": "letmein"}')
    assert (
        application(["upgrade"])(["upgrade", str(home), "--run", "cp config.json.bak config.json"])
        == 1
    )
    said = "".join(capfd.readouterr())
    assert json.loads(config.read_text()) == mine and "letmein" not in said
    assert "LOST: config.json:model: has another value" in said
    assert "LOST: config.json:token: was a reference to a secret" in said

    del mine["retiredKey"]
    assert upgrade(home, f"echo '{json.dumps(mine)}' > config.json").outcome == "upgraded"


def test_case_38_a_file_that_cannot_be_copied_aborts_and_old_snapshots_stay(home, monkeypatch):
    old = [upgrade(home, "true").snapshot for _ in range(9)][2:]
    reading = tree.reading

    def failing(file):
        if file == home / "plan.md":
            raise OSError(errno.EIO, "Input/output error", str(file))
        return reading(file)

    monkeypatch.setattr(tree, "reading", failing)
    report = upgrade(home, "echo run >> ../calls", **STOP_AND_START)
    assert report.outcome == "not-begun" and "plan.md" in report.failure
    assert calls(home) == ["stop", "start"]
    assert [each.id for each in Vault(home).snapshots()] == old


def test_case_38_nineteen_jobs_that_shrink_to_one_fail_verification(home):
    jobs = [{"id": number, "name": f"job {number}"} for number in range(19)]
    (home / "jobs.json").write_text(json.dumps(jobs))
    report = upgrade(home, f"echo '{json.dumps(jobs[:1])}' > jobs.json", verify="true")
    assert "18 of 19 records are gone" in str(*report.losses)
    assert json.loads((home / "jobs.json").read_text()) == jobs


def test_too_little_space_is_found_before_the_agent_is_stopped(home, monkeypatch):
    room = 2 * (home / "data.db").stat().st_size  # enough for a snapshot, but not for the way back
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=room, total=room))
    report = upgrade(home, "echo run >> ../calls", **STOP_AND_START)
    assert report.outcome == "not-begun" and "a rollback need" in report.failure
    assert not (home.parent / "calls").exists()


@pytest.mark.parametrize("plan", [{}, STOP_AND_START])
def test_a_damaged_database_stops_an_upgrade_unless_it_is_the_one_to_repair(home, plan):
    shutil.copy(home / "data.db", home.parent / "sound.db")
    damage(home / "data.db")
    report = upgrade(home, "cp ../sound.db data.db", **plan)
    assert report.outcome == "not-begun" and "data.db" in report.failure
    assert not (home.parent / "calls").exists()
    report = upgrade(home, "cp ../sound.db data.db", accept=("data.db",), **plan)
    assert report.outcome == "upgraded" and rows(home / "data.db") == 50


def test_a_folder_in_use_needs_a_stop_that_works(home, monkeypatch):
    monkeypatch.setattr(owners, "_writers", WRITERS)
    with (home / "plan.md").open("a") as file:
        agent = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
    with agent:
        with pytest.raises(Conflict, match="give --stop"):
            upgrade(home, "touch made")
        report = upgrade(home, "touch made", stop="true", start="touch second-agent")
    assert report.outcome == "not-begun" and f"pid {agent.pid}" in report.failure
    assert sorted(contents(home)) == [".", "data.db", "plan.md"]


def test_only_the_difference_that_is_named_is_accepted(home, cli):
    code, report = cli("upgrade", home, "--run", "rm plan.md data.db", "--accept", "plan.md")
    assert code == 1 and [each["path"] for each in report.losses] == ["data.db"]
    code, report = cli("upgrade", home, "--run", "rm plan.md", "--accept", "plan.md")
    assert code == 0 and not (home / "plan.md").exists()
    assert "plan.md: is gone" in (Vault(home).path / "log.jsonl").read_text().splitlines()[-1]


@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("\n", 1)])
def test_at_a_terminal_it_shows_the_difference_and_asks_once(home, monkeypatch, answer, code):
    ours, theirs = os.openpty()
    os.write(ours, answer.encode())
    keys, screen = os.fdopen(theirs), os.fdopen(os.dup(theirs), "w")
    with keys, screen, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", keys)
        patch.setattr(sys, "stdout", screen)
        assert (
            application(["upgrade"])(
                ["upgrade", str(home), "--run", "rm plan.md", "--verify", "true"]
            )
            == code
        )
    said = b""
    while b"[y/N]" not in said:
        said += os.read(ours, 9_999)
    os.close(ours)
    assert b"LOST: plan.md: is gone" in said and (home / "plan.md").exists() == bool(code)


def test_the_program_goes_back_with_the_data(home, tmp_path, cli):
    (program := tmp_path / "venv").mkdir()
    (program / "agent").write_text("one")
    before = picture(home), picture(program)
    run = "echo two > ../venv/agent; touch ../venv/more made"
    undo = "cat ../venv/agent > ../calls"
    flags = ("--program", program, "--undo", undo, "--to", tmp_path / "elsewhere")
    assert cli("upgrade", home, "--run", run, *flags)[0] == 0
    assert not (tmp_path / "calls").exists() and not Vault(home).snapshots()
    assert cli("rollback", home)[0] == 0
    assert (picture(home), picture(program)) == before and calls(home) == ["one"]


def test_an_undo_that_fails_leaves_the_agent_stopped_and_the_rollback_open(home, cli):
    flags = ("--undo", "false", "--start", STOP_AND_START["start"])
    code, report = cli("upgrade", home, "--run", "rm plan.md", *flags)
    assert (code, report.faults) == (3, ["--undo exited with status 1"])
    assert (home / "plan.md").exists() and not (home.parent / "calls").exists()
    assert cli("rollback", home, "--undo", "true")[0] == 0 and calls(home) == ["start"]


def test_rollback_is_one_command_keeps_later_work_and_goes_back_only_once(home):
    upgrade(home, "touch first")
    before = picture(home)
    upgrade(home, "touch second", **STOP_AND_START)
    (home / "later").write_text("work")
    report = rollback(home)
    assert picture(home) == before and calls(home) == ["stop", "start"] * 2
    assert (kept(home, report.set_aside) / "later").read_text() == "work"
    (home / "newer").write_text("work")
    assert rollback(home).outcome == "nothing-to-undo" and (home / "newer").exists()


def test_the_agent_is_not_stopped_for_a_rollback_to_a_rotten_snapshot(home):
    copy = kept(home, upgrade(home, "true", **STOP_AND_START).snapshot) / "plan.md"
    copy.unlink()
    with pytest.raises(BadSnapshot, match="nothing was rolled back"):
        rollback(home)
    assert calls(home) == ["stop", "start"] and not Vault(home).unfinished()


def test_no_state_is_inferred_from_a_file_being_there(home):
    back_up(vault := Vault(home), 7)
    (home / "plan.md").write_text("newer")
    with pytest.raises(NotFound):
        rollback(home)
    (vault.path / "upgrade.pending").touch()
    for command in (rollback, resume, lambda home: upgrade(home, "rm plan.md")):
        with pytest.raises(BadSnapshot, match="nothing is assumed"):
            command(home)
    assert (home / "plan.md").read_text() == "newer"


def test_snapshots_are_not_mixed_with_those_of_another_folder_of_that_name(home, tmp_path):
    back_up(Vault(home, tmp_path / "disk"), 7)
    (twin := tmp_path / "other" / home.name).mkdir(parents=True)
    with pytest.raises(Conflict, match="holds the backups of"):
        forward.upgrade(Vault(twin, tmp_path / "disk"), Plan(run="true"), NOBODY)


def test_a_caller_whose_database_was_rolled_back_is_told(home, monkeypatch):
    monkeypatch.setattr(psutil.Process, "parents", lambda self: [self])
    with closing(database(home / "data.db")):
        report = upgrade(home, "rm data.db*")
    assert report.outcome == "rolled-back" and "must open it again" in report.notes[0]


def test_bad_usage_changes_nothing(home):
    before = picture(home)
    with pytest.raises(InvalidInput, match="--run"):
        upgrade(home, " ")
    with pytest.raises(NotFound, match="no folder"):
        upgrade(home / "absent", "true")
    with pytest.raises(InvalidInput, match="inside"):
        forward.upgrade(Vault(home, home / "copies"), Plan(run="true"), NOBODY)
    assert picture(home) == before


def test_a_command_that_hangs_is_ended_with_all_that_it_started(home, monkeypatch):
    monkeypatch.setitem(job.LIMITS_S, "verify", 0)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=home) as bystander:
        report = upgrade(home, "true", start="test -e ../pid || { sleep 99 & echo $! > ../pid; }",
                         verify="sleep 99")  # fmt: skip
        assert bystander.poll() is None
    assert report.outcome == "rolled-back" and "--verify had not ended" in report.failure
    assert has_ended(home.parent / "pid")


def has_ended(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_command_that_outlives_us_is_ended_before_the_rollback(home, monkeypatch):
    before = picture(home)
    run = "trap '' TERM; rm plan.md; echo $$ > ../pid; kill -9 $PPID; while :; do : > late; done"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    assert subprocess.call([*COMMAND, "upgrade", home, "--run", run], **quiet) == -signal.SIGKILL
    monkeypatch.setattr(processes, "GRACE_S", 0.2)
    try:
        with pytest.raises(Conflict, match="unfinished"):
            upgrade(home, "true")
        with pytest.raises(Conflict, match="still at work"):
            resume(home)
    finally:
        report = rollback(home)
    assert report.outcome == "rolled-back" and has_ended(home.parent / "pid")
    assert picture(home) == before


@pytest.mark.parametrize("name", mostly_slow(["TERM", "INT", "HUP"]))
def test_a_signal_to_end_rolls_back(home, cli, name):
    before, number = picture(home), getattr(signal, f"SIG{name}")
    usual = signal.signal(number, signal.default_int_handler if name == "INT" else signal.SIG_DFL)
    try:
        code, report = cli("upgrade", home, "--run", f"rm plan.md; kill -{name} $PPID; sleep 99")
    finally:
        signal.signal(number, usual)
    assert (code, report.failure) == (1, "it was interrupted") and picture(home) == before


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A home that is as small as may be, since each file adds steps."""
    monkeypatch.setattr(psutil, "pids", list)
    (home := tmp_path / "place/home").mkdir(parents=True)
    (home / "plan").write_text("old")
    return home


OLD, NEW = {".": False, "plan": b"old"}, {".": False, "plan-2": b"old"}


def saved(home, name):
    """Gives what puts the home, and all that is beside it, back to this moment."""
    shutil.rmtree(copy := home.parent.with_name(name), ignore_errors=True)
    shutil.copytree(home.parent, copy)

    def put_back():
        shutil.rmtree(home.parent)
        return shutil.copytree(copy, home.parent) / home.name

    return put_back


def held(home):
    vault = Vault(home)
    assert not any(read_back(vault, each) for each in vault.snapshots())
    return [contents(vault.files(each)) for each in vault.snapshots()]


@some_steps_or_all
def test_an_upgrade_killed_at_any_step_can_be_undone_or_finished(tiny, stride):
    def work(home):
        upgrade(home, "test -e plan-2 || mv plan plan-2", **STOP_AND_START)

    def is_stopped():
        return (tiny.parent / "calls").exists() and calls(tiny)[-1] == "stop"

    for home in killed_at_each_step(saved(tiny, "untouched"), work, stride):
        assert contents(home) == OLD or OLD in held(home)
        if not Vault(home).unfinished():  # it had not begun, or had ended
            assert contents(home) in (OLD, NEW) and not is_stopped()
            continue
        as_killed = saved(home, "killed")
        assert not rollback(home).faults and contents(home) == OLD and not is_stopped()
        assert resume(as_killed()).outcome == "upgraded"
        assert contents(home) == NEW and not is_stopped() and not Vault(home).unfinished()


@some_steps_or_all
def test_a_rollback_killed_at_any_step_loses_neither_state(tiny, stride):
    upgrade(tiny, "mv plan plan-2", undo=": > ../undone", start=": > ../started")
    (tiny / "later").write_text("work")
    (tiny.parent / "started").unlink()
    for home in killed_at_each_step(saved(tiny, "upgraded"), rollback, stride):
        assert not rollback(home).faults and contents(home) == OLD
        assert NEW | {"later": b"work"} in held(home) and not Vault(home).unfinished()
        assert (home.parent / "undone").exists() and (home.parent / "started").exists()
