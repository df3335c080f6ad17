"""A real Hermes, with the plugin, and with an MCP server behind the proxy."""

import json
import shutil
from uuid import uuid4

import pytest

from midwatch.core.clock import Clock
from midwatch.gate import hermes as plugin
from tests.gate import shop
from tests.gate.support import Site
from tests.peers.story import Peer
from tests.peers.test_attach_hermes import WITHIN_S, StrictClientsTelegram
from tests.peers.test_hermes import HERMES, offline_home
from tests.support.model import chunk, stream
from tests.support.process import COMMAND
from tests.support.rig import AGENT
from tests.support.telegram import TOKEN

POLICY = """
exempt = ["mcp__shop__*"]
tools.write_file.key = ["path"]
[[rules]]
name = "limit"
when = "call.tool == 'refund'"
require = "call.args.amount <= 100"
message = "too much."
[[rules]]
name = "notes-only"
when = "call.tool == 'write_file'"
require = "call.args.path.endsWith('.txt') && user_text == 'askwrite' && context.sender == '1'"
message = "only notes may be written."
[[rules]]
name = "short-reads"
when = "call.tool == 'read_file'"
require = "call.args.limit < 10"
"""


def calling(calls):
    made = [
        {"index": n, "id": uuid4().hex, "function": {"name": name, "arguments": json.dumps(args)}}
        for n, (name, args) in enumerate(calls)
    ]
    event = chunk(finish="tool_calls")
    event["choices"][0]["delta"] = {"role": "assistant", "tool_calls": made}
    return stream(event, "[DONE]")


@pytest.mark.peers
@pytest.mark.timeout(400)
async def test_hermes_runs_only_what_the_gate_allows(tmp_path, real_rig, model):
    if not HERMES.exists():
        pytest.skip("Hermes Agent is not installed; `make test-peers` installs it")
    batches, told = [], []

    def answer(request, body):
        if not body.get("tools"):
            return "A title"
        asked = max(n for n, each in enumerate(body["messages"]) if each["role"] == "user")
        told[:] = [each["content"] for each in body["messages"][asked:] if each["role"] == "tool"]
        word = body["messages"][asked]["content"].split()[0]
        return calling(batches.pop(0)) if batches else f"answer to {word}"

    def write(name, content="first"):
        return "write_file", {"path": str(tmp_path / name), "content": content}

    def read(name):
        return "read_file", {"path": str(tmp_path / name), "limit": "5"}

    def refund(order, amount):
        return "mcp__shop__refund", {"order": order, "amount": amount}

    await Site(real_rig).start(POLICY)
    model.answer = answer
    offline_home(home := tmp_path / "hermes", model)
    shutil.copytree(plugin.__path__[0], home / "plugins/midwatch")
    (home / ".env").write_text(
        f"MIDWATCH_URL={real_rig.service.url}\nMIDWATCH_AGENT_TOKEN={AGENT}\n"
    )
    env = {"TELEGRAM_BOT_TOKEN": TOKEN, "TELEGRAM_ALLOWED_USERS": "1", "TELEGRAM_HOME_CHANNEL": "1"}
    env |= {"HERMES_HOME": str(home), "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "1"}
    hermes = Peer([HERMES, "gateway", "run"], home, env)
    async with StrictClientsTelegram(Clock()) as telegram:
        extra = {"base_url": f"{telegram.url}/bot", "fallback_ips": ["233.252.0.1"]}
        args = [
            *COMMAND[1:],
            "mcp",
            "shop",
            "-c",
            str(real_rig.file),
            "--",
            COMMAND[0],
            shop.__file__,
        ]
        config = json.loads((home / "config.yaml").read_text()) | {
            "platforms": {"telegram": {"extra": extra}},
            "plugins": {"enabled": ["midwatch"]},
            "mcp_servers": {"shop": {"command": COMMAND[0], "args": args}},
        }
        (home / "config.yaml").write_text(json.dumps(config))
        try:
            await hermes.start()
            await telegram.wait_for(lambda: len(telegram.tries("getUpdates")) > 1, WITHIN_S)
            batches += [[refund("A1", 5)], [refund("A2", 500)]]
            batches += [[write("a.txt")], [write("a.txt", "second")], [write("run.sh")]]
            batches += [[write("b.txt"), read("a.txt")]]  # these two run in parallel
            await telegram.ask("askwrite")
            allowed, denied, written, repeated, blocked, beside, shown = told
            assert "refunded" in allowed and "Denied by the rule limit: too much." in denied
            assert "only notes may be written" in blocked and not (tmp_path / "run.sh").exists()
            assert repeated == written and (tmp_path / "a.txt").read_text() == "first"
            assert "bytes_written" in beside and "first" in shown
            assert (await real_rig.events()).count("effect.ok") == 5  # the refund counts twice

            await real_rig.stop()
            batches += [[write("c.txt")], [refund("A3", 5)]]
            await telegram.ask("askstopped")
        finally:
            await hermes.kill()
    assert ["was not run, since the gate gave no decision" in each for each in told] == [True] * 2
    assert not (tmp_path / "c.txt").exists()
