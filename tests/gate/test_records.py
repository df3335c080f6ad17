from contextlib import closing

import apsw

from tests.gate.support import APPROVER, REFUNDS
from tests.gate.test_rules import LOOK_FIRST

DAY_S = 86_400


async def prune(site, days):
    site.rig.clock.skip(days * DAY_S)
    while await site.rig.store.prune(30 * DAY_S, 400 * DAY_S):
        pass


async def test_a_replay_sees_each_earlier_call_as_it_stood_then(site):
    await site.start(LOOK_FIRST)
    looking = await site.ask("look")
    assert await site.call("cancel", order="A1") == "deny"
    await site.report(looking, result={"order": "A1"})
    assert await site.call("cancel", order="A1") == "allow"
    report = await site.replay()
    assert (report.decisions, report.changed, report.unknown) == (3, 0, 0)


async def test_another_policy_lists_what_would_change_even_with_a_new_total(site):
    await site.start()
    for order in range(3):
        await site.call("refund", order=order, amount=100)
    await site.call("cancel", order="A1")
    other = REFUNDS.replace("<= 500", "<= 250").replace("refunded", "paid") + LOOK_FIRST
    found = [(c.tool, c.was, c.now, c.rule) for c in (await site.replay(other)).changes]
    assert found == [("refund", "allow", "deny", "limit"), ("cancel", "allow", "deny", "r")]
    doubled = REFUNDS.replace('add = "call.args.amount"', 'add = "call.args.amount * 2"')
    assert [(c.now, c.rule) for c in (await site.replay(doubled)).changes] == [("deny", "limit")]


async def test_why_and_replay_outlive_the_message_the_journal_and_the_policy_file(site):
    await site.start(LOOK_FIRST)

    async def reply(turn):
        await site.call("look", turn, result={"order": "A1"})
        return await site.call("cancel", turn, order="A1")

    site.rig.reply = reply
    message = await site.rig.ask("cancel A1")
    await site.rig.stop()
    await site.start(REFUNDS, APPROVER)
    await prune(site, 20)
    await site.call("later")
    await prune(site, 20)
    assert await site.rig.all() == []
    assert [(why.tool, why.rule, why.user_text) for why in await site.why(message.id)] == [
        ("look", "default", "cancel A1"),
        ("cancel", "r", "cancel A1"),
    ]
    await prune(site, 365)
    report = await site.replay(LOOK_FIRST)
    assert (report.decisions, report.unknown) == (1, 0)
    await prune(site, 60)
    assert (await site.replay()).decisions == 0


async def test_a_record_that_was_altered_does_not_replay(site):
    await site.start()
    for order in range(2):
        await site.call("refund", order=order, amount=100)
    await site.rig.stop()
    with closing(apsw.Connection(str(site.rig.folder / "gateway-state/midwatch.db"))) as db:
        first = "WHERE seq = (SELECT min(seq) FROM decisions)"
        db.execute(f"UPDATE decisions SET inputs = replace(inputs, ':100', ':900') {first}")
    await site.rig.start()
    assert [(each.was, each.now) for each in (await site.replay()).changes] == [("allow", "deny")]
    assert "has been altered" in (await site.rig.store.read.verify()).faults[0]
    await site.rig.crash()
