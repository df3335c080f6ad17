"""A real, running Hermes is backed up; its home is damaged and restored; and it still remembers."""

import json
import re

import pytest

from midwatch.core.clock import Clock
from tests.peers.story import Peer
from tests.peers.test_attach_hermes import WITHIN_S, StrictClientsTelegram
from tests.peers.test_hermes import HERMES, offline_home
from tests.support.process import midwatch
from tests.support.telegram import TOKEN


@pytest.mark.peers
@pytest.mark.timeout(400)
async def test_a_running_hermes_is_backed_up_damaged_and_restored(tmp_path, model):
    if not HERMES.exists():
        pytest.skip("Hermes Agent is not installed; `make test-peers` installs it")
    recalled = {}

    def answer(request, body):
        asked = re.findall(r"ask(?:first|lost|again)", json.dumps(body["messages"]))
        if not asked or not body.get("tools"):
            return "A title"
        recalled[asked[-1]] = set(asked)
        return f"answer to {asked[-1]}"

    async def run(*args):
        return await midwatch(*args, home, "--json", cwd=tmp_path)

    async def start():
        telegram.calls.clear()
        await hermes.start()
        await telegram.wait_for(lambda: len(telegram.tries("getUpdates")) > 1, WITHIN_S)

    model.answer = answer
    offline_home(home := tmp_path / "hermes", model)
    env = {"TELEGRAM_BOT_TOKEN": TOKEN, "TELEGRAM_ALLOWED_USERS": "1", "TELEGRAM_HOME_CHANNEL": "1"}
    env |= {"HERMES_HOME": str(home), "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "1"}
    hermes = Peer([HERMES, "gateway", "run"], home, env)
    async with StrictClientsTelegram(Clock()) as telegram:
        extra = {"base_url": f"{telegram.url}/bot", "fallback_ips": ["233.252.0.1"]}
        config = json.loads((home / "config.yaml").read_text())
        config["platforms"] = {"telegram": {"extra": extra}}
        (home / "config.yaml").write_text(json.dumps(config))
        try:
            await start()
            await telegram.ask("askfirst")
            assert (home / "state.db-wal").stat().st_size and (await run("backup")).code == 0
            await telegram.ask("asklost")
            refused = await run("restore")
            assert refused.code == 2 and "Hermes (pid" in refused.json["error"]

            await hermes.kill()
            (home / "state.db").write_bytes(b"\xa5" * 8_192)
            (home / "sessions/sessions.json").unlink()
            assert (await run("backup")).code == 1
            assert (await run("restore")).code == 0
            (home / ".clean_shutdown").touch()  # or it resumes the chat that it has just answered
            await start()
            await telegram.ask("askagain")
        finally:
            await hermes.kill()
    assert recalled["askagain"] == {"askfirst", "askagain"}
