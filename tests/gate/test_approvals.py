import pytest

from midwatch.gate.settings import Approver
from tests.gate.support import APPROVER, KEY, REFUNDS
from tests.gate.test_effects import findings
from tests.gate.test_halts import halt
from tests.gate.test_rules import rule
from tests.relay.support import Agent, config, texts
from tests.support.rig import AGENT, OPERATOR, for_ever, notices, replies, telegram_table

BY_CHAT = '[gate.approvers.owner]\nchat = "telegram:99"\n'


async def test_an_approval_survives_a_restart_and_works_once_for_the_exact_arguments(anywhere):
    """Field case 48."""
    site = await anywhere.start()
    held = await site.ask("wire", amount=300, iban="X")
    assert (await site.ask("wire", iban="X", amount=300))["approval"] == held["approval"]
    await site.restart()
    for token in (AGENT, OPERATOR, "", KEY + "x"):
        assert await site.answer(held["approval"], key=token) == 401
    assert await site.answer(held["approval"]) == 200
    await site.restart()
    assert await site.call("wire", amount=301, iban="X") == "hold"
    assert await site.call("wire", amount=300, iban="X", to="other") == "hold"
    allowed = await site.ask("wire", amount=300, iban="X")
    await site.report(allowed, result="sent")
    assert await site.call("wire", amount=300, iban="X") == "hold"
    (why,) = await site.why(allowed["id"])
    assert (why.verdict, why.rule, why.version) == ("allow", "large", "v7")
    assert (why.approval.approver, why.approval.via, why.outcome) == ("owner", "command", "ok")
    assert KEY.encode() not in b"".join(p.read_bytes() for p in site.rig.folder.glob("*.toml"))


async def test_an_approval_expires_and_can_be_taken_back(site, clock):
    await site.start()
    late, unused, regretted = [
        (await site.ask("wire", amount=n))["approval"] for n in (301, 302, 303)
    ]
    assert await findings(site) == ["approval-waiting"] * 3
    assert [await site.answer(each) for each in (unused, regretted)] == [200, 200]
    assert [await site.answer(regretted, approve) for approve in (False, True)] == [200, 409]
    assert await site.call("wire", amount=303) == "deny"
    clock.skip(3_601)
    assert (await site.answer(late), await site.call("wire", amount=302)) == (409, "hold")


async def test_an_approval_does_not_outrank_a_rule_that_has_come_to_deny(site):
    await site.start()
    held = await site.ask("refund", order=1, amount=400)
    await site.call("refund", order=2, amount=200)
    await site.answer(held["approval"])
    assert await site.call("refund", order=1, amount=400) == "deny"


@pytest.fixture
async def wiring(site, telegram):
    """An agent that wires what it is asked to, with one turn at a time, and one attempt."""

    async def reply(turn):
        if not turn.text.isdecimal():
            return "hello"
        return await site.call("wire", turn, amount=int(turn.text), note="a\u202eb\nc")

    site.rig.reply = reply
    limits = "[lanes]\nchat = 1\n[turns]\nattempts = 1\n"
    return await site.start(more=BY_CHAT + limits + telegram_table(telegram, "allow = [1, 2]"))


async def held(site, telegram, clock):
    telegram.push("300", chat=1)
    await clock.until(lambda: telegram.texts(99) and telegram.texts(1))
    return (await site.pending())[0].id


async def test_a_turn_waits_for_an_approver_in_a_chat_and_holds_nothing_up(wiring, telegram, clock):
    approval = await held(wiring, telegram, clock)
    (request,) = telegram.texts(99)
    assert '{"amount": 300, "note": "a\\u202eb\\nc"}' in request
    assert telegram.texts(1)[0].startswith("This needs a person's approval")
    telegram.push("hi", chat=1)
    telegram.push(f"/approve_{approval}", chat=2)
    telegram.push(f"/approve_{approval}", chat=-5, sender=99)
    clock.step_wall(1_800)
    await clock.run(5)
    first = (await wiring.rig.all())[0]
    assert (first.state, first.attempts, telegram.texts(1)[1:]) == ("held", 0, ["hello"])
    assert await findings(wiring) == []
    await wiring.restart()
    telegram.push(f"/approve_{approval}", chat=99)
    await clock.until(lambda: telegram.texts(1)[2:] == ["allow"] and telegram.texts(99)[1:])
    assert telegram.texts(99)[1:] == [f"Approved: wire ({approval})."]
    assert [turn.sender for turn in wiring.rig.turns] == ["1", "1", "2", "1"]


async def test_a_refusal_reaches_the_agent(wiring, telegram, clock):
    telegram.push(f"/refuse {await held(wiring, telegram, clock)}", chat=99)
    await clock.until(lambda: telegram.texts(1)[1:] == ["deny"])


async def test_with_no_answer_the_message_is_a_dead_letter(wiring, telegram, clock):
    await held(wiring, telegram, clock)
    clock.step_wall(3_600)
    await clock.run(5)
    assert telegram.texts(1)[1].startswith("Sorry, nobody approved this in time")
    assert await findings(wiring) == ["unanswered"]


async def test_stop_cancels_a_message_that_waits(wiring, telegram, clock):
    approval = await held(wiring, telegram, clock)
    telegram.push("/stop", chat=1)
    telegram.push(f"/approve {approval}", chat=99)
    await clock.until(lambda: telegram.texts(99)[1:])
    assert "has been cancelled" in telegram.texts(99)[1]


@pytest.mark.parametrize("note", ["x" * 7_000, "https://a:$(anything)@b"], ids=["long", "hidden"])
async def test_what_a_chat_cannot_show_cannot_be_approved_there(wiring, telegram, clock, note):
    approval = (await wiring.ask("wire", amount=300, note=note))["approval"]
    telegram.push(f"/approve {approval}", chat=99)
    await clock.until(lambda: telegram.texts(99)[1:])
    assert "too long to show here" in telegram.texts(99)[1]
    assert await findings(wiring) == ["approval-waiting"]


async def test_an_approval_that_comes_before_the_turn_ends_runs_it_again_at_once(site):
    await site.start(more=APPROVER + "[turns]\nattempts = 1")

    async def reply(turn):
        answer = await site.ask("wire", turn, amount=300)
        if answer["verdict"] == "hold":
            await site.answer(answer["approval"])
            raise RuntimeError("not allowed")
        return "wired"

    site.rig.reply = reply
    message = await site.rig.ask("wire it")
    assert (replies(message), notices(message)) == (["wired"], [])


async def test_a_refusal_that_comes_before_the_turn_ends_is_still_heard(site):
    await site.start()

    async def reply(turn):
        answer = await site.ask("wire", turn, amount=300)
        await site.answer(answer["approval"], approve=False)
        return answer["verdict"]

    site.rig.reply = reply
    assert replies(await site.rig.ask("wire it")) == ["deny"]


async def test_a_later_message_that_makes_the_same_call_does_not_strand_the_first(site):
    await site.start()
    site.rig.reply = lambda turn: site.call("wire", turn, amount=300)
    first, second = [await site.rig.ask(text) for text in ("wire it", "well?")]
    await site.answer((await site.pending())[0].id)
    assert (replies(await site.rig.outcome(first.id)), replies(second)) == (["allow"], ["hold"])


async def test_what_an_earlier_attempt_asked_for_is_not_waited_for(site, clock):
    await site.start()

    async def reply(turn):
        verdict = await site.call("wire", turn, amount=300, again=len(site.rig.turns) > 1)
        return verdict if len(site.rig.turns) > 1 else await for_ever()

    site.rig.reply = reply
    message = await site.rig.submit("wire it")
    await clock.run(1)
    await site.restart()
    assert (await site.rig.outcome(message)).state == "held"
    await site.answer((await site.pending())[1].id)
    assert replies(await site.rig.outcome(message)) == ["allow"]


async def test_arguments_that_would_be_stored_alike_are_not_one_call(site):
    await site.start()
    await site.answer((await site.ask("wire", amount=300, iban="a\ufffd"))["approval"])
    assert await site.call("wire", amount=300, iban="a\0") == "hold"
    with pytest.raises(AssertionError, match="Send it as text"):
        await site.ask("refund", amount=1, order=10**19 + 1)


async def test_behind_the_relay_an_owner_approves_and_halts(site, telegram, clock):
    """The owner is the user too, and the answer is not their latest words."""
    policy = REFUNDS + rule("user_text == 'wire it'")
    await site.start(policy, BY_CHAT + config(telegram, channel="allow = [99]"))
    agent, call = Agent(site.rig, clock), {"amount": 300, "to": "telegram:99"}
    telegram.push("wire it", chat=99)
    assert texts(await agent.take()) == ["wire it"]
    approval = (await site.ask("wire", **call))["approval"]
    await clock.until(lambda: telegram.texts(99))
    telegram.push(f"/approve_{approval}", chat=99)
    assert await agent.take() == []
    await clock.until(lambda: telegram.texts(99)[1:] == [f"Approved: wire ({approval})."])
    assert await site.call("wire", **call) == "allow"

    halt(site, "telegram:99")
    telegram.push("halted", chat=99)
    telegram.push("free", chat=1)
    assert texts(await agent.take()) == ["free"]
    assert (await site.ask("wire", **call))["rule"] == "halt"
    halt(site, "")
    halt(site, "telegram:99", None)
    assert await agent.take() == []
    halt(site, "", None)
    assert texts(await agent.poll()) == ["halted"]


def test_an_approver_cannot_be_a_group():
    with pytest.raises(ValueError, match="is a group"):
        Approver(chat="telegram:-5")
