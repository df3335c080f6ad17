import os
import shutil
import signal
import socket
import subprocess

import pytest

from midwatch.homes import openclaw
from midwatch.witness.sources.openclaw import life, shared
from midwatch.witness.sources.openclaw.check import OpenClawCheck
from tests.support.checks import codes
from tests.support.openclaw import AGENT, SHARED, Home, found, put


@pytest.fixture
def home(tmp_path, clock):
    home = Home(tmp_path, clock)
    home.exchange(1)
    yield home
    home.close()


@pytest.fixture
def spawn():
    started = []

    def spawn(program="sleep", **env):
        started.append(subprocess.Popen([program, "600"], env=os.environ | env))
        return started[-1]

    yield spawn
    for process in started:
        end(process)


def end(process):
    process.kill()
    process.wait()


def test_homes_are_found_where_openclaw_keeps_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(tmp_path / "named"))
    (profile := tmp_path / ".openclaw-work").mkdir()
    assert openclaw.places() == [tmp_path / "named", tmp_path / ".openclaw", profile]
    assert tmp_path / "named" not in openclaw.usual_homes()
    assert not openclaw.is_home(profile)
    (profile / "openclaw.json").touch()
    assert OpenClawCheck(name="it").home == profile


async def test_a_folder_that_is_no_home_is_not_healthy(home):
    shutil.rmtree(home.path)
    assert (await home.watched()).verdict == "unknown"


async def test_a_stopped_or_killed_process_is_found(home, spawn):
    home.boot((process := spawn()).pid)
    assert (await home.watched()).verdict == "ok"
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    assert codes(await home.watched()) == ["process-frozen"]
    end(process)
    assert codes(await home.watched()) == ["process-dead"]


async def test_an_orderly_stop_is_found_and_named(home):
    home.lock_path.unlink()
    home.shared.execute("UPDATE gateway_boot_lifecycle SET outcome = 'clean_stop'")
    [finding] = (await home.watched()).findings
    assert finding.code == "process-dead" and "in order" in finding.evidence


async def test_a_process_that_has_no_lock_yet_has_two_minutes(home, spawn, tmp_path):
    home.boot((process := spawn()).pid)
    end(process)
    (program := tmp_path / "openclaw-gateway").symlink_to(shutil.which("sleep"))
    spawn(program, OPENCLAW_STATE_DIR=str(tmp_path / "another"))
    assert codes(await home.watched()) == ["process-dead"]
    spawn(program, OPENCLAW_STATE_DIR=str(home.path))
    result = await home.watched()
    assert not result.findings and result.doubts[0].passing
    home.clock.skip(121)
    assert codes(await home.watched()) == ["process-dead"]


async def test_work_that_piled_up_while_it_was_down_has_time_after_its_start(home, spawn):
    await home.watched()
    home.queue(2, "sent while it was down", "pending")
    home.wait(3_600)
    home.boot(spawn().pid)
    assert not (await home.watched()).findings
    home.wait(121)
    assert codes(await home.watched()) == ["unanswered"]


async def test_a_stuck_event_loop_is_found_though_the_heartbeat_goes_on(home, monkeypatch):
    probe = life._probe
    monkeypatch.setattr(life, "_probe", lambda lock, _: probe(lock, 0.02))
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        home.boot(port=deaf.getsockname()[1])
        home.wait(121)
        for _ in range(6):
            assert not (await home.watched()).findings
            home.wait(5)
        [finding] = (await home.watched()).findings
        assert (finding.code, finding.confirm_s) == ("process-frozen", 0)
        assert (await home.watched.once()).verdict == "unknown"


async def test_a_late_heartbeat_is_no_fault_while_it_answers(home, model):
    home.boot(port=model.port)
    home.clock.skip(3_600)
    assert (await home.watched()).verdict == "ok"
    await model.stop()
    assert codes(await home.watched()) == ["process-frozen"]


async def test_in_a_container_only_the_heartbeat_counts(home, spawn):
    home.boot((process := spawn()).pid)
    end(process)
    watched = home.watcher("container = true")
    home.clock.skip(35)
    assert (await watched()).verdict == "ok"
    home.clock.skip(11)
    assert codes(await watched()) == ["process-dead"]


@pytest.mark.parametrize(("outcome", "expected"), [(None, ["crash-loop"]), ("clean_stop", [])])
async def test_repeated_starts_are_a_crash_loop_unless_they_were_meant(home, outcome, expected):
    for _ in range(4):
        home.shared.execute("UPDATE gateway_boot_lifecycle SET outcome = ?", (outcome,))
        home.boot()
    assert codes(await home.watched()) == expected


async def test_a_start_with_the_channels_off_is_found_for_as_long_as_it_lasts(home):
    boots = "UPDATE gateway_boot_lifecycle SET"
    home.shared.execute(f"{boots} startup_reason = 'gateway.crash_loop_breaker'")
    home.wait(3_600)
    [finding] = (await home.watched()).findings
    assert finding.code == "crash-loop" and "channels off" in finding.detail
    home.shared.execute(f"{boots} completed_at_ms = 1, outcome = 'safe_mode_stable'")
    home.boot()
    assert not (await home.watched()).findings


@pytest.mark.parametrize("store", ["shared_path", "agent_path"])
@pytest.mark.parametrize("part", [0.5, 0, None])
async def test_a_halved_emptied_or_missing_store_is_found_with_no_memory(home, store, part):
    home.close()
    path = getattr(home, store)
    path.unlink() if part is None else os.truncate(path, int(path.stat().st_size * part))
    assert openclaw.is_home(home.path)
    assert found(await home.watched.once()) == [("store-corrupt", str(path))]


@pytest.mark.parametrize(("store", "schema"), [("shared", SHARED), ("agent", AGENT)], ids="sa")
async def test_a_store_that_was_made_anew_is_found(home, store, schema):
    await home.watched()
    home.wait(600)
    getattr(home, store).close()
    os.truncate(path := getattr(home, f"{store}_path"), 0)
    setattr(home, store, home.create(path, schema))
    [finding] = (await home.watched()).findings
    assert (finding.code, finding.subject, finding.event) == ("store-shrunk", str(path), True)
    assert not (await home.watched()).findings
    assert found(await home.watched.once()) == [("store-corrupt", str(path))]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("", ["store-shrunk"]),
        ("INSERT INTO session_transcript_archives VALUES ('id of agent:main:main')", []),
        ("INSERT INTO transcript_rewrite_watermarks VALUES ('id of agent:main:main', 1e13)", []),
        ("DELETE FROM session_nodes WHERE session_key = 'agent:main:main'", []),
    ],
)
async def test_rows_may_vanish_only_for_a_recorded_reason(home, record, expected):
    for _ in range(20):
        home.exchange(2)
    home.wait(31 * 86_400)
    home.exchange(3, key="agent:main:telegram:direct:3")
    await home.watched()
    home.agent.execute(f"DELETE FROM transcript_events WHERE session_id LIKE '%:main'; {record}")
    home.agent.execute("VACUUM")
    assert codes(await home.watched()) == expected
    assert (await home.watched()).verdict == "ok"


async def test_a_backup_is_advised_until_there_is_a_recent_one(home):
    assert "no backup" in (await home.watched()).advice[0]
    put(home.shared, "backup_runs", created_at=home.now(), status="ok")
    assert not (await home.watched()).advice
    home.wait(8 * 86_400)
    assert "8 d ago" in (await home.watched()).advice[0]


async def test_reading_changes_nothing_and_leaves_nothing(home):
    def contents():
        return {path: path.read_bytes() for path in home.path.rglob("*") if path.is_file()}

    home.ask(2)
    home.lose("so that every table is read")
    home.close()
    before = contents()
    assert codes(await home.watched()) == ["undelivered"]
    assert contents() == before


async def test_unchanged_stores_are_not_opened_but_the_process_is_still_watched(
    home, spawn, monkeypatch
):
    home.boot((process := spawn()).pid)
    for path in home.path.rglob("*.sqlite*"):
        os.utime(path, (1, 1))
    first = await home.watched()
    with monkeypatch.context() as patch:
        patch.delattr(shared, "read")
        assert await home.watched() == first
        end(process)
        assert codes(await home.watched()) == ["process-dead"]
    home.queue(2, "new", "failed")
    assert codes(await home.watched()) == ["process-dead", "unanswered"]
