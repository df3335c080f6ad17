"""`init --for` and the agent's model calls."""

import json
import os

import pytest

from midwatch.core.clock import Clock
from tests.meter.provider import Provider
from tests.support.attaching import HERMES, OPENCLAW, results

OWN = "https://llm.example.org/api/v1"
CUSTOM = {"provider": "custom", "base_url": OWN, "api_key": "hunter2"}
PROVIDER = {"baseUrl": OWN, "api": "openai-completions", "apiKey": "hunter2"}


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def hermes(machine, model, env="", **more):
    lines = [f"{key}: {json.dumps(value)}" for key, value in ({"model": model} | more).items()]
    return machine.hermes(HERMES.replace("model: {default: fake}", "\n".join(lines)), env)


def openclaw(machine, **more):
    lines = "".join(f"  {key}: {json.dumps(value)},\n" for key, value in more.items())
    return machine.openclaw(OPENCLAW.replace("{\n", "{\n" + lines, 1))


def values(report):
    return {key: value for edit in report["changes"] for key, value in edit["values"].items()}


@pytest.mark.parametrize(
    ("model", "more", "key", "upstream", "path"),
    [
        (CUSTOM, {}, "model.base_url", "https://llm.example.org", "hermes/api/v1"),
        (
            {"provider": "ollama", "base_url": "http://localhost:11434/v1/"},
            {},
            "model.base_url",
            "http://localhost:11434",
            "ollama/v1",
        ),
        ({"provider": "deepseek"}, {}, "model.base_url", "https://api.deepseek.com", "hermes/v1"),
        (
            {"provider": "custom:mine"},
            {"providers": {"mine": {"api": "https://${HOST}/anthropic", "key_env": "K"}}},
            "providers.mine.api",
            "https://example.org",
            "hermes/anthropic",
        ),
    ],
)
async def test_hermes_is_metered_once_and_put_back(machine, model, more, key, upstream, path):
    config = hermes(machine, model, "HOST=example.org\nK=hunter2\n", **more)
    original = config.read_bytes()
    first = (await machine.init("hermes", "--apply", "--json")).json
    assert values(first)[key] == f"{machine.relay}/models/{path}"
    assert list(machine.toml()["models"].values()) == [{"upstream": upstream}]
    assert "# daily_budget_usd" in (machine.folder / "gateway.toml").read_text()
    again = (await machine.init("hermes", "--apply", "--json")).json
    assert (again["changes"], again["metered"], again["unmetered"]) == ([], first["metered"], {})
    assert (await machine.init("hermes", "--undo")).code == 0
    assert config.read_bytes() == original


@pytest.mark.parametrize(
    ("model", "env", "more", "why"),
    [
        ({"provider": "anthropic"}, "", {}, "thinking blocks"),
        ({"provider": "openrouter", "base_url": OWN}, "", {}, "prompt caching"),
        ({"provider": "bedrock"}, "", {}, "own rules"),
        (CUSTOM | {"base_url": "https://api.openai.com/v1"}, "", {}, "host api.openai.com"),
        (CUSTOM | {"base_url": "https://me:hunter2@example.org"}, "", {}, "not a plain"),
        (CUSTOM | {"base_url": "http://[oops/v1"}, "", {}, "not a plain"),
        (CUSTOM | {"api_key": ""}, "", {}, "by the host's name"),
        (CUSTOM | {"api_key": "dummy"}, "", {}, "by the host's name"),
        (CUSTOM, f"CUSTOM_BASE_URL={OWN}\n", {}, "CUSTOM_BASE_URL"),
        (CUSTOM, "", {"custom_providers": [{"base_url": OWN, "key_env": "K"}]}, "more keys"),
        (CUSTOM | {"base_url": "http://127.0.0.1:8790/models/x/v1"}, "", {}, "of a gateway"),
    ],
)
async def test_hermes_is_left_alone_where_an_address_decides_more(machine, model, env, more, why):
    hermes(machine, model, env, **more)
    report = (await machine.init("hermes", "--json")).json
    (said,) = report["unmetered"].values()
    assert why in said
    assert not [key for key in values(report) if "telegram" not in key]
    assert "models" not in machine.toml()


async def test_a_proxy_is_kept_for_the_provider_and_never_given_the_meter(machine, monkeypatch):
    hermes(machine, CUSTOM, f"HTTPS_PROXY={machine.telegram.url}\nNO_PROXY=localhost\n")
    assert "Export HTTPS_PROXY" in (await machine.init("hermes")).out
    monkeypatch.setenv("HTTPS_PROXY", machine.telegram.url)
    report = (await machine.init("hermes", "-c", "other.toml", "--json")).json
    assert len(report["metered"]) == 1
    assert values(report)["NO_PROXY"].startswith("localhost,127.0.0.1")


async def test_openclaws_own_prices_go_to_the_meter_but_not_its_zeros_for_unknown(machine):
    costs = {
        'a "b"/c': {"input": 3, "output": 0.5, "cacheRead": 3e-7, "cacheWrite": 0},
        "unknown": {"input": 0, "output": 0},
        "tiered": {"input": 1, "output": 2, "tieredPricing": [{"range": [0]}]},
        "odd": {"input": True, "output": "2"},
        "none": None,
    }
    listed = [{"id": name, "cost": cost} for name, cost in costs.items()]
    other = PROVIDER | {"baseUrl": "https://other.example.org/v1"}
    openclaw(machine, models={"providers": {"mine": PROVIDER | {"models": listed}, "other": other}})
    assert len((await machine.init("openclaw", "--json")).json["metered"]) == 2
    tables = machine.toml()["models"]
    assert tables["mine"]["prices"] == {'a "b"/c': {"input": 3, "output": 0.5, "cache_read": 3e-7}}
    assert "prices" not in tables["other"]
    assert (machine.folder / "gateway.toml").read_text().count('# prices."*"') == 1


async def test_each_of_openclaws_providers_is_metered_or_explained(machine):
    providers = {
        "my llm": PROVIDER,
        "groq": PROVIDER | {"baseUrl": "https://api.groq.com/openai/v1"},
        "native": PROVIDER | {"api": "ollama"},
        "port": PROVIDER | {"baseUrl": "http://127.0.0.1:11434/v1"},
        "login": PROVIDER | {"auth": "oauth"},
        "split": PROVIDER | {"models": [{"id": "m", "baseUrl": OWN}]},
        "tls": PROVIDER | {"request": {"tls": {}}},
        "unset": PROVIDER | {"baseUrl": "${NOWHERE}"},
    }
    included = machine.write(".openclaw/models.json5", json.dumps({"providers": providers}))
    original = included.read_bytes()
    agents = {"defaults": {"model": {"primary": "my llm/m", "fallbacks": ["anthropic/claude"]}}}
    openclaw(machine, models={"$include": "models.json5"}, agents=agents)
    report = (await machine.init("openclaw", "--apply", "--json")).json
    assert set(report["unmetered"]) == {*providers, "anthropic"} - {"my llm"}
    providers["my llm"] = PROVIDER | {"baseUrl": f"{machine.relay}/models/my-llm/api/v1"}
    assert json.loads(included.read_text()) == {"providers": providers}
    machine.move_relay()
    await machine.init("openclaw", "--apply")
    assert f"{machine.relay}/models/my-llm/api/v1" in included.read_text()
    assert (await machine.init("openclaw", "--undo")).code == 0
    assert included.read_bytes() == original


async def test_a_config_that_exists_gets_lines_to_add_and_the_proof_spends_nothing(
    machine, gateway
):
    machine.hermes()
    await machine.init("hermes")
    machine.move_relay()
    ours = machine.folder / "gateway.toml"
    before = ours.read_text()
    async with Provider(Clock()) as provider:
        config = hermes(machine, CUSTOM | {"base_url": f"{provider.url}/v1"})
        report = (await machine.init("hermes", "--apply", "--json")).json
        assert (ours.read_text(), provider.url in config.read_text()) == (before, True)

        lines = "\n".join(report["gateway_lines"])
        ours.write_text(before + lines.replace("hermes", "old"))
        await gateway.start()
        ours.write_text(before + lines)
        stale = await machine.init("hermes", "--apply", "--json")
        assert (stale.code, results(stale.json)["meter"]) == (1, "failed")
        assert provider.url in config.read_text()

        ours.write_text(before + lines.replace("hermes", "old"))
        assert results((await machine.init("hermes", "--json")).json)["meter"] == "proved"
        ((asked, _),) = provider.requests
        assert (asked.method, asked.path) == ("GET", "/v1/models")
        assert "Authorization" not in asked.headers
        await provider.stop()
        assert results((await machine.init("hermes", "--json")).json)["meter"] == "unknown"
