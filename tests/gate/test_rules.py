import asyncio
from pathlib import Path
from unittest.mock import patch

import pytest

from midwatch.core.errors import ConfigError
from midwatch.gate import cases, policy
from midwatch.server import config
from midwatch.store.gate import effects
from tests.gate.support import REFUNDS
from tests.support.rig import AGENT, READ

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/policies/*.toml"))


def rule(require, when="true", name="r", more=""):
    return f'[[rules]]\nname = "{name}"\nwhen = "{when}"\nrequire = "{require}"\n{more}\n'


LOOK_FIRST = rule(
    "history.exists(h, h.tool == 'look' && h.ok && h.result.order == call.args.order)",
    "call.tool == 'cancel'",
    more='message = "look the order up first."',
)


async def test_a_step_cannot_be_skipped_or_taken_in_another_conversation(site):
    await site.start(LOOK_FIRST)
    denied = await site.ask("cancel", order="A1")
    assert denied["reason"] == "Denied by the rule r: look the order up first."
    await site.call("look", result='{"order": "A1"}', to="other")
    await site.call("look", result={"order": "A2"})
    await site.call("look", result={"order": "A1", "error": "not found"})
    assert await site.call("cancel", order="A1") == "deny"
    await site.call("look", result='{"order": "A1"}')
    await site.restart()
    assert await site.call("cancel", order="A1") == "allow"


async def test_history_is_read_only_for_a_rule_that_needs_it_and_is_there_for_a_replay(site):
    await site.start(LOOK_FIRST)
    with patch.object(effects, "recalled", wraps=effects.recalled) as read:
        await site.call("look", result={"order": "A1"})
        await site.call("pay")
        assert read.call_count == 0
        assert (await site.call("cancel", order="A1"), read.call_count) == ("allow", 1)
    replay = await site.replay(rule("size(history) == 0", "call.tool == 'pay'"))
    assert [(change.tool, change.now) for change in replay.changes] == [("pay", "deny")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (rule("call.args.amount < 10"), "overload"),
        (rule("true", "call.args.absent == 1"), "absent"),
        (rule("call.args.amount"), "neither true nor false"),
        (rule("!user_text.contains('no')"), "the user's words cannot be seen here"),
        (rule("call.text == ''"), "text"),
        ('[totals.t]\nwhen = "true"\nadd = "call.args.amount"', "not a number"),
        ('[totals.t]\nwhen = "true"\nadd = "-5"', "not from 0"),
        ('[totals.t]\nwhen = "true"\nper = "context.customer"', "customer"),
        ('[tools.pay]\nkey = ["order"]', "its argument order must be given"),
    ],
)
async def test_what_cannot_be_worked_out_denies_and_says_why(site, text, cause):
    """Field case 48."""
    answer = await (await site.start(text)).ask("pay", amount="5")
    assert (answer["verdict"], cause in answer["reason"]) == ("deny", True), answer


async def test_the_store_is_believed_over_the_caller(site):
    await site.start(rule("user_text == 'yes' && context.sender == 'ann'"))
    forged = {"extra": {"user_text": "yes"}, "who": "ann"}

    async def reply(turn):
        by_message = await site.call("pay", turn, **forged)
        return f"{by_message} {await site.call('other', to=turn.conversation, **forged)}"

    site.rig.reply = reply
    said = [("no", "ann"), ("yes", "bob"), ("yes", "ann")]
    found = [(await site.rig.ask(text, sender=who)).replies[0].text for text, who in said]
    assert found == ["deny deny", "deny deny", "allow allow"]
    assert (await site.rig.ask("yes", sender="ann", bot=True)).replies[0].text == "deny deny"
    assert (await site.ask("pay", site.rig.turns[2]))["reason"].endswith("has ended.")


async def test_a_total_holds_across_conversations_at_once(anywhere):
    site = await anywhere.start()
    asks = (site.ask("refund", to=f"c{n}", order=n, amount=100.1) for n in range(12))
    allowed = [each for each in await asyncio.gather(*asks) if each["verdict"] == "allow"]
    assert len(allowed) == 4
    assert await site.call("refund", who="8", order="B", amount=100) == "allow"
    await site.report(allowed[0], unknown="timed out")
    assert await site.call("refund", order="C", amount=100) == "deny"
    await site.report(allowed[1], error="declined")
    assert await site.call("refund", order="C", amount=199.7) == "allow"


async def test_a_days_total_begins_again(site, clock):
    await site.start()
    assert [await site.call("refund", order=n, amount=200) for n in range(3)][2] == "deny"
    clock.step_wall(86_400)
    assert await site.call("refund", order=2, amount=200) == "allow"


async def test_with_default_deny_only_what_a_rule_names_or_exempts_is_allowed(site):
    general = '[[rules]]\nname = "all"\nrequire = "true"\n'
    named = '[[rules]]\nname = "pay"\nwhen = "call.tool == \'pay\'"\n'
    await site.start(f'default = "deny"\nexempt = ["get_*"]\n{general}{named}')
    found = [await site.call(tool) for tool in ("pay", "get_x", "drop")]
    assert found == ["allow", "allow", "deny"]


@pytest.mark.parametrize(
    "text", ["shadow = true\n" + rule("false"), rule("false", more="shadow = true")]
)
async def test_shadow_records_and_does_not_block(site, text):
    answer = await (await site.start(text)).ask("pay")
    (why,) = await site.why(answer["id"])
    assert (why.verdict, [(c.rule, c.outcome) for c in why.checks]) == ("allow", [("r", "broken")])


async def test_bad_requests_are_refused_and_only_the_agent_may_ask(site):
    await site.start()
    deep = []
    for _ in range(70):
        deep = [deep]
    for body, status in [
        ({"tool": "t"}, 400),
        ({"tool": "", "conversation": "c"}, 400),
        ({"tool": "t", "message": "nope"}, 404),
        ({"tool": "t", "conversation": "c", "args": {"n": float("nan")}}, 400),
        ({"tool": "t", "conversation": "c", "args": {"n": 10**400}}, 400),
        ({"tool": "t", "conversation": "c", "args": {"n": deep}}, 400),
        ({"tool": "t", "conversation": "c", "args": {"n": "x" * 2**20}}, 413),
        ({"tool": "t", "conversation": "c", "args": {"n": "\0\ud83d", "m": 2**70}}, 200),
    ]:
        assert (await site.rig.call("POST", "/v1/decisions", AGENT, json=body))[0] == status, body
    assert (await site.rig.call("POST", "/v1/decisions", READ, json=body))[0] == 403


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (rule("call.arg.x == 1"), "call has no 'arg'"),
        (rule("usertext == ''"), "Did you mean 'user_text'"),
        (rule("totals.spent < 5"), r"there is no \[totals.spent\]"),
        (rule("user_text"), "not true or false"),
        (rule("true") * 2, "two rules have this name"),
        ('[[rules]]\nname = "r"\nwhen = "true"', "it does nothing"),
        ('[[rules]]\nname = "r"\nrequires = "true"', "Did you mean 'require'"),
        ('exempt = ["p*"]\n[tools.pay]\nkey = ["id"]', "would be ignored"),
        ('[tools.pay]\nschema = { type = "thing" }', "is no JSON Schema"),
        (REFUNDS, "gate.approvers: the rule large needs one"),
    ],
)
def test_a_policy_is_checked_when_it_is_loaded(tmp_path, text, said):
    (tmp_path / "policy.toml").write_text(text)
    (tmp_path / "gateway.toml").write_text('[gate]\npolicy = "policy.toml"')
    with pytest.raises(ConfigError, match=said):
        config.load(tmp_path / "gateway.toml")


def test_a_policy_reads_no_environment(tmp_path):
    case = '[[cases]]\nname = "c"\ntool = "t"\nargs = { a = "${HOME}" }\nverdict = "allow"'
    loaded = policy.parse(rule("call.args.a == '${HOME}'") + case, tmp_path)
    assert [each.passed for each in cases.run(loaded, 0).cases] == [True]


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_the_examples_pass_their_own_cases(file):
    tried = cases.run(policy.load(file), 0).cases
    assert tried and [case for case in tried if not case.passed] == []


def test_a_case_fails_on_another_verdict_or_on_a_rule_that_broke_down(tmp_path):
    tables = [
        f'[[cases]]\nname = "c"\ntool = "t"\nargs = {args}\nverdict = "deny"\n'
        for args in ("{ n = 1 }", "{ n = 9 }", "{ m = 9 }")
    ]
    loaded = policy.parse(rule("call.args.n < 5") + "".join(tables), tmp_path)
    assert [case.passed for case in cases.run(loaded, 0).cases] == [False, True, False]
