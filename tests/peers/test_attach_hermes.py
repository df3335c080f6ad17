"""A real Hermes is attached, answers through the relay and the meter, and is detached."""

import asyncio
import json
import re
import signal

import pytest

from midwatch.core.clock import Clock
from tests.meter.provider import Provider
from tests.peers.story import Peer
from tests.peers.test_hermes import HERMES, offline_home
from tests.support.attaching import results
from tests.support.telegram import BOT, TOKEN, FakeTelegram

WITHIN_S = 120
RELAYED = ("askrelayed1", "askrelayed2", "askrelayed3", "askrelayed4")
TOTALS = ("calls", "input_tokens", "cache_read_tokens", "output_tokens")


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


class AnsweringProvider(Provider):
    def _chat(self, body):
        asked = re.findall(r"ask(?:relayed|direct)\d*", json.dumps(body["messages"]))
        said = f"answer to {asked[-1]}" if asked and body.get("tools") else "A title"
        reply = super()._chat(body)
        reply.text = reply.text.replace("Done.", said)
        return reply

    def totals(self):
        prompt = sum(usage["prompt_tokens"] for usage in self.billed)
        cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in self.billed)
        output = sum(usage["completion_tokens"] for usage in self.billed)
        return [len(self.billed), prompt - cached, cached, output]


@pytest.fixture
async def model():
    async with AnsweringProvider(Clock()) as provider:
        provider.url = provider.url.replace("127.0.0.1", "localhost")
        yield provider


async def cost_once_settled(gateway, model, *home):
    """A title is asked for in the background, and each record is written after its reply."""
    async with asyncio.timeout(30):
        while True:
            report = (await gateway.cli("cost", *home, "--json")).json
            if report["calls"] >= len(model.billed):
                return report


@pytest.mark.peers
@pytest.mark.timeout(400)
async def test_hermes_behind_a_proxy_is_attached_and_detached(tmp_path, gateway, model):
    if not HERMES.exists():
        pytest.skip("Hermes Agent is not installed; `make test-peers` installs it")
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
            f"TELEGRAM_PROXY={telegram.url}\nHTTP_PROXY={telegram.url}\nNO_PROXY=localhost\n"
        )
        original = env.read_text()
        try:
            assert (await init("--apply")).json["attached"]
            await gateway.start()
            await hermes.start()
            for word in RELAYED:
                await telegram.ask(word)
            proved = (await init()).json
            assert (proved["verdict"], results(proved)["meter"]) == ("ok", "proved")
            metered = await cost_once_settled(gateway, model)
            own = await cost_once_settled(gateway, model, str(home))
            for report in (metered, own):
                assert [report[name] for name in TOTALS] == model.totals()
            assert metered["cache_hit_rate"] > 0.5
            assert (metered["rewrites"], metered["failed"], own["rewrites"]) == ([], 0, None)
            assert await gateway.end(signal.SIGTERM) == 0
            stored = (await gateway.cli("messages", "list", "--json")).json
            assert [
                (m["text"], m["state"])
                for m in stored
                if m["lane"] == "relay" and m["origin"] != "post"
            ] == [(word, "answered") for word in RELAYED]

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
    assert telegram.answers() == [*RELAYED, "askdirect"]
