import json
import time
from pathlib import Path

import pytest

from tests.peers.story import KEY, Peer, Story

HERMES = Path(__file__).parents[2] / ".peers/hermes/bin/hermes"


def offline_home(home, model):
    config = {
        "model": {
            "provider": "custom",
            "default": "fake",
            "base_url": f"{model.url}/v1",
            "api_key": "dummy",
            "context_length": 128_000,
        },
        "model_catalog": {"enabled": False},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "bedrock": {"discovery": {"enabled": False}},
        "lsp": {"enabled": False},
        "curator": {"enabled": False},
    }
    files = {
        "config.yaml": config,
        # These have no off switch, but are not fetched while a fresh copy exists.
        "models_dev_cache.json": {"none": {"models": {}}},
        "cache/openrouter_model_metadata.json": {"none": {"context_length": 128_000}},
        ".update_check": {"ts": time.time(), "behind": 0, "ver": "0.19.0"},
    }
    for name, contents in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(json.dumps(contents))


@pytest.mark.peers
@pytest.mark.timeout(600)
async def test_hermes_answers_every_message_through_outages_and_kills(
    tmp_path, gateway, real_telegram, model
):
    if not HERMES.exists():
        pytest.skip("Hermes Agent is not installed; `make test-peers` installs it")
    offline_home(home := tmp_path / "hermes", model)
    env = {"HERMES_HOME": str(home), "API_SERVER_ENABLED": "true", "API_SERVER_KEY": KEY}
    hermes = Peer([HERMES, "gateway", "run"], home, env)
    story = Story(hermes, gateway, real_telegram, model)
    try:
        await story.run(f'[agent]\nkind = "hermes"\napi_key = "{KEY}"\n')
    finally:
        await hermes.kill()
    # The attempt after our own crash joined the call that was still running.
    assert story.calls["ask-gatewaykilled-1"] == 1
