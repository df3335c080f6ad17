"""What `init --for` will not do."""

import socket

import pytest

from tests.support.attaching import HERMES, OPENCLAW
from tests.support.telegram import TOKEN


@pytest.mark.parametrize("why", ["alias", "read-only"])
async def test_a_config_that_cannot_be_changed_safely_is_left_and_the_lines_are_shown(machine, why):
    aliased = HERMES.replace("telegram: ", "telegram: &bot") + "spare: *bot\n"
    config = machine.hermes(aliased if why == "alias" else HERMES, env="HTTP_PROXY=URL\n")
    config.chmod(0o644 if why == "alias" else 0o444)
    before = {path: path.read_bytes() for path in config.parent.iterdir()}
    result = await machine.init("hermes", "--apply")
    assert (result.code, why in result.out, f"{machine.relay}/bot" in result.out) == (1, True, True)
    assert {path: path.read_bytes() for path in config.parent.iterdir()} == before


@pytest.mark.parametrize(
    ("agent", "config", "env", "cause"),
    [
        ("hermes", HERMES, "TELEGRAM_WEBHOOK_URL=https://example.org/\n", "by webhook"),
        ("hermes", HERMES, "TELEGRAM_BOT_TOKEN=\n", "no TELEGRAM_BOT_TOKEN"),
        ("hermes", HERMES, "TELEGRAM_BOT_TOKEN=your hunter2\n", "token: holds a space"),
        ("hermes", HERMES + "        enabled: false\n", "", "turned off"),
        ("hermes", HERMES.replace("URL", "http://localhost:8700"), "", "its own upstream"),
        ("hermes", HERMES.replace("/bot", "/api"), "", "does not end in /bot"),
        ("openclaw", OPENCLAW.replace("allowFrom", "webhookUrl: 'x', y"), "", "by webhook"),
        ("openclaw", OPENCLAW.replace("{BOT}", "{OTHER}"), "", "OTHER is set neither"),
        ("openclaw", OPENCLAW[:90], "", "not valid JSON5"),
        ("openclaw", "{$include: 'openclaw.json'}", "", "in a circle"),
        ("openclaw", "{channels: {$include: 'gone'}}", "", "gone, which does not exist"),
    ],
    ids=lambda value: value[:20],
)
async def test_what_cannot_be_relayed_is_refused_before_anything_is_written(
    machine, agent, config, env, cause
):
    machine.hermes(config, env) if agent == "hermes" else machine.openclaw(config)
    result = await machine.init(agent, "--apply")
    assert (result.code, cause in result.err) == (2, True), result.err
    assert [path.name for path in machine.folder.iterdir()] == [f".{agent}"]


async def test_a_config_that_is_there_is_never_overwritten_or_mistaken_for_ours(machine):
    config = machine.hermes()
    theirs = machine.write("gateway.toml", '[agent]\nkind = "echo"\n')
    assert "is not a relay's" in (await machine.init("hermes", "--apply")).err
    assert theirs.read_text() == '[agent]\nkind = "echo"\n'
    theirs.unlink()
    await machine.init("hermes")
    machine.move_relay()
    await machine.init("hermes", "--apply")
    ours = theirs.read_text()
    theirs.write_text(ours.replace(machine.telegram.url, machine.relay))
    assert "channels.telegram.api_url" in (await machine.init("hermes")).err
    theirs.write_text(ours.replace(TOKEN, "1:another"))
    assert "no channel in it has the token" in (await machine.init("hermes")).err
    theirs.unlink()
    assert "its own upstream" in (await machine.init("hermes")).err
    assert (theirs.exists(), machine.telegram.url in config.read_text()) == (False, False)


async def test_a_port_that_is_taken_is_passed_over(machine):
    machine.hermes()
    await machine.init("hermes")
    first = machine.toml()["listen"]
    with socket.create_server(("127.0.0.1", int(first.rpartition(":")[2])), reuse_port=True):
        await machine.init("hermes", "-c", "other.toml")
    other = machine.toml("other.toml")
    assert other["listen"] != first
    assert (
        other["state"] == machine.toml("other-witness.toml")["checks"][0]["home"] == "other-state"
    )
