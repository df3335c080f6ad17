"""`init --for` beside a real gateway. The test plays the agent."""

import asyncio
import os
import pty
import signal

import aiohttp
import pytest

from tests.support.attaching import results
from tests.support.process import COMMAND
from tests.support.telegram import TOKEN, error


@pytest.fixture
async def here(machine, gateway):
    machine.config = machine.hermes()
    machine.original = machine.config.read_text()
    await machine.init("hermes")
    machine.move_relay()
    return machine


async def call(root, method, **params):
    async with aiohttp.request("POST", f"{root}/bot{TOKEN}/{method}", json=params) as response:
        return (await response.json())["result"]


async def take(root):
    """One update, confirmed."""
    while not (updates := await call(root, "getUpdates", timeout=10)):
        pass
    await call(root, "getUpdates", offset=updates[0]["update_id"] + 1, timeout=0)
    return updates[0]["message"]


@pytest.mark.slow
async def test_the_proof_takes_nothing_from_the_agent_and_undo_strands_nothing(here, gateway):
    await here.init("hermes", "--apply")
    await gateway.start()
    here.telegram.push("first")
    await here.telegram.wait_for(lambda: not here.telegram.pending)
    elsewhere = await here.init("hermes", "-c", "second/gateway.toml")
    assert (elsewhere.code, "its own upstream" in elsewhere.err) == (2, True)
    early = await here.init("hermes", "--json")
    assert (early.code, results(early.json)["polling"]) == (3, "unknown")
    assert "through the relay" in early.json["proof"][0]["detail"]
    running = await here.init("hermes", "--undo")
    assert (running.code, "the gateway is running" in running.out) == (1, True)

    await gateway.end()
    (waiting,) = (await here.init("hermes", "--undo", "--json")).json["stranded"]
    assert waiting["what"] == "not handed over"
    await gateway.start()
    assert (await take(here.relay))["text"] == "first"
    proved = await here.init("hermes", "--json")
    assert proved.code == 0
    assert results(proved.json) == {
        "token": "proved",
        "polling": "proved",
        "round-trip": "not-tried",
    }

    here.telegram.fault = lambda call: error(502, "Bad Gateway")
    assert results((await here.init("hermes", "--json")).json)["token"] == "unknown"
    await call(here.relay, "sendMessage", chat_id=1, text="an answer")
    await gateway.end()
    refused = await here.init("hermes", "--undo", "--json")
    (send,) = refused.json["stranded"]
    assert (refused.code, send["state"], here.relay in here.config.read_text()) == (
        1,
        "delivering",
        True,
    )
    assert (await gateway.cli("messages", "cancel", send["id"])).code == 0
    done = await here.init("hermes", "--undo", "--json")
    assert (done.code, here.config.read_text()) == (0, here.original)
    assert [each["id"] for each in done.json["unsettled"]] == [waiting["id"]]


@pytest.mark.slow
async def test_in_a_terminal_a_yes_applies_and_a_message_comes_back_answered(here, gateway):
    await gateway.start()
    ours, theirs = pty.openpty()
    screen = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(screen), os.fdopen(ours, "rb", 0)
    )
    process = await asyncio.create_subprocess_exec(
        *COMMAND, "init", "--for", "hermes", stdin=theirs, stdout=theirs, stderr=theirs
    )

    async def shown(words):
        return (await asyncio.wait_for(screen.readuntil(words.encode()), 30)).decode()

    try:
        await shown("keeping a copy? [y/N]")
        assert here.config.read_text() == here.original
        os.write(ours, b"y\n")
        await shown("Changed.")
        await call(here.relay, "getUpdates", timeout=0)
        await shown("write to the bot")
        here.telegram.push("hello")
        await take(here.relay)
        await call(here.relay, "sendMessage", chat_id=1, text="hello to you")
        assert "Telegram took an answer" in await shown("Nothing is started. [y/N]")
        os.write(ours, b"n\n")
        assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.send_signal(signal.SIGKILL)
        transport.close()
        os.close(theirs)
    assert here.relay in here.config.read_text()
