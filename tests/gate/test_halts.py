import asyncio
import signal

import pytest

from midwatch.store.halts import EVERYTHING, Halt
from tests.gate.support import APPROVER, REFUNDS
from tests.support.rig import for_ever, replies


def halt(site, conversation, reason="a test"):
    made = None if reason is None else Halt(conversation, 1, reason)
    return site.rig.service._config.process.store().set_halt(conversation, made)


async def test_a_halt_stops_calls_and_turns_until_it_is_lifted(anywhere):
    site = await anywhere.start()
    await asyncio.to_thread(halt, site, "c")
    stopped = await site.rig.submit("one", "c")
    assert replies(await site.rig.ask("two", "other")) == ["re: two"]
    assert [await site.call("look", to=to) for to in ("c", "other")] == ["deny", "allow"]
    await asyncio.to_thread(halt, site, EVERYTHING)
    await site.restart()
    answer = await site.ask("look", to="other")
    assert answer["reason"] == "No tool may be called: the gateway is halted (a test)."
    assert list(await asyncio.to_thread(halt, site, EVERYTHING, None)) == ["c"]
    assert (await site.rig.get(stopped)).attempts == 0
    await asyncio.to_thread(halt, site, "c", None)
    await site.rig.submit("wake it", "other")
    assert replies(await site.rig.outcome(stopped)) == ["re: one"]


async def test_a_halt_ends_a_turn_under_way_at_no_cost_to_its_message(site, clock):
    await site.start(more=APPROVER + "[turns]\nattempts = 1")
    ended = asyncio.Event()

    async def endless(turn):
        try:
            await for_ever()
        finally:
            ended.set()

    site.rig.reply = endless
    message = await site.rig.submit("go")
    await site.rig.until_states("running")
    halt(site, EVERYTHING)
    await clock.until(ended.is_set, 3)
    await clock.run(30)
    assert (await site.rig.problems(), len(site.rig.turns)) == (["halted"], 1)
    site.rig.reply = lambda turn: "done"
    halt(site, EVERYTHING, None)
    assert replies(await site.rig.outcome(message)) == ["done"]
    assert {"gateway.halted", "gateway.resumed"} <= set(await site.rig.events())


async def test_a_marker_that_cannot_be_read_halts_everything(site):
    await site.start()
    (site.rig.folder / "gateway-state/halts").mkdir()
    (site.rig.folder / "gateway-state/halts/all.json").touch()
    assert await site.call("look") == "deny"


async def test_the_command_works_while_the_gateway_is_frozen(gateway):
    (gateway.folder / "policy.toml").write_text(REFUNDS)
    await gateway.configure(f'[gate]\npolicy = "policy.toml"\n{APPROVER}').start()
    gateway.process.send_signal(signal.SIGSTOP)
    halted = await gateway.cli("halt", "--reason", "runaway")
    gateway.process.send_signal(signal.SIGCONT)
    assert (halted.code, halted.out) == (0, "Now the gateway is halted (runaway).\n")
    _, answer = await gateway.call("POST", "/v1/decisions", json={"tool": "t", "conversation": "c"})
    assert (answer["verdict"], answer["rule"]) == ("deny", "halt")
    assert (await gateway.cli("resume", "--json")).json == []


async def test_asking_again_under_the_same_key_does_not_get_past_a_halt(site):
    await site.start()
    await site.ask("mail", key="k")
    halt(site, "c")
    with pytest.raises(AssertionError, match="is halted"):
        await site.ask("mail", key="k")


async def test_a_halt_that_comes_and_goes_during_a_slow_lease_strands_nothing(
    site, clock, monkeypatch
):
    await site.start()
    site.rig.reply = for_ever
    message = await site.rig.submit("go")
    await site.rig.until_states("running")
    lease, go = site.rig.store.lease, asyncio.Event()

    async def slow(free, **more):
        await go.wait()
        return await lease(free, **more)

    monkeypatch.setattr(site.rig.store, "lease", slow)
    await clock.run(6)
    halt(site, EVERYTHING)
    await site.rig.until_states("queued")
    halt(site, EVERYTHING, None)
    await clock.run(3)
    site.rig.reply = lambda turn: "done"
    go.set()
    assert replies(await site.rig.outcome(message)) == ["done"]
