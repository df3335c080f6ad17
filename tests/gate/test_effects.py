import pytest

from midwatch.gate import policy, results
from tests.gate.support import REFUNDS
from tests.gate.test_rules import rule
from tests.support.checks import Watched
from tests.support.rig import AGENT, READ, for_ever, replies


async def findings(site):
    table = f'kind = "midwatch"\nurl = "{site.rig.service.url}"\ntoken = "{READ}"'
    result = await Watched(site.rig.folder, site.rig.clock, table).once()
    assert result.doubts == []
    return [found.code for found in result.findings]


async def resolve(site, answer, done, **token):
    path = f"/v1/decisions/{answer['id']}/resolve"
    return (await site.rig.call("POST", path, json={"done": done}, **token))[0]


async def test_a_business_key_gives_the_stored_result_however_the_call_is_worded(anywhere):
    site = await anywhere.start()
    first = await site.ask("refund", order=7, amount=200)
    assert await site.call("refund", order="7", amount=200) == "deny"
    await site.report(first, result={"refund": "R1", "a": 1})
    await site.restart()
    for again in ({"order": " 7"}, {"order": 7.0, "note": "sorry"}, {"order": 7, "to": "other"}):
        answer = await site.ask("refund", amount=199, **again)
        assert (answer["verdict"], answer["result"]) == ("repeat", {"refund": "R1", "a": 1})
    assert await site.call("refund", order=7, amount=999, to="other") == "deny"


async def test_a_failed_call_may_be_made_again_with_the_same_idempotency_key(site):
    await site.start()
    first = await site.ask("refund", order=7, amount=5)
    await site.report(first, error="declined")
    second = await site.ask("refund", order=7, amount=5)
    assert (second["verdict"], second["idempotency_key"]) == ("allow", first["idempotency_key"])


async def test_without_a_key_a_retried_turn_repeats_no_call_and_a_second_one_is_still_made(site):
    await site.start()
    seen = []

    async def reply(turn):
        seen.extend([await site.call("mail", turn, text="hi") for _ in range(turn.attempt + 1)])
        assert turn.attempt > 1
        return "sent"

    site.rig.reply = reply
    await site.rig.ask("mail them")
    assert seen == ["allow", "allow", "repeat", "repeat", "allow"]


async def test_a_call_that_a_crash_cut_off_is_not_run_again_until_a_person_says(site, clock):
    """Field case 32."""
    await site.start()
    asked = []

    async def reply(turn):
        asked.append(await site.ask("restart", turn))
        return await for_ever() if len(asked) == 1 else asked[-1]["reason"] or "allowed"

    site.rig.reply = reply
    message = await site.rig.submit("restart yourself")
    await clock.until(lambda: asked)
    await site.restart()
    assert "is not known" in replies(await site.rig.outcome(message))[0]
    await clock.run(3)
    assert "is not known" in replies(await site.rig.ask("again"))[0]
    assert await findings(site) == ["effect-unknown"]
    assert await resolve(site, asked[0], False, token=AGENT) == 403
    assert await resolve(site, asked[0], False) == 200
    assert (await findings(site), replies(await site.rig.ask("again"))) == ([], ["allowed"])


async def test_with_no_result_a_call_is_unknown_in_time_but_not_for_a_clock_step(site, clock):
    await site.start(REFUNDS.replace('key = ["order"]', 'key = ["order"]\ntimeout = "10s"'))
    late, lost, harmless = [
        await site.ask(t, order=n, amount=1) for n, t in enumerate(["refund", "refund", "look"])
    ]
    clock.step_wall(3_600)
    await clock.run(5)
    assert (await findings(site), await resolve(site, lost, True)) == ([], 409)
    await clock.run(10)
    assert await findings(site) == ["effect-unknown"] * 2
    assert (await site.report(late, result="done"))["state"] == "ok"
    assert (await site.report(harmless, unknown="timed out"))["state"] == "failed"
    assert await resolve(site, lost, True) == 200
    again = await site.ask("refund", order=1, amount=1)
    assert (again["verdict"], "done already" in again["reason"]) == ("deny", True)


async def test_a_caller_that_missed_the_answer_may_ask_again_but_not_after_the_call(site):
    await site.start()
    first = await site.ask("mail", key="k")
    assert await site.ask("mail", key="k") == first
    await site.report(first, result="sent")
    with pytest.raises(AssertionError, match="which is ok"):
        await site.ask("mail", key="k")


TOOLS = """
[tools.search]
empty_ok = true
[tools.logs]
expect = ["'lines' in result"]
[tools.user]
schema = { type = "object", required = ["id"], properties = { id = { type = "integer" } } }
[tools.linked]
schema = { "$ref" = "urn:elsewhere" }
"""


@pytest.mark.parametrize(
    ("tool", "values", "kind"),
    [
        ("t", [None, "", " \n", [], {}, "null", "[]", "{ }"], "empty"),
        ("t", ['{"id": 7, "na', '[{"a": 1},', "{"], "malformed"),
        ("t", ["Error: no", {"error": "no"}, '{"ok": false}', {"errors": [{"code": 1}]}], "error"),
        ("t", [0, False, "[INFO] ok", '{"a": 1}\n{"a": 2}', "Errors: none", {"error": None}], None),
        ("t", [{"status": "failed", "payment": 7}, "Error handling is described here"], None),
        ("search", [[], ""], None),
        ("logs", [{"lines": 1, "error": "one of them"}], None),
        ("logs", [{"error": "no"}], "unexpected"),
        ("user", [{"id": "7"}, "<html>", [1]], "unexpected"),
        ("user", ['{"id": 7}'], None),
        ("linked", [1], "unexpected"),
    ],
)
def test_what_is_no_result_is_told_from_what_is(tmp_path, tool, values, kind):
    declared = policy.parse(TOOLS, tmp_path).tool(tool)
    faults = [results.fault(declared, {}, results.parsed(value)) for value in values]
    assert [fault and fault.kind for fault in faults] == [kind] * len(values)


async def test_an_empty_result_is_an_error_and_for_a_keyed_tool_needs_a_person(site):
    await site.start()
    looked = await site.report(await site.ask("look"), result=None)
    assert looked["error"] == "look failed: it returned nothing. It gave no data; make none up."
    paid = await site.report(await site.ask("refund", order=1, amount=1), result={})
    assert (paid["state"], await site.call("refund", order=1, amount=1)) == ("unknown", "deny")


async def test_a_call_raises_its_claim_once(site):
    values = '{ title = "call.args.title", url = "result.url" }'
    await site.start(f'[tools.publish]\nclaim = {{ name = "published", values = {values} }}')
    answer = await site.ask("publish", title="Report")
    for _ in range(2):
        await site.report(answer, result={"url": "/report"})
    checked = await site.report(await site.ask("publish", title="Other"), result={"id": 1})
    assert "the claim published cannot be made" in checked["error"]
    found = await site.rig.store.read.claims(None, 0, 9)
    assert [claim.values for claim in found] == [{"title": "Report", "url": "/report"}]


@pytest.mark.parametrize(
    "result",
    [{"id": 10**19 + 1, "note": "a\0"}, f'{{"n": 1{"0" * 400}}}', "[" * 300 + "1" + "]" * 300],
    ids=["exact", "huge", "deep"],
)
async def test_an_odd_result_is_repeated_as_it_came_and_stops_no_other_call(site, result):
    await site.start(REFUNDS + rule("history.exists(h, h.ok)", "call.tool == 'mail'"))
    await site.call("refund", order=1, amount=1, result=result)
    assert (await site.ask("refund", order=1, amount=1))["result"] == result
    assert await site.call("mail") == "allow"


async def test_what_is_reported_beside_a_result_goes_to_a_repeat_and_to_no_rule(site):
    blind = '[[rules]]\nname = "blind"\nrequire = "history.all(h, !has(h.meta))"'
    await site.start(f'tools.pay.key = ["order"]\n{blind}')
    await site.report(await site.ask("pay", order=1), result="paid", meta={"till": 7})
    await site.restart()
    again, other = await site.ask("pay", order=1), await site.ask("pay", order=2)
    assert (again["verdict"], again["result"], again["meta"]) == ("repeat", "paid", {"till": 7})
    assert (other["verdict"], "meta" in other) == ("allow", False)
