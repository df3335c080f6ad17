import os
import signal
import socket
import subprocess

import pytest

from midwatch.cli import starter
from midwatch.server.config import load
from tests.support.process import COMMAND, midwatch

FUSSY = """
import os
def reply(turn):
    if "bad" in turn.text and not os.path.exists("repaired"):
        raise ValueError("cannot cope")
    return f"{turn.text} after {len(turn.history)}"
"""
ONCE = "[turns]\nattempts = 1"


@pytest.mark.slow
async def test_an_operator_finds_a_dead_letter_reads_its_story_and_retries_it(gateway):
    await gateway.configure(ONCE, FUSSY).start()
    chat = await gateway.cli("chat", stdin="héllo\r\n\nbad [red]\x1b[2J\nagain\n".encode())
    assert chat.code == 1
    assert chat.out.startswith("héllo after 0\nSorry") and chat.out.endswith("again after 1\n")

    status = await gateway.cli("status", "--json")
    assert (status.code, status.json["verdict"], status.json["ready"]) == (1, "failing", True)
    (dead,) = (await gateway.cli("messages", "list", "--state", "failed", "--json")).json
    table, story = (
        await gateway.cli("messages", "list"),
        await gateway.cli("messages", "show", dead["id"]),
    )
    for shown in (table.out, story.out):
        assert dead["id"] in shown and "bad [red]\\x1b[2J" in shown
    assert "cannot cope" in story.out and "attempt 1" in story.out

    (gateway.folder / "repaired").touch()
    assert (await gateway.cli("messages", "retry", dead["id"])).code == 0
    assert (await gateway.outcome(dead["id"]))["state"] == "answered"
    again = await gateway.cli("messages", "retry", dead["id"], "--json")
    assert again.code == 2 and "answered" in again.json["error"]
    assert (await gateway.cli("status")).code == 0


@pytest.mark.slow
async def test_commands_work_while_the_gateway_is_down_and_need_none_of_its_secrets(gateway):
    gateway.configure(ONCE + '\n[notices]\nfailed = "${ONLY_THE_SERVICE_HAS_THIS}"', FUSSY)
    await gateway.start(env={"ONLY_THE_SERVICE_HAS_THIS": "sorry"})
    ids = [(await gateway.outcome(await gateway.submit("bad")))["id"] for _ in range(3)]
    await gateway.end()

    status = await gateway.cli("status")
    assert status.code == 1 and "not running" in status.out and "3 failed" in status.out
    cancelled = await gateway.cli("messages", "cancel", "nothing", ids[0])
    assert cancelled.code == 2 and f"{ids[0]}: cancelled" in cancelled.out
    retried = await gateway.cli("messages", "retry", "--state", "failed", "--json")
    assert retried.json == [{"id": message, "state": "queued"} for message in ids[1:]]
    latest = await gateway.cli("messages", "list", "--limit", "1", "--json")
    assert [message["id"] for message in latest.json] == ids[2:]
    assert (await gateway.cli("journal", "verify", "--json")).json["verdict"] == "ok"


@pytest.mark.slow
async def test_the_status_of_a_frozen_gateway_is_unknown(gateway):
    await gateway.configure('[agent]\nkind = "echo"').start()
    gateway.process.send_signal(signal.SIGSTOP)
    status = await gateway.cli("status", "--json")
    assert (status.code, status.json["verdict"]) == (3, "unknown")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["gateway"], "midwatch init"),
        (["launch"], "launch"),
        (["messages", "list", "--state", "lost"], "Choose from"),
        (["messages", "retry"], "give the ids"),
        (["up", "--agent", "http://127.0.0.1:1/v1"], "--model"),
        (["up", "--agent", "hermes"], "API_SERVER_KEY"),
    ],
)
@pytest.mark.slow
async def test_a_mistake_exits_2_with_the_fix_and_leaves_nothing_behind(tmp_path, args, words):
    result = await midwatch(*args, cwd=tmp_path)
    assert (result.code, list(tmp_path.iterdir())) == (2, [])
    assert words in result.err and "Traceback" not in result.err


@pytest.mark.slow
async def test_init_never_overwrites_and_a_port_in_use_is_named(gateway):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        text = f'listen = "127.0.0.1:{taken.getsockname()[1]}"\n[agent]\nkind = "echo"'
        (file := gateway.folder / "gateway.toml").write_text(text)
        assert ((await gateway.cli("init")).code, file.read_text()) == (2, text)
        result = await gateway.cli("up")
    assert result.code == 2 and "listen" in result.err and "in use" in result.err


@pytest.mark.slow
async def test_up_can_point_an_existing_config_at_a_real_agent(gateway, model):
    gateway.configure('[agent]\nkind = "echo"')
    await gateway.start("up", "--agent", f"{model.url}/v1", "--model", "m")
    assert (await gateway.cli("chat", stdin=b"hello")).out == "re: hello\n"


@pytest.mark.parametrize(
    ("agent", "model", "kind"),
    [
        ("echo", None, "Echo"),
        ("hermes", None, "Hermes"),
        ("openclaw", None, "OpenClaw"),
        ("http://127.0.0.1:11434/v1", "qwen3:8b", "OpenAI"),
        ("my_agent.py:reply", None, "Python"),
        ('python3 "my bot.py"', None, "Command"),
    ],
)
def test_every_starter_config_loads_and_so_does_its_telegram_example(
    tmp_path, monkeypatch, agent, model, kind
):
    for name in ("API_SERVER_KEY", "OPENCLAW_GATEWAY_TOKEN", "TELEGRAM_BOT_TOKEN"):
        monkeypatch.setenv(name, "1:abc")
    starter.write(file := tmp_path / "gateway.toml", starter.agent_table(agent, model))
    assert type(load(file).agent).__name__ == f"{kind}Settings"
    head, example = file.read_text().split("#\n")
    file.write_text(head + example.replace("# ", ""))
    assert load(file).channels["telegram"].allow == set()


def test_a_command_keeps_its_exit_code_when_nobody_reads_its_output(tmp_path):
    (tmp_path / "home").mkdir()
    reading, writing = os.pipe()
    os.close(reading)
    command = [*COMMAND, "upgrade", "home", "--run", "false"]
    assert subprocess.run(command, cwd=tmp_path, stdout=writing).returncode == 1
    os.close(writing)
