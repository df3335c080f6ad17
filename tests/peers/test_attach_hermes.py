"""A real Hermes is attached, answers through the relay, is detached, and answers by itself."""

import json
import re
import signal

import pytest

from midwatch.core.clock import Clock
from tests.peers.story import Peer
from tests.peers.test_hermes import HERMES, offline_home
from tests.support.telegram import BOT, TOKEN, FakeTelegram

WITHIN_S = 120


class StrictClientsTelegram(FakeTelegram):
    """A real bot library sends its numbers as text, and wants a whole message back."""

    async def _updates(self, params):
        numbers = {key: int(params.get(key) or 0) for key in ("offset", "timeout")}
        return await super()._updates(numbers | {"timeout": min(numbers["timeout"], 1)})

    def _send(self, call):
        self.sent.append(call)
        return self.message(call.text, chat=call.chat) | {"from": BOT}

    def answers(self):
        return re.findall(r"answer to (ask\w+)", " ".join(self.texts(1)))

    async def ask(self, word):
        self.push(word)
        await self.wait_for(lambda: word in self.answers(), WITHIN_S)


def answer(request, body):
    asked = [word for word in ("askrelayed", "askdirect") if word in json.dumps(body["messages"])]
    return f"answer to {asked[-1]}" if asked and body.get("tools") else "A title"


@pytest.mark.peers
@pytest.mark.timeout(400)
async def test_hermes_behind_a_proxy_is_attached_and_detached(tmp_path, gateway, model):
    if not HERMES.exists():
        pytest.skip("Hermes Agent is not installed; `make test-peers` installs it")
    model.answer = answer
    offline_home(home := tmp_path / "hermes", model)
    hermes = Peer([HERMES, "gateway", "run"], home, {"HERMES_HOME": str(home)})

    async def init(*args):
        env = {"HOME": str(tmp_path), "HERMES_HOME": str(home)}
        return await gateway.cli("init", "--for", "hermes", "--json", *args, env=env)

    async with StrictClientsTelegram(Clock()) as telegram:
        # The fake is its own proxy, and nothing listens at the address: only a call that takes
        # the proxy arrives, and one for the relay that takes it never reaches the relay.
        extra = {"base_url": "http://127.0.0.1:9/bot", "fallback_ips": ["233.252.0.1"]}
        config, env = home / "config.yaml", home / ".env"
        platforms = {"platforms": {"telegram": {"extra": extra}}}
        config.write_text(json.dumps(json.loads(config.read_text()) | platforms, indent=2))
        env.write_text(
            f"TELEGRAM_BOT_TOKEN={TOKEN}\nTELEGRAM_ALLOWED_USERS=1\nTELEGRAM_HOME_CHANNEL=1\n"
            f"TELEGRAM_PROXY={telegram.url}\n"
        )
        original = env.read_text()
        try:
            assert (await init("--apply")).json["attached"]
            await gateway.start()
            await hermes.start()
            await telegram.ask("askrelayed")
            assert (await init()).json["verdict"] == "ok"
            assert await gateway.end(signal.SIGTERM) == 0
            stored = (await gateway.cli("messages", "list", "--json")).json
            assert [
                (m["text"], m["state"])
                for m in stored
                if m["lane"] == "relay" and m["origin"] != "post"
            ] == [("askrelayed", "answered")]

            assert (await init("--undo")).code == 0
            assert env.read_text() == original
            await hermes.kill()
            (home / ".clean_shutdown").touch()  # or it resumes the chat that it has just answered
            telegram.calls.clear()
            await hermes.start()
            await telegram.wait_for(lambda: len(telegram.tries("getUpdates")) > 1, WITHIN_S)
            await telegram.ask("askdirect")
            polls = len(telegram.tries("getUpdates"))
            await telegram.wait_for(lambda: len(telegram.tries("getUpdates")) > polls + 3)
        finally:
            await hermes.kill()
    assert telegram.answers() == ["askrelayed", "askdirect"]
