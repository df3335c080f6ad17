"""The real command, with real signals."""

import asyncio
import json
import random
import re
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from midwatch.core.rules import Notices
from tests.support.rig import OPERATOR, telegram_table
from tests.support.telegram import TOKEN

ECHO = '[agent]\nkind = "echo"\n'
ROOT = Path(__file__).parents[2]


def openai(model):
    return f'[agent]\nkind = "openai"\nurl = "{model.url}/v1"\nmodel = "m"\n'


@pytest.mark.slow
async def test_the_readmes_example_works_on_the_starter_config(gateway):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    assert (await gateway.cli("init")).code == 0
    file = gateway.folder / "gateway.toml"
    file.write_text(file.read_text().replace(":8700", ":0"))
    await gateway.start("up")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    script = next(block for block in blocks if "curl" in block)
    shell = await asyncio.create_subprocess_exec(
        *("sh", "-ec", script.replace("http://127.0.0.1:8700", gateway.url)),
        cwd=gateway.folder,
        stdout=asyncio.subprocess.PIPE,
    )
    message = json.loads((await shell.communicate())[0].splitlines()[-1])
    assert (message["state"], message["replies"][0]["text"]) == ("answered", "hello")
    assert (gateway.folder / "gateway-state/operator.token").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
@pytest.mark.slow
async def test_kill_9_at_random_loses_nothing_and_repeats_nothing_unmarked(
    gateway, real_telegram, request, backend
):
    telegram, dice = real_telegram, random.Random(1)
    url = backend == "postgres" and request.getfixturevalue("postgres_server").new_database()
    database = f'database = "{url}"\n' if url else ""
    gateway.configure(f"{database}[turns]\nattempts = 10\n{ECHO}{telegram_table(telegram)}")
    asked = {chat: [] for chat in range(1, 21)}
    for round_ in range(5):
        for chat, texts in asked.items():
            texts.append(f"m{chat}x{round_}")
            telegram.push(texts[-1], chat=chat)
        calls = len(telegram.calls) + dice.randint(2, 20)
        await gateway.start()
        await telegram.wait_for(lambda calls=calls: len(telegram.calls) >= calls)
        await gateway.end()
    await gateway.start()

    def seen(chat):
        return list(dict.fromkeys(text.split("\n")[-1] for text in telegram.texts(chat)))

    await telegram.wait_for(lambda: all(len(seen(chat)) == 5 for chat in asked), within_s=60)
    assert {chat: seen(chat) for chat in asked} == asked
    assert max(Counter(t for t in telegram.texts() if Notices().repeat not in t).values()) == 1
    assert await gateway.end(signal.SIGTERM) == 0
    assert len((await gateway.cli("messages", "list", "--state", "answered", "--json")).json) == 100
    assert (await gateway.cli("journal", "verify")).code == 0
    assert TOKEN not in "".join(gateway.lines)


async def test_sigterm_refuses_new_work_finishes_the_turn_and_sends_its_reply(
    gateway, model, real_telegram
):
    release = asyncio.Event()

    async def answer(*_):
        await release.wait()
        return "finished"

    model.answer = answer
    await gateway.configure(openai(model) + telegram_table(real_telegram)).start()
    real_telegram.push("hello")
    await model.wait_for(lambda: model.requests)
    gateway.process.terminate()
    await gateway.logged("gateway.draining")
    refused = await gateway.call("POST", "/v1/messages", json={"conversation": "c", "text": "late"})
    assert (refused[0], (await gateway.call("GET", "/-/ready"))[0]) == (503, 503)
    release.set()
    assert (await gateway.exit_code(), real_telegram.texts()) == (0, ["finished"])


async def test_a_second_signal_cuts_the_drain_short(gateway, model):
    model.answer = lambda *_: asyncio.Event().wait()
    await gateway.configure('drain = "1h"\n' + openai(model)).start()
    await gateway.submit("hello")
    await model.wait_for(lambda: model.requests)
    gateway.process.send_signal(signal.SIGINT)
    await gateway.logged("gateway.draining")
    assert await gateway.end(signal.SIGINT) == 0
    assert [m["state"] for m in (await gateway.cli("messages", "list", "--json")).json] == [
        "queued"
    ]


@pytest.mark.slow
async def test_a_message_that_kills_the_gateway_is_parked_after_three_starts(gateway):
    source = """
import os, signal
def reply(turn):
    if turn.text == "restart":
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()
    return "fine"
"""
    await gateway.configure("", source).start()
    poison = await gateway.submit("restart")
    for _ in range(3):
        assert await gateway.exit_code() == -signal.SIGKILL
        await gateway.start()
    parked = await gateway.outcome(poison)
    assert (parked["state"], parked["attempts"], len(parked["notices"])) == ("failed", 3, 1)
    assert (await gateway.outcome(await gateway.submit("next")))["state"] == "answered"


@pytest.mark.slow
async def test_a_pid_in_the_lock_file_neither_blocks_the_start_nor_gets_a_signal(gateway):
    await gateway.configure(ECHO).start()
    second = await gateway.cli("gateway")
    assert second.code == 1 and "another gateway" in second.err
    assert (await gateway.cli("status")).code == 0  # the refused one disturbed nothing
    await gateway.end()
    pipe = asyncio.subprocess.PIPE
    stranger = await asyncio.create_subprocess_exec(sys.executable, "-c", "input()", stdin=pipe)
    (gateway.folder / "gateway-state/gateway.lock").write_text(str(stranger.pid))
    await gateway.start()
    await stranger.communicate(b"\n")
    assert stranger.returncode == 0


@pytest.mark.slow
async def test_with_a_damaged_store_it_refuses_loudly_and_telegram_keeps_the_message(
    gateway, real_telegram
):
    await gateway.configure(ECHO + telegram_table(real_telegram)).start()
    await gateway.end(signal.SIGTERM)
    (gateway.folder / "gateway-state/midwatch.db").write_bytes(b"")
    real_telegram.push("hello")
    for command in (["gateway"], ["status"], ["messages", "list"], ["journal", "verify"]):
        result = await gateway.cli(*command)
        assert result.code == 1 and "emptied" in result.out + result.err
        assert "Traceback" not in result.err
    assert len(real_telegram.pending) == 1


async def test_logs_are_json_lines_without_secrets_even_from_the_agent(gateway):
    source = f"def reply(turn):\n    print('key {OPERATOR}')\n    raise ValueError('{OPERATOR}')"
    await gateway.configure("[turns]\nattempts = 1", source).start()
    message = await gateway.outcome(await gateway.submit("hello"))
    await gateway.end(signal.SIGTERM)
    assert OPERATOR not in "".join(gateway.lines) + message["reason"]
    events = {json.loads(line)["event"] for line in gateway.lines if line}
    assert events >= {"agent.output", "message.failed", "gateway.stopped"}


async def test_a_store_that_hangs_cannot_keep_a_stopped_gateway_alive(gateway, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import threading\n"
        "from midwatch.server import lifetime\n"
        "from midwatch.store import store\n"
        "lifetime._CLOSE_WITHIN_S = 0.5\n"
        "store.Store._close = lambda self: threading.Event().wait()\n"
    )
    gateway.configure('drain = "0s"\n[agent]\nkind = "echo"')
    await gateway.start(env={"PYTHONPATH": str(tmp_path)})
    assert await gateway.end(signal.SIGTERM) == 1
    await gateway.logged("gateway.abandoned")
