"""Not run in CI: OpenClaw takes 650 MB, and a newer Node.js than Debian has.

With `openclaw` on PATH:

    tests/peers/offline .venv/bin/pytest -m peers -s tests/peers/test_openclaw.py
"""

import json
import shutil

import pytest

from tests.peers.story import KEY, Peer, Story

SWITCHES = (
    "OPENCLAW_NO_AUTO_UPDATE",
    "OPENCLAW_DISABLE_BONJOUR",
    "OPENCLAW_OFFLINE",
    "OPENCLAW_NO_RESPAWN",
    "DO_NOT_TRACK",
)


def offline_home(home, model):
    provider = {
        "baseUrl": f"{model.url}/v1",
        "apiKey": "dummy",
        "api": "openai-completions",
        "models": [{"id": "fake", "name": "fake", "contextWindow": 128_000, "maxTokens": 4_096}],
    }
    config = {
        "gateway": {
            "mode": "local",
            "bind": "loopback",
            "port": 18789,
            "auth": {"mode": "token", "token": KEY},
            "http": {"endpoints": {"chatCompletions": {"enabled": True}}},
        },
        "models": {"providers": {"mock": provider}, "catalogRefresh": {"enabled": False}},
        "agents": {"defaults": {"model": {"primary": "mock/fake"}, "skipBootstrap": True}},
        "logging": {"file": str(home / "openclaw.log")},
        "update": {"checkOnStart": False},
        "telemetry": {"enabled": False},
        "discovery": {"mdns": {"mode": "off"}},
        "memory": {"search": {"provider": "none"}},
    }
    home.mkdir()
    (home / "openclaw.json").write_text(json.dumps(config))


@pytest.mark.peers
@pytest.mark.timeout(1_200)
async def test_openclaw_answers_every_message_through_outages_and_kills(
    tmp_path, gateway, real_telegram, model
):
    if not (program := shutil.which("openclaw")):
        pytest.skip("openclaw is not on PATH")
    offline_home(home := tmp_path / "openclaw", model)
    env = {"OPENCLAW_STATE_DIR": str(home), **dict.fromkeys(SWITCHES, "1")}
    openclaw = Peer([program, "gateway", "run"], home, env)
    try:
        story = Story(openclaw, gateway, real_telegram, model)
        await story.run(f'[agent]\nkind = "openclaw"\napi_key = "{KEY}"\n')
    finally:
        await openclaw.kill()
