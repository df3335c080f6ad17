"""Whole drills of a small bot, and what they report."""

import asyncio
import os
import signal
import socket
import sys
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.core.errors import MidwatchError
from midwatch.drill import baseline, junit, page, runner, target
from midwatch.drill.results import Event, Scorecard, Scored
from tests.drill.support import BOT, bot_file, drill, verdicts
from tests.support.process import COMMAND, midwatch


def python(code):
    return (sys.executable, "-c", code)


def toml_command(key, code):
    return f"{key} = {msgspec.json.encode(python(code)).decode()}\n"


@pytest.mark.slow
async def test_a_restart_notice_is_no_answer_and_the_seed_decides_the_messages(tmp_path):
    runs = await asyncio.gather(
        *(drill(bot_file(tmp_path, "forgets"), "kill-mid-turn", seed=seed) for seed in (1, 1, 2))
    )
    first, same, other = (run["kill-mid-turn"] for run in runs)
    assert (first.verdict, first.sent, first.lost, first.told) == ("fail", 3, 3, 0)
    tokens = [[message.token for message in each.messages] for each in (first, same, other)]
    assert tokens[0] == tokens[1] != tokens[2]


async def test_a_target_that_does_not_start_is_unknown_with_its_log_and_sees_no_secret(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "real")
    code = "import os; print('no luck', *map(os.getenv, ['OPENAI_API_KEY', 'HOME'])); exit(1)"
    file = bot_file(tmp_path, start=python(code))
    done = await midwatch("drill", str(file), "--json", cwd=tmp_path)
    first, *rest = done.json["scenarios"]
    assert done.code == 3 and {each["verdict"] for each in rest} == {"unknown", "skipped"}
    assert first["log"].startswith("no luck None ") and "status 1" in first["reason"]
    assert not Path(first["log"].split()[-1]).exists()


async def test_a_target_cannot_reach_what_listens_outside_its_namespace(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        code = f"import socket; socket.create_connection({ours.getsockname()}); print('reached')"
        scored = (await drill(bot_file(tmp_path, start=python(code)), "baseline"))["baseline"]
    if not scored.offline:
        assert "could reach the network" in scored.notes[0]
        pytest.skip("this system allows no network namespace")
    assert "ConnectionRefusedError" in scored.log


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
async def test_an_interrupted_drill_leaves_no_process_even_one_that_detached(tmp_path, how):
    os.mkfifo(line := tmp_path / "line")
    detach = (
        "import os, time\nif not os.fork():\n os.setsid()\n"
        " print(os.getpid(), file=(line := open('line', 'w')), flush=True)\n time.sleep(600)"
    )
    command = (*COMMAND, "drill", str(bot_file(tmp_path, start=python(detach))), "--only", "freeze")
    env = os.environ | {"TMPDIR": str(tmp_path)}
    process = await asyncio.create_subprocess_exec(
        *command,
        env=env,
        # A shell's background job ignores SIGINT, and SIGTERM must not depend on that.
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL if how == signal.SIGINT else signal.SIG_IGN
        ),
    )
    with await asyncio.to_thread(line.open) as heard:
        detached = psutil.Process(int(await asyncio.to_thread(heard.readline)))
        process.send_signal(how)
        assert await asyncio.to_thread(heard.read) == ""
    await process.wait()
    assert not await asyncio.to_thread(lambda: psutil.wait_procs([detached], 20)[1])
    assert how == signal.SIGKILL or not list(tmp_path.glob("drill-*"))


@pytest.mark.slow
async def test_a_bot_that_uses_no_model_is_judged_by_its_echo(tmp_path):
    results = await drill(bot_file(tmp_path, "no-retry echoes"), "send-5xx,empty-reply")
    assert (results["send-5xx"].lost, results["empty-reply"].verdict) == (3, "skipped")


@pytest.mark.slow
async def test_upkeep_commands_are_judged_by_what_they_leave(tmp_path):
    store = "import os, shutil, time; store = os.environ['DATA'] + '/bot.db'; "
    more = (
        toml_command("repair", store + "shutil.rmtree(os.environ['DATA'] + '/workspace/tmp')")
        + toml_command("upgrade", store + "os.rename(store, store + '.old'); time.sleep(60)")
        + toml_command("backup", store + "shutil.copy(store, '{backup}')")
        + toml_command("restore", store + "shutil.copy('{backup}', store)")
    )
    results = await drill(bot_file(tmp_path, "starts-afresh", more), "upkeep")
    if verdicts(results, "skipped"):
        pytest.skip("this system allows no mount namespace")
    assert {name: scored.reason for name, scored in results.items()} == {
        "upgrade-interrupted": "a chat's history was gone afterwards",
        "repair-keeps-files": "its repair removed or changed workspace/tmp/draft.json",
        "restore": "",
    }


async def test_nothing_is_written_through_a_link_out_of_the_home(tmp_path):
    (real := tmp_path / "real").mkdir()
    (real / "notes.md").write_text("mine")
    link = f"import os, runpy; os.symlink({str(real)!r}, os.environ['DATA'] + '/workspace'); "
    start = python(link + f"runpy.run_path({str(BOT)!r}, run_name='__main__')")
    file = bot_file(tmp_path, more=toml_command("repair", "pass"), start=start)
    assert verdicts(await drill(file, "repair-keeps-files"), "skipped")
    assert [(path.name, path.read_text()) for path in real.iterdir()] == [("notes.md", "mine")]


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("", "start: missing"),
        ('start = "a | b"', "not run by a shell"),
        ('start = "a"\nenv = { API = "{telegram}" }', "is not one of: telegram_url"),
        ('start = "a sqlite:///{hom}/x"', "is not one of"),
        ('start = "a"\nstores = ["../real.db"]', "inside the throwaway home"),
        ('start = "a"\n[files]\n"/etc/x" = ""', "inside the throwaway home"),
        ('start = "a"\nhealth = "https://example.org/"', "127.0.0.1"),
    ],
)
def test_a_mistake_in_a_target_is_named(tmp_path, toml, said):
    (tmp_path / "t.toml").write_text(toml)
    with pytest.raises(MidwatchError, match=said):
        target.load(str(tmp_path / "t.toml"))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("bot", r"Did you mean bot\.toml\?"),
        ("saved.toml", r"Did you mean saved\.toml\.txt\?"),
        ("bot.py", "is a program"),
        ("~nobody-at-all/bot.toml", "cannot be read"),
        ("x" * 300, "cannot be read"),
    ],
)
def test_a_wrong_name_for_a_target_is_explained(tmp_path, monkeypatch, name, said):
    monkeypatch.chdir(tmp_path)
    for each in ("bot.toml", "saved.toml.txt", "bot.py"):
        Path(each).touch()
    with pytest.raises(MidwatchError, match=said):
        target.load(name)


async def test_a_mistyped_scenario_is_named_with_its_place_and_the_likely_one(tmp_path):
    assert runner.chosen(["Baseline, FREEZE"]) == ["baseline", "freeze"]
    with pytest.raises(MidwatchError, match="Did you mean 'send-5xx'"):
        runner.chosen(["send5xx"])
    with pytest.raises(MidwatchError, match=r"bot\.toml: skip: .*Did you mean 'freeze'"):
        await drill(bot_file(tmp_path, more='skip.Freeze = "slow"'))


def test_braces_that_were_left_are_pointed_out_and_a_program_s_own_are_not():
    start, env = ("bot", "{chat}", "print({x}, {1: 2})"), {"API": "{TELEGRAM-URL}/bot"}
    found = target.Target(start=start, env=env, job=("add", "{chat}", "{txt}"))
    assert list(target.slips(found)) == [
        "In `start`, {chat} was left as it is written. It has no value there.",
        "In `env`, {TELEGRAM-URL} was left as it is written. Did you mean {telegram_url}?",
        "In `job`, {txt} was left as it is written. Did you mean {text}?",
        "Its file never gives it {telegram_url}, so it cannot find the fake Telegram.",
    ]


async def test_a_target_that_is_wired_wrongly_is_told_what_the_fakes_refused(tmp_path):
    code = (
        "import sys, urllib.request as web\nfor url in sys.argv[1:]:\n"
        " try: web.urlopen(url, b'')\n except OSError: pass\nexit(1)"
    )
    urls = ("{telegram_url}/bot{TELEGRAM_TOKEN}/getUpdates", "{model_url}/responses")
    scored = (await drill(bot_file(tmp_path, start=(*python(code), *urls)), "baseline"))["baseline"]
    assert scored.verdict == "unknown" and scored.notes[-3:] == [
        "The fake Telegram refused a call whose token is not {telegram_token}.",
        "The fake model refused POST /v1/responses: it has only /chat/completions and /messages.",
        "In `start`, {TELEGRAM_TOKEN} was left as it is written. Did you mean {telegram_token}?",
    ]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(["{home}", "{", "}", "{x}", " ", "\\1", '"a": ', " ${home}"])))
def test_only_placeholders_are_filled_and_only_once(pieces):
    home = "C:\\1\\{port}"
    wanted = "".join(home if piece == "{home}" else piece for piece in pieces)
    assert target.fill("".join(pieces), {"home": home, "port": 1}) == wanted


@pytest.mark.parametrize("name", [file.stem for file in sorted(target.BUILT_IN.iterdir())])
def test_the_built_in_targets_are_files_like_any_other(name):
    found = target.load(name).target
    assert runner.chosen(list(found.skip)) and not list(target.slips(found))


def card(**found):
    return Scorecard(
        scenarios=[
            Scored(
                name=name.replace("_", "-"), verdict=verdict, lost=lost, target="t", group="state"
            )
            for name, (verdict, lost) in found.items()
        ]
    )


@pytest.mark.parametrize(
    ("before", "now", "code"),
    [
        (("pass", 0), ("fail", 1), 1),
        (("fail", 1), ("fail", 1), 0),
        (("fail", 1), ("fail", 2), 1),
        (("fail", 1), ("pass", 0), 0),
        (("pass", 0), ("unknown", 0), 3),
        (("pass", 0), ("skipped", 0), 3),
    ],
)
def test_against_a_baseline_only_what_got_worse_fails(tmp_path, before, now, code):
    text = msgspec.json.encode(card(freeze=before)).decode()
    (tmp_path / "b.json").write_text(text, "utf-16")  # as PowerShell's > saves it
    earlier, later = baseline.read(tmp_path / "b.json"), card(freeze=now)
    later.regressions = baseline.regressions(earlier, later)
    assert baseline.exit_code(later, earlier) == code


def test_what_a_target_says_stays_text_in_the_reports():
    found = card(stale_pid=("fail", 1), disk_full=("unknown", 0), freeze=("pass", 0))
    hostile = "<script>alert(1)</script>\x1b"
    found.scenarios[0].log = found.scenarios[0].reason = hostile
    found.scenarios[0].timeline = [Event(0, "telegram", f'"{hostile}', chat=1)]
    html = page.render(found)
    assert "<script" not in html and "&lt;script" in html and "src=" not in html
    (suite,) = ElementTree.fromstring(junit.render(found))
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert suite.find("testcase/failure").text.startswith("<script>")
