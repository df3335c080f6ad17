"""`init --for`, on hand-built homes."""

import json
import os

import json5
import pytest
import yaml

from midwatch.server.witness import config as witness_config
from tests.support.attaching import HERMES, OPENCLAW, results
from tests.support.telegram import TOKEN, error


async def test_a_plain_run_writes_our_configs_prints_the_lines_and_leaves_the_agent_alone(machine):
    config = machine.hermes(env="DISCORD_BOT_TOKEN=hunter2\nWHATSAPP_ENABLED=false\n")
    before = {path: path.read_bytes() for path in config.parent.iterdir()}
    machine.telegram.push("for the agent")
    result = await machine.init("hermes")
    assert {path: path.read_bytes() for path in config.parent.iterdir()} == before
    assert f'base_url: "{machine.relay}/bot"' in result.out
    assert f'base_file_url: "{machine.relay}/file/bot"' in result.out
    assert machine.toml()["agent"] == {"kind": "relay", "profile": "hermes"}
    channel = {"token": TOKEN, "api_url": machine.telegram.url, "allow": [1, 2]}
    assert machine.toml()["channels"] == {"telegram": channel}
    home = config.parent
    assert machine.toml()["backup"] == {"also": [str(home)], "shield": [f"{home}/cache/scratch"]}
    assert (machine.folder / "gateway.toml").stat().st_mode & 0o777 == 0o600
    assert machine.toml("witness.toml")["checks"] == [
        {"name": "gateway", "kind": "midwatch", "home": "gateway-state"},
        {"name": "hermes", "kind": "hermes", "home": str(config.parent)},
    ]
    witness_config.load_to_run(machine.folder / "witness.toml", trial=False)
    again = await machine.init("hermes", "--json")
    assert (result.code, again.code, again.json["written"]) == (3, 3, [])
    assert (again.json["protected"], again.json["watched"]) == (["telegram"], ["discord"])
    assert results(again.json) == {
        "token": "proved",
        "polling": "unknown",
        "round-trip": "not-tried",
    }
    assert {call.method for call in machine.telegram.calls} == {"getMe"}


async def test_a_home_is_named_exactly_or_not_at_all(machine):
    home = machine.hermes().parent.rename(machine.folder / os.fsdecode(b"caf\xe9"))
    refused = await machine.init("hermes", "--home", str(home))
    assert "not UTF-8" in refused.err and list(machine.folder.iterdir()) == [home]
    home = home.rename(machine.folder / "我的\u3000e\u0301\u200c\n")
    await machine.init("hermes", "--home", str(home))
    assert machine.toml()["backup"]["also"] == [str(home)]


async def test_a_witness_that_was_there_first_is_given_the_lines_that_watch_the_relay(machine):
    machine.hermes()
    witness = machine.write("witness.toml", own := '[[checks]]\nname = "h"\nkind = "hermes"\n')
    report = (await machine.init("hermes", "--json")).json
    assert witness.read_text() == own and "witness.toml" in report["next"][0]
    witness.write_text(own + "\n".join(report["witness_lines"]))
    assert machine.toml("witness.toml")["checks"][1]["home"] == f"{machine.folder}/gateway-state"
    witness_config.load_to_run(witness, trial=True)
    assert not (await machine.init("hermes", "--json")).json["witness_lines"]


@pytest.mark.parametrize("agent", ["hermes", "openclaw"])
async def test_applying_twice_and_undoing_keeps_links_modes_and_every_byte(machine, agent):
    link = getattr(machine, agent)()
    real = link.rename(machine.folder / "in-a-repository")
    link.symlink_to(real)
    real.write_bytes(original := b"\xef\xbb\xbf" + real.read_bytes().replace(b"\n", b"\r\n"))
    real.chmod(0o640)
    await machine.init(agent)
    (copy,) = (await machine.init(agent, "--apply", "--json")).json["copies"]
    applied = real.read_bytes()
    assert machine.relay.encode() in applied
    assert b"the bot\r\n" in applied
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    twice = (await machine.init(agent, "--apply", "--json")).json
    assert (twice["attached"], twice["changes"], real.read_bytes()) == (True, [], applied)
    machine.move_relay()
    await machine.init(agent, "--apply")
    assert machine.relay.encode() in real.read_bytes()
    assert machine.toml()["channels"]["telegram"]["api_url"] == machine.telegram.url
    undone = await machine.init(agent, "--undo")
    assert (undone.code, real.read_bytes(), link.is_symlink()) == (0, original, True)
    assert ("Hermes drops" in undone.out) == (agent == "hermes")
    copy = machine.folder / copy
    assert (copy.read_bytes(), copy.stat().st_mode & 0o777) == (original, 0o600)
    assert "nothing to put back" in (await machine.init(agent, "--undo")).out


@pytest.mark.parametrize("agent", ["hermes", "openclaw"])
async def test_undo_keeps_what_the_user_has_changed_since(machine, agent):
    config = getattr(machine, agent)()
    original = config.read_text()
    await machine.init(agent, "--apply")
    config.write_text(config.read_text().replace("My", "Our"))
    assert (await machine.init(agent, "--undo")).code == 0
    assert config.read_text() == original.replace("My", "Our")


async def test_undo_takes_out_lines_that_were_added_by_hand_with_the_mappings_they_needed(machine):
    config = machine.hermes("model: {default: fake}\n")
    legacy = {"platforms": {"telegram": {"extra": {"base_url": "URL/bot"}}}}
    machine.write(".hermes/gateway.json", json.dumps(legacy))
    (edit,) = (await machine.init("hermes", "--json")).json["changes"]
    config.write_text(config.read_text() + "\n".join(edit["lines"]) + "\n")
    assert (await machine.init("hermes", "--json")).json["attached"]
    assert (await machine.init("hermes", "--undo")).code == 0
    assert config.read_text() == "model: {default: fake}\n"


async def test_undo_fails_while_a_line_that_is_not_ours_names_the_relay(machine):
    config = machine.hermes()
    await machine.init("hermes", "--apply")
    config.write_text(config.read_text().replace("127.0.0.1", "localhost"))
    result = await machine.init("hermes", "--undo")
    assert (result.code, "still names the gateway" in result.out) == (1, True)


async def test_hermes_is_changed_in_the_block_that_wins_and_in_its_active_profile(machine):
    machine.write(".hermes/active_profile", "work\n")
    machine.write(".hermes/profiles/work/.env", f"T={TOKEN}\nTELEGRAM_BOT_TOKEN=${{T}}\n")
    text = HERMES.replace("URL", "http://127.0.0.1:1") + "telegram:\n  extra: {base_url: URL/bot}\n"
    config = machine.write(".hermes/profiles/work/config.yaml", text + "  allow_from: [5]\n")
    await machine.init("hermes", "--apply")
    channel = {"token": TOKEN, "api_url": machine.telegram.url, "allow": [5]}
    assert machine.toml()["channels"] == {"telegram": channel}
    assert yaml.safe_load(config.read_text())["telegram"]["extra"] == {
        "base_url": f"{machine.relay}/bot"
    }


async def test_hermess_proxy_moves_to_the_relay_and_stays_for_its_other_sender(machine):
    proxy = f"http://me:hunter2@127.0.0.1:{machine.telegram.port}"
    env = machine.hermes(env=f"TELEGRAM_PROXY={proxy}\nno_proxy=lan # mine\n").with_name(".env")
    original = env.read_text()
    await machine.init("hermes", "--apply")
    assert machine.toml()["channels"]["telegram"]["proxy"] == proxy
    exempt = original.replace("=lan", "=lan,127.0.0.1,149.154.167.220")
    assert env.read_text() == exempt + "TELEGRAM_FALLBACK_IPS=149.154.167.220\n"
    assert (await machine.init("hermes", "--json")).json["changes"] == []
    await machine.init("hermes", "--undo")
    assert env.read_text() == original


async def test_openclaws_accounts_are_followed_through_includes_and_token_files(
    machine, monkeypatch
):
    proxy = f"http://me:hunter2@127.0.0.1:{machine.telegram.port}"
    monkeypatch.setenv("OPENCLAW_CONFIG_PATH", str(machine.folder / "etc/claw.json5"))
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(machine.folder / "state"))
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", TOKEN)
    root = machine.write(
        "etc/claw.json5", "{channels: {$include: ['one.json5', 'more/two.json5']}}"
    )
    machine.write("etc/one.json5", "{signal: {}}")
    machine.write("etc/more/two.json5", "{telegram: {$include: './bots.json5'}}")
    accounts = {
        "a b": {"tokenFile": str(machine.write("token", TOKEN + "\n")), "allowFrom": [9]},
        "hooked": {"botToken": "1:hunter2", "webhookUrl": "https://example.org/"},
        "vault": {"botToken": {"source": "exec", "id": "x"}},
        "off": {"botToken": "2:hunter2", "enabled": False},
    }
    shared = {"apiRoot": "URL", "proxy": proxy, "accounts": accounts}
    bots = machine.write("etc/more/bots.json5", json.dumps(shared, indent=2))
    originals = root.read_text(), bots.read_text()
    report = (await machine.init("openclaw", "--apply", "--json")).json
    assert report["watched"] == ["telegram-hooked", "telegram-vault", "signal"]
    assert machine.toml()["channels"]["telegram"]["proxy"] == proxy
    now = json5.loads(bots.read_text())
    routes = {
        name: [(now | own)[k] for k in ("apiRoot", "proxy")]
        for name, own in now["accounts"].items()
    }
    assert routes.pop("a b") == [now["apiRoot"], now["proxy"]] == [machine.relay, ""]
    assert routes == {name: [machine.telegram.url, proxy] for name in ("hooked", "vault", "off")}
    assert root.read_text() == originals[0]
    bots.write_text(bots.read_text() + "// mine")
    await machine.init("openclaw", "--undo")
    assert bots.read_text() == originals[1] + "// mine"


async def test_each_bot_gets_a_channel_and_a_refused_token_leaves_the_agent_as_it_is(machine):
    second = 'accounts: {"work": {botToken: "77:hunter2"}}, allowFrom'
    config = machine.openclaw(OPENCLAW.replace("allowFrom", second))
    original = config.read_text()
    result = await machine.init("openclaw", "--apply", "--json")
    same = {"api_url": machine.telegram.url, "allow": [7, 8]}
    assert machine.toml()["channels"] == {
        "telegram": {"token": TOKEN, **same},
        "telegram-work": {"kind": "telegram", "token": "77:hunter2", **same},
    }
    assert [step["result"] for step in result.json["proof"][:2]] == ["proved", "failed"]
    assert (result.code, result.json["watched"], config.read_text()) == (1, ["discord"], original)


async def test_openclaw_is_told_to_pass_a_general_proxy_by(machine):
    config = machine.openclaw()
    env = machine.write(".openclaw/.env", f"BOT={TOKEN}\nHTTPS_PROXY=URL\n")
    await machine.init("openclaw", "--apply")
    assert machine.toml()["channels"]["telegram"]["proxy"] == machine.telegram.url
    assert env.read_text().endswith("\nNO_PROXY=127.0.0.1\n")
    assert "proxy" not in config.read_text()


async def test_an_outage_loses_no_config_and_is_not_called_a_proof(machine):
    config = machine.hermes()
    machine.telegram.fault = lambda call: error(502, "Bad Gateway")
    result = await machine.init("hermes", "--apply", "--json")
    assert (result.code, results(result.json)["token"]) == (3, "unknown")
    assert machine.relay in config.read_text()
