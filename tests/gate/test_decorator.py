import asyncio
import inspect
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

import midwatch
from midwatch.core import current
from midwatch.gate import client
from midwatch.gate.settings import key_hash
from tests.gate.support import KEY, Site
from tests.support.rig import AGENT, HEAD, replies

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
async def site(real_rig, monkeypatch):
    site = await Site(real_rig).start()
    monkeypatch.setenv("MIDWATCH_URL", real_rig.service.url)
    monkeypatch.setenv("MIDWATCH_AGENT_TOKEN", AGENT)
    return site


def tools(**options):
    made = []

    @midwatch.gated(context=lambda: {"sender": "7"}, **options)
    async def refund(order: str, idempotency_key: str, amount: Decimal = Decimal(5), fault=None):
        """Refund an order."""
        made.append(idempotency_key)
        if fault:
            raise {"no": midwatch.ToolError("no such order"), "lost": TimeoutError()}[fault]
        return {"refunded": order}

    return refund, made


async def test_a_tool_runs_once_with_its_key_and_looks_as_it_did(site):
    refund, made = tools()
    assert [await refund("A1"), await refund(order="A1", amount=6)] == [{"refunded": "A1"}] * 2
    with pytest.raises(midwatch.Denied, match="too much for one day"):
        await refund("A2", Decimal("499.5"))
    assert [len(key) for key in made] == [64]
    assert list(inspect.signature(refund).parameters) == ["order", "amount", "fault"]
    assert (refund.__doc__, "idempotency_key" in refund.__annotations__) == (
        "Refund an order.",
        False,
    )


async def test_only_a_tool_that_says_it_had_no_effect_may_be_run_again(site):
    refund, made = tools(on_error=str)
    assert "refund failed: no such order" in await refund("A1", fault="no")
    assert "may or may not have taken effect: TimeoutError" in await refund("A1", fault="lost")
    assert "is not known" in await refund("A1")
    assert len(made) == 2


async def test_the_failure_of_a_tool_that_it_calls_does_not_say_that_it_had_no_effect(site):
    inner, keys = tools()[0], []

    @midwatch.gated
    async def settle(idempotency_key, **more):
        keys.append(idempotency_key)
        return await inner("A1", 900)

    with pytest.raises(midwatch.ToolError, match="may or may not"):
        await settle(idempotency_key="the model's")
    with pytest.raises(midwatch.Denied, match="is not known"):
        await settle()
    assert [len(key) for key in keys] == [21]


async def test_on_error_may_give_an_exception_to_raise(site):
    with pytest.raises(LookupError, match="approval"):
        await tools(on_error=LookupError)[0]("A1", 300)


async def test_a_plain_function_on_a_thread_is_gated_for_its_turn(site):
    @midwatch.gated
    def look(ctx, *names, **more):
        return []

    def reply(turn):
        try:
            return look(object(), "a", path=Path("b"))
        except midwatch.ToolError as error:
            return str(error)

    site.rig.reply = lambda turn: asyncio.to_thread(reply, turn)
    message = await site.rig.ask("look")
    assert replies(message) == ["look failed: it returned nothing. It gave no data; make none up."]
    (why,) = await site.why(message.id)
    assert (why.args, why.user_text) == ({"names": ["a"], "path": "b"}, "look")


async def test_a_gate_that_cannot_be_asked_denies(site, monkeypatch):
    refund, made = tools()
    monkeypatch.setattr(client, "ASK_WAITS_S", ())
    with pytest.raises(midwatch.Denied, match="cannot be shown to the gate"):
        await refund(object())
    await site.rig.stop()
    with pytest.raises(midwatch.Denied, match="the gate gave no decision"):
        await refund("A1")
    monkeypatch.delenv("MIDWATCH_URL")
    with pytest.raises(midwatch.Denied, match="MIDWATCH_URL"):
        await refund("A1")
    assert made == []


@pytest.mark.slow
async def test_the_refund_example_from_its_first_message_to_why_and_replay(gateway):
    shutil.copytree(EXAMPLES, root := gateway.folder / "examples")
    gateway.folder, file = root / "refunds", root / "refunds/gateway.toml"
    file.write_text(HEAD + file.read_text())
    await gateway.start(env={"APPROVER_KEY_SHA256": key_hash(KEY)})

    async def say(text):
        return await gateway.outcome(await gateway.submit(text, sender="terminal"))

    assert "write exactly" in (await say("Yes, refund A1, it was 25"))["replies"][0]["text"]
    assert (await say("refund A1 25.00"))["replies"][0]["text"].startswith("Refunded")
    held = await say("refund A2 250.00")
    (waiting,) = (await gateway.cli("approvals", "list", "--json")).json
    assert (held["state"], waiting["args"]) == ("held", {"amount": 250, "order_id": "A2"})
    approve = ("approvals", "approve", waiting["id"])
    assert (await gateway.cli(*approve)).code == 2
    assert (await gateway.cli(*approve, env={"MIDWATCH_APPROVER_KEY": KEY})).code == 0
    assert (await gateway.outcome(held["id"]))["replies"][0]["text"].startswith("Refunded")
    told = (await gateway.cli("why", held["id"])).out
    for words in ("Allowed at", "confirmed: passed", "owner answered at", "version 1"):
        assert words in told
    replayed = await gateway.cli("replay")
    assert (replayed.code, replayed.out) == (0, "0 of 8 decisions come out differently.\n")


@pytest.mark.parametrize("is_worker", [False, True])
async def test_an_attempt_that_has_ended_cannot_pass_for_the_next(site, monkeypatch, is_worker):
    async def reply(turn):
        with pytest.raises(midwatch.Denied, match="has ended"):
            await as_attempt(turn.attempt - 1)
        return str(await as_attempt(turn.attempt))

    async def as_attempt(attempt):
        ours = current.turn.get()._replace(attempt=attempt)
        monkeypatch.setenv("MIDWATCH_MESSAGE_ID", ours.message)
        monkeypatch.setenv("MIDWATCH_ATTEMPT", str(attempt))
        before = current.turn.set(None if is_worker else ours)
        try:
            return await refund("A1")
        finally:
            current.turn.reset(before)

    refund, made = tools()
    site.rig.reply = reply
    assert (await site.rig.ask("refund me", sender="7")).state == "answered" and len(made) == 1
