import json
import os

import pytest

from midwatch.upkeep.snapshots.take import take
from midwatch.upkeep.snapshots.vault import Vault
from tests.support.checks import codes
from tests.witness.sources.hermes_home import Home

REMOVED = "scratch prune: removed {!r} (12 bytes)"


@pytest.fixture
def home(tmp_path, clock):
    return Home(tmp_path, clock)


async def test_an_idle_day_gives_nothing_and_a_hang_is_found_within_a_minute(home):
    for _ in range(24):
        assert (await home.after(3_600)).verdict == "ok"
    home.clock.skip(45)
    assert (await home.watched()).verdict == "ok"
    home.clock.skip(10)
    [finding] = (await home.watched()).findings
    assert finding.code == "process-frozen"
    assert finding.allowed_s + home.watched.check.every_s < 60


async def test_a_killed_gateway_is_dead_though_its_state_says_running(home):
    home.kill()
    assert codes(await home.watched()) == ["process-dead"]
    assert codes(await home.watch("container = true")()) == []


@pytest.mark.parametrize(("more", "code"), [("", "frozen"), ("container = true", "dead")])
async def test_a_new_process_gets_two_minutes_for_its_first_heartbeat(home, more, code):
    home.clock.skip(3_600)
    home.start(beat=False)
    home.clock.skip(100)
    assert codes(await home.watch(more)()) == []
    home.clock.skip(30)
    assert codes(await home.watch(more)()) == [f"process-{code}"]


@pytest.mark.parametrize("name", ["state/gateway.heartbeat", "gateway_state.json"])
async def test_a_half_written_file_is_a_doubt(home, name):
    home.write(name, '{"pid": 1')
    assert (await home.watched()).verdict == "unknown"


@pytest.mark.parametrize(("tag", "expected"), [("exit_clean", []), ("start", ["crash-loop"])])
async def test_restarts_are_a_crash_loop_unless_they_were_asked_for(home, tag, expected):
    exits = [json.dumps({"ts": home.iso(ago + 5), "tag": f"gateway.{tag}"}) for ago in (90, 60, 30)]
    home.write("logs/gateway-exit-diag.log", "\n".join(exits))
    for ago in (120, 90, 60, 30):
        home.start(ago)
    assert codes(await home.watched()) == expected
    assert codes(await home.after(600)) == []


async def test_a_channel_is_down_unless_that_is_left_over_from_an_earlier_run(home):
    home.state(state="fatal", error_message="Unauthorized", ago=600)
    [finding] = (await home.watched()).findings
    assert (finding.code, finding.subject) == ("channel-down", "telegram")
    assert "Unauthorized" in finding.evidence
    home.start()
    home.state(state="fatal", ago=600)
    assert (await home.watched()).verdict == "ok"


async def test_each_deletion_and_kill_in_the_prune_log_is_reported_once(home):
    home.log("scratch-prune.log", REMOVED.format("/s/it's\nmine"), ago=9_000)
    home.log("scratch-prune.log", "scratch prune: sent TERM pid=77 name='vim' cwd='/s/a'")
    home.log("scratch-prune.log", "scratch prune: sent KILL pid=77 (still running after TERM)")
    home.log("scratch-prune.log", "scratch prune: could not remove '/s/b': Permission denied")
    deleted, killed = (await home.watched()).findings
    assert (deleted.code, deleted.subject) == ("scratch-deleted", "/s/it's\nmine")
    assert (deleted.event, deleted.since_ms) == (True, home.at(9_000) * 1000)
    assert (killed.code, killed.subject) == ("scratch-killed", "pid 77")
    assert (await home.watched()).verdict == "ok"
    assert len((await home.watched.once()).findings) == 2


async def test_the_prune_log_is_followed_through_half_lines_rotation_and_truncation(home):
    async def subjects():
        return [finding.subject for finding in (await home.watched()).findings]

    log = home.path / "logs/scratch-prune.log"
    line = f"{home.local()} {REMOVED.format('/s/one')}\n"
    home.write("logs/scratch-prune.log", line[:-16])
    assert await subjects() == []
    log.write_text(line)
    assert await subjects() == ["/s/one"]
    home.log(log.name, REMOVED.format("/s/two"))
    log.rename(f"{log}.1")
    home.log(log.name, REMOVED.format("/s/three"), ago=-1)
    assert await subjects() == ["/s/two", "/s/three"]
    log.write_text("")
    home.log(log.name, REMOVED.format("/s/four, and longer"), ago=-2)
    assert await subjects() == ["/s/four, and longer"]


async def test_backups_and_idle_scratch_are_advice_not_findings(home):
    def age(name, hours):
        os.utime(home.path / name, (home.at(hours * 3_600),) * 2)

    for name, hours in (("idle", 20), ("busy", 1)):
        home.write(f"cache/scratch/{name}/file", "")
        age(f"cache/scratch/{name}/file", hours)
        age(f"cache/scratch/{name}", 30)
    result = await home.watched()
    assert result.verdict == "ok"
    assert "No backup" in result.advice[0]
    assert "unwritten: idle. Move" in result.advice[1]
    home.write("state-snapshots/one/state.db", "")
    age("state-snapshots/one", 1)
    assert len((await home.after(300)).advice) == 1
    assert "8 d old" in (await home.after(8 * 86_400)).advice[0]
    vault = Vault(home.path)
    head = vault.path / take(vault, "backup").id / "snapshot.json"
    os.utime(head, (home.at(0),) * 2)
    assert "backup" not in " ".join((await home.after(300)).advice).replace(str(home.path), "")
