"""The python and command agents, in real worker processes."""

import asyncio
import inspect
import json
import os
import sys
from functools import partial
from types import SimpleNamespace

import psutil
import pytest

from midwatch import AgentDown, Attachment, ConfigError, Turn
from midwatch.agents.command import run_command
from midwatch.agents.target import function_in
from tests.support.rig import AGENT, OPERATOR, replies, telegram_table
from tests.support.telegram import TOKEN

PYTHON = '[agent]\nkind = "python"\ntarget = "my_agent:reply"\n'
ONCE = "[turns]\nattempts = 1\n"


@pytest.fixture
def rig(real_rig):
    return real_rig


async def start(rig, source, toml=""):
    (rig.folder / "my_agent.py").write_text(source)
    await rig.start(toml + PYTHON)


async def start_command(rig, source, toml=""):
    (rig.folder / "bot.py").write_text(source)
    await rig.start(
        f'{toml}[agent]\nkind = "command"\ncommand = {json.dumps([sys.executable, "bot.py"])}'
    )


@pytest.fixture
async def caller():
    """A port that an agent connects to, to say that it has begun. The line ends when it does."""
    calls = asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: calls.put_nowait(ends), "127.0.0.1")
    address = server.sockets[0].getsockname()
    calls.code = f"line = __import__('socket').create_connection({address})"
    yield calls
    server.close()  # from Python 3.12, to wait for that is to wait for our own end of each line


@pytest.mark.parametrize("define", ["def", "async def"])
async def test_a_function_gets_history_files_and_its_attempt_and_may_print(rig, define):
    await start(
        rig,
        f"""
import sys, midwatch
{define} reply(turn: midwatch.Turn):
    print("noise", sys.stdin.read())
    if turn.text == "two" and turn.attempt == 1:
        raise ValueError("not yet")
    past = [(said.text, said.reply) for said in turn.history]
    return midwatch.Reply(f"{{turn.attempt}} {{past}}", turn.attachments)
""",
    )
    file = Attachment("数据.bin", os.urandom(300_000))
    await rig.ask("one")
    text, sent = (await rig.ask("two", attachments=[file])).replies
    assert text.text == "2 [('one', '1 []')]"
    assert await rig.store.read.file(sent.attachment.id) == file


@pytest.mark.slow
async def test_a_message_that_kills_its_worker_is_parked_and_its_neighbours_run_once(rig, caller):
    await start(
        rig,
        f"""
import os, signal
def reply(turn):
    if turn.text == "poison":
        os.kill(os.getpid(), signal.SIGKILL)
    if turn.text == "neighbour":
        {caller.code}
        line.recv(1)
    return "fine"
""",
    )
    neighbour = await rig.submit("neighbour", "a")
    _, line = await caller.get()
    poison, after = await rig.submit("poison"), await rig.submit("after")
    parked = await rig.outcome(poison)
    line.close()
    assert (parked.state, parked.attempts, len(parked.notices)) == ("failed", 3, 1)
    assert "signal 9" in parked.reason
    for other in (await rig.outcome(neighbour), await rig.outcome(after)):
        assert (other.state, other.attempts) == ("answered", 1)


@pytest.mark.slow
async def test_code_that_blocks_for_good_stops_nobody_else_and_is_ended_at_its_timeout(rig, caller):
    await start(
        rig,
        f"""
async def reply(turn):
    if turn.text == "spin":
        {caller.code}
        while True: pass
    return "fine"
""",
        ONCE + 'timeout = "4s"\n',
    )
    stuck = await rig.submit("spin", "a")
    line, _ = await caller.get()
    assert replies(await rig.ask("hello")) == ["fine"]
    assert "no reply within" in (await rig.outcome(stuck)).reason
    assert await line.read() == b""


async def test_a_forked_child_does_not_hide_its_parents_death(rig):
    source = "import os, signal\ndef reply(turn):\n    os._exit(7) if os.fork() else signal.pause()"
    await start(rig, source, ONCE)
    assert "status 7" in (await rig.ask("hello")).reason


async def test_a_repaired_handler_is_used_without_a_restart(rig):
    await start(rig, "def reply(turn): return str(1 / 0)", ONCE)
    dead = await rig.ask("hello")
    assert "ZeroDivisionError" in dead.reason
    (rig.folder / "my_agent.py").write_text("def reply(turn): return str(1 / 1)")
    await rig.store.retry(dead.id)
    assert replies(await rig.outcome(dead.id)) == ["1.0"]


async def test_code_that_stops_loading_makes_messages_wait(rig):
    await start(rig, "def reply(turn): return 'old'", ONCE)
    (rig.folder / "my_agent.py").write_text("def reply(turn")
    with rig.store.feed.watch("conversation", "c") as changed:
        message_id = await rig.submit("hello")
        while not (await rig.get(message_id)).reason:
            await changed.wait()
            changed.clear()
    assert await rig.problems() == ["agent-down"]
    (rig.folder / "my_agent.py").write_text("def reply(turn): return 'new'")
    assert replies(await rig.outcome(message_id)) == ["new"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def answer(turn): ...", "has no reply. Its functions are: answer$"),
        ("def reply(): ...", r"as in reply\(turn\)"),
        ("import missing_library", r"missing_library' \(my_agent.py, line 1\). Install it for "),
        ("pass".encode("utf-16-le").decode(), "not saved as UTF-8"),
        ("reply = 'hi'", "not a function"),
        ("import os; os._exit(4)", "status 4"),
    ],
)
async def test_a_target_that_cannot_be_loaded_is_a_config_mistake(rig, source, cause):
    with pytest.raises(ConfigError, match=rf"gateway\.toml: agent\.target: .*{cause}"):
        await start(rig, source)


@pytest.mark.parametrize(
    ("target", "cause"),
    [("my_agnet:reply", "there is no my_agnet.py in "), ("queue:reply", "hides queue.py")],
)
async def test_a_mistaken_name_is_explained_with_no_traceback(rig, caplog, target, cause):
    caplog.set_level("INFO")
    (rig.folder / "queue.py").write_text("def reply(turn): return 'hi'")
    with pytest.raises(ConfigError, match=cause):
        await rig.start(PYTHON.replace("my_agent:reply", target))
    assert "Traceback" not in caplog.text


def test_a_decorator_that_supplies_an_argument_and_shows_the_inner_signature_is_accepted():
    def reply(turn, key): ...

    def declared(*args): ...

    class Proxy:  # as wrapt makes them
        __wrapped__, __class__ = staticmethod(reply), type(reply)

        def __getattr__(self, name):
            return getattr(reply, name)

        def __call__(self, turn): ...

    declared.__signature__ = inspect.signature(reply)
    for function in (declared, Proxy(), partial(reply, key=1), repr, "{0.text}".format):
        assert function_in(SimpleNamespace(reply=function), "reply", ["turn"]) is function


async def test_a_failure_names_the_users_own_line_and_a_wrong_return_its_cure(rig, caplog):
    caplog.set_level("INFO")
    (rig.folder / "bots").mkdir()
    (rig.folder / "bots/shop.py").write_text(
        "import json\nfrom midwatch import *\n"
        "with_key = lambda function: __import__('functools').wraps(function)(\n"
        "    lambda turn: function(turn, 'key'))\n"
        "def parse(): return json.loads('{')\n"
        "@with_key\ndef reply(turn, key): return eval(turn.text)"
    )
    await rig.start(ONCE + PYTHON.replace("my_agent:", "./bots/shop.py:"))
    for code, said in {
        "parse()": "shop.py, line 5)",
        "(piece for piece in 'ab')": "Join its pieces",
        "Reply('a', Attachment('b', b''))": "Reply(text, [attachment])",
        "Silence": "the class Silence",
    }.items():
        assert said in (await rig.ask(code)).reason
    assert "in parse" in caplog.text and "worker.py" not in caplog.text


async def test_a_worker_gets_the_agent_token_and_none_of_the_gateways_secrets(
    rig, real_telegram, monkeypatch
):
    for name, value in {"A": OPERATOR, "B": f"https://x/bot{TOKEN}/", "MODEL_KEY": "mine"}.items():
        monkeypatch.setenv(name, value)
    source = "import json, os\ndef reply(turn): return json.dumps(dict(os.environ))"
    await start(rig, source, telegram_table(real_telegram))
    (text,) = replies(await rig.ask("hello"))
    assert OPERATOR not in text and TOKEN not in text
    seen = json.loads(text)
    assert (seen["MODEL_KEY"], seen["MIDWATCH_AGENT_TOKEN"]) == ("mine", AGENT)
    assert seen["MIDWATCH_URL"] == rig.service.url


async def test_stopping_leaves_no_worker_behind(rig):
    await start(rig, "import os\ndef reply(turn): return str(os.getpid())")
    answered = await asyncio.gather(*(rig.ask("hello", f"c{n}") for n in range(4)))
    await rig.stop()
    assert not any(psutil.pid_exists(int(replies(message)[0])) for message in answered)


async def test_a_command_reads_the_text_as_text_and_can_take_and_give_files(rig):
    await start_command(
        rig,
        """
import json, os, pathlib, shutil, sys
turn = json.loads(pathlib.Path(os.environ["MIDWATCH_TURN"]).read_bytes())
for file in turn["attachments"]:
    shutil.copy(file["path"], os.environ["MIDWATCH_OUTBOX"] + "/copy.txt")
sys.stdout.buffer.write(sys.stdin.buffer.read() + b" %d\\n" % len(turn["history"]))
""",
    )
    await rig.ask("first")
    message = await rig.ask("$(touch x); é", attachments=[Attachment("../../evil.txt", b"data")])
    assert replies(message) == ["$(touch x); é 1", ""]
    assert (await rig.store.read.file(message.replies[1].attachment.id)).data == b"data"
    assert list((rig.folder / "gateway-state/turns").iterdir()) == []


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("print('half an answer'); raise SystemExit('no key')", "status 1: no key"),
        ("pass", "empty"),
        ("while True: print('y' * 9999)", "wrote more than"),
    ],
)
async def test_a_command_that_fails_is_never_taken_at_its_word(rig, source, reason):
    await start_command(rig, source, ONCE)
    message = await rig.ask("hello")
    assert message.state == "failed" and reason in message.reason


async def test_a_command_can_ask_to_be_tried_later_at_no_cost(rig):
    source = (
        "import os\nif not os.path.exists('up'): os.mkdir('up'); raise SystemExit(75)\nprint('hi')"
    )
    await start_command(rig, source, ONCE)
    assert replies(await rig.ask("hello")) == ["hi"]


async def test_a_command_does_not_outlive_a_killed_gateway(gateway, caller):
    (gateway.folder / "bot.py").write_text(f"{caller.code}\nimport signal; signal.pause()")
    await gateway.configure(
        f'[agent]\nkind = "command"\ncommand = "{sys.executable} bot.py"'
    ).start()
    await gateway.submit("hello")
    line, _ = await caller.get()
    await gateway.end()
    assert await line.read() == b""


async def test_a_command_is_done_when_it_exits_whatever_it_leaves_running(rig):
    await start_command(
        rig,
        "import subprocess, sys\n"
        "print(subprocess.Popen([sys.executable, '-c', 'import signal; signal.pause()']).pid)",
    )
    left = psutil.Process(int(replies(await rig.ask("hello"))[0]))
    assert left.is_running()
    left.kill()


async def test_a_key_that_the_config_gives_an_agent_stays_out_of_stored_errors(rig):
    (rig.folder / "my_agent.py").write_text(
        "import os\ndef reply(turn):\n    raise ValueError(os.environ['SERVICE_KEY'])"
    )
    await rig.start(ONCE + PYTHON + 'env = { SERVICE_KEY = "correct horse" }')
    assert (await rig.ask("hello")).reason == "ValueError: [secret] (my_agent.py, line 3)"


@pytest.mark.parametrize("script", [b"#!/bin/sh\r\necho hi\r\n", b"\xef\xbb\xbf#!/bin/sh\necho hi"])
def test_a_script_as_windows_saves_it_is_explained(tmp_path, script):
    (file := tmp_path / "bot.sh").write_bytes(script)
    file.chmod(0o700)
    with pytest.raises(AgentDown, match="Unix line ends"):
        run_command([str(file)], tmp_path, Turn(text="hello"))
