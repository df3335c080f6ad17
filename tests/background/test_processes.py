"""Commands, memory functions, errands from a worker, and the command line."""

import json
import os
import sys

import pytest

from midwatch.upkeep.scratch import adoption
from tests.background.support import job
from tests.support.rig import replies
from tests.upkeep.test_gateway_backups import chores_done

AGENT = """
import os
import midwatch

def reply(turn):
    if turn.result:
        return "got " + midwatch.read_result(turn.result.message_id)
    return midwatch.delegate("shouter", turn.text) if turn.text == "go" else turn.notes or "ok"

def remember(notes, exchanges):
    return "\\n".join([notes, *(f"{each.text} in {os.getpid()}" for each in exchanges)])

def check(old, new):
    return "it holds a password" if "password" in new else None
"""


def python(code):
    return json.dumps([sys.executable, "-c", code])


async def test_a_command_s_output_is_delivered_and_its_secrets_are_not_stored(
    real_rig, monkeypatch
):
    monkeypatch.setenv("JOB_KEY", "hunter2-hunter2")
    commands = {
        "prints": ("print(len('${JOB_KEY}'))", "c"),
        "quiet": ("pass", None),
        "mute": ("pass", "c"),
        "fails": ("raise SystemExit('no disk')", None),
    }
    tables = (
        job(name, None, to, every="24h") + f"command = {python(code)}\n"
        for name, (code, to) in commands.items()
    )
    await real_rig.start("".join(tables) + "[turns]\nattempts = 1")
    started = [await real_rig.call("POST", f"/v1/schedules/{name}/run") for name in commands]
    prints, quiet, mute, fails = [await real_rig.outcome(run["id"]) for _, run in started]
    assert replies(prints) == ["15"] and "${JOB_KEY}" in prints.text
    assert (quiet.state, mute.state, fails.state) == ("silent", "failed", "failed")
    assert "no disk" in fails.reason


@pytest.mark.slow
async def test_a_sweep_runs_as_a_chore(rig, clock):
    (scratch := rig.folder / "scratch").mkdir()
    await rig.start('[[sweeps]]\nfolder = "scratch"')
    assert await chores_done(rig, clock, 600, "sweep") == ["failed"]
    (failed,) = await rig.all()
    assert "adopt" in failed.reason and failed.lane == "maintenance"
    adoption.adopt(scratch)
    assert await chores_done(rig, clock, 3_600, "sweep") == ["silent"]
    assert await rig.all() == []


@pytest.mark.slow
async def test_schedules_are_managed_with_the_gateway_running_or_not(gateway):
    await gateway.configure('[agent]\nkind = "echo"').start()
    add = ("schedules", "add", "tick", "--every", "1s", "--prompt", "-tock", "--to", "c")
    assert "next due" in (await gateway.cli(*add)).out
    await gateway.logged("message.answered")
    await gateway.end()
    shown = (await gateway.cli("schedules", "show", "tick", "--json")).json
    assert shown["runs"][0]["replies"][0]["text"] == "-tock"
    assert "every 1 s" in (await gateway.cli("schedules", "list")).out
    assert "not running" in (await gateway.cli(*add[:4], "1h", *add[5:])).out
    bad = await gateway.cli(*add[:3], "--cron", "daily", *add[5:])
    assert bad.code == 2 and "cron:" in bad.err
    assert (await gateway.cli("schedules", "remove", "tick")).code == 0
    assert "was removed" in (await gateway.cli("schedules", "show", "tick")).out
    assert (await gateway.cli("schedules", "run", "tick")).code == 2


@pytest.mark.slow
async def test_a_worker_delegates_to_a_command(gateway):
    shouter = f'[agents.shouter]\nkind = "command"\ncommand = {python("print(input().upper())")}'
    await gateway.configure(shouter, AGENT).start()
    await gateway.submit("go")
    await gateway.logged("message.answered", count=3)
    assert (await gateway.call("GET", "/v1/messages"))[1][-1]["replies"][0]["text"] == "got GO"


@pytest.mark.slow
async def test_the_user_s_functions_keep_and_check_notes_in_other_processes(gateway):
    table = '[memory]\nfunction = "my_agent:remember"\ncheck = "my_agent:check"\nquiet = "1s"\n'
    await gateway.configure(table + "[turns]\nattempts = 1", AGENT).start()
    for count, text in enumerate(("tea", "Lyon"), 1):
        await gateway.submit(text)
        await gateway.logged("memory.written", count=count)
    (added,) = (await gateway.cli("memory", "diff", "c", "--json")).json["added"]
    assert added.startswith("Lyon") and int(added.split()[-1]) not in (
        gateway.process.pid,
        os.getpid(),
    )
    await gateway.submit("my password")
    await gateway.logged("message.failed", "it holds a password")
    shown = await gateway.cli("memory", "show", "c")
    assert shown.code == 1 and "parked" in shown.out and "| tea in" in shown.out
    await gateway.end()
    assert "Skipped" in (await gateway.cli("memory", "skip", "c")).out
    assert (await gateway.cli("memory", "revert", "c", "--json")).json == {"version": 3}
    assert "-Lyon" in (await gateway.cli("memory", "diff", "c")).out
    await gateway.start()
    answer = await gateway.outcome(await gateway.submit("what do you know?"))
    assert answer["replies"][0]["text"].startswith("tea in") and "Lyon" not in str(answer)
