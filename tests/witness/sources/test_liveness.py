import os
import signal
import subprocess
from pathlib import Path

import pytest

from midwatch.homes import processes
from midwatch.witness.results import Result
from midwatch.witness.sources import liveness
from midwatch.witness.sources.liveness import Pulse, Signs
from tests.support.checks import codes
from tests.witness.sources.hermes_home import gone_pid, start_ticks

NOW_MS = 1_800_000_000_000


@pytest.fixture
def agent():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


def signs(pid, ticks=None, beat_s=0, **more):
    beat_ms = None if beat_s is None else NOW_MS - beat_s * 1000
    return Signs(pid, ticks, beat_ms, **({"stale_s": 50, "starting_s": 0} | more))


def judge(signs, pulse=None, now_ms=NOW_MS, container=False):
    result = Result()
    life = liveness.judge(Path("/"), signs, pulse or Pulse(), now_ms, result, container=container)
    assert life.state == {"ok": "up", "failing": "down", "unknown": "unknown"}[result.verdict]
    return result


def test_a_killed_process_is_dead_as_a_zombie_and_after(agent):
    alive, pulse = signs(agent.pid, start_ticks(agent.pid)), Pulse()
    assert judge(alive, pulse).verdict == "ok"
    agent.kill()
    os.waitid(os.P_PID, agent.pid, os.WEXITED | os.WNOWAIT)
    assert codes(judge(alive)) == ["process-dead"]
    agent.wait()
    [finding] = judge(alive, pulse).findings
    assert (finding.code, finding.cause, finding.confirm_s) == ("process-dead", True, 20)


def test_a_stopped_process_is_frozen_before_its_heartbeat_is_late(agent):
    agent.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, agent.pid, os.WSTOPPED)
    assert codes(judge(signs(agent.pid))) == ["process-frozen"]
    agent.send_signal(signal.SIGCONT)
    os.waitid(os.P_PID, agent.pid, os.WCONTINUED)
    assert judge(signs(agent.pid)).verdict == "ok"


def test_a_reused_pid_is_not_the_agent(agent):
    assert codes(judge(signs(agent.pid, start_ticks(agent.pid) - 1))) == ["process-dead"]


@pytest.mark.parametrize("pid", [None, 0, -1, 2**40])
def test_a_pid_that_cannot_be_is_gone(pid):
    assert codes(judge(signs(pid))) == ["process-dead"]


def test_a_late_heartbeat_is_a_freeze_unless_it_answers_or_is_starting():
    pid = os.getpid()
    assert [f.allowed_s for f in judge(signs(pid, beat_s=112)).findings] == [50]
    assert judge(signs(pid, beat_s=112, answers=True)).verdict == "ok"
    assert judge(signs(pid, beat_s=112, starting_s=86_400)).verdict == "ok"


def test_in_a_container_only_the_heartbeat_counts():
    assert judge(signs(gone_pid()), container=True).verdict == "ok"
    assert codes(judge(signs(os.getpid(), beat_s=51), container=True)) == ["process-dead"]
    assert judge(signs(os.getpid(), beat_s=None), container=True).verdict == "unknown"


def test_a_heartbeat_that_moves_without_its_pid_shows_a_container():
    pid, pulse = gone_pid(), Pulse()
    [unseen] = judge(signs(pid, beat_s=30), pulse).findings
    assert (unseen.code, unseen.confirm_s) == ("process-dead", 45)
    assert judge(signs(pid), pulse).verdict == "ok"
    assert codes(judge(signs(pid), pulse, NOW_MS + 51_000)) == ["process-dead"]


def test_a_process_in_a_container_is_found_under_its_inner_pid():
    command = ["unshare", "--map-root-user", "--pid", "--kill-child", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as outer:
        if not outer.stdout.readline():
            pytest.skip("unshare may not make a pid namespace here")
        ticks = start_ticks(int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text()))
        assert judge(signs(1, ticks)).verdict == "ok"
    assert codes(judge(signs(1, ticks))) == ["process-dead"]


def test_24_idle_hours_give_nothing():
    pulse, idle = Pulse(), signs(os.getpid())
    for now_ms in range(NOW_MS, NOW_MS + 86_400_000, 125_000):
        beating = idle._replace(beat_ms=now_ms - now_ms % 30_000)
        assert judge(beating, pulse, now_ms).verdict == "ok"


def test_without_proc_the_same_states_are_seen(agent):
    assert processes._portably(agent.pid).state == "running"
    agent.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, agent.pid, os.WSTOPPED)
    assert processes._portably(agent.pid).state == "stopped"
    assert processes._portably(gone_pid()).state == "gone"


@pytest.mark.parametrize(("oldest_s", "expected"), [(600, ["crash-loop"]), (601, []), (-5, [])])
def test_four_starts_in_ten_minutes_are_a_crash_loop(oldest_s, expected):
    starts = [NOW_MS - ago * 1000 for ago in (oldest_s, 3, 2, 1)]
    liveness.judge_starts("it", starts, NOW_MS, result := Result())
    assert codes(result) == expected
