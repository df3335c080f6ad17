import asyncio

import pytest

import midwatch
from midwatch.core import limits
from midwatch.core.work import CHILDREN
from tests.background.support import later, listed, outage
from tests.support.rig import AGENT, failing, for_ever, replies, telegram_table


@pytest.fixture
def team(rig):
    """The agent hands "go" on to `helper`, whose behaviour is `rig.helper`."""

    async def helper(turn):
        rig.tasks.append(turn)
        reply = rig.helper(turn)
        return await reply if asyncio.iscoroutine(reply) else reply

    def reply(turn):
        if turn.result:
            return f"{turn.result.status}: {turn.result.summary}"
        return for_ever() if turn.text == "busy" else midwatch.delegate("helper", "dig", "20m")

    rig.tasks, rig.helper, rig.reply, rig.agents = [], lambda _: "gold", reply, {"helper": helper}
    return rig


def results(rig):
    return [turn.result for turn in rig.turns if turn.result]


async def test_a_childs_result_comes_to_the_chat_once_through_its_parent(team, clock, telegram):
    await team.start(telegram_table(telegram))
    telegram.push("go")
    await team.until_states("answered", "answered", "answered")
    await clock.run(30)
    assert telegram.texts() == ["helper will begin when this turn ends.", "done: gold"]
    (task,) = team.tasks
    assert task.conversation.startswith(CHILDREN) and (task.text, task.history) == ("dig", ())
    assert [past.text for past in team.turns[1].history] == ["go"]


async def test_a_turn_that_is_tried_again_starts_its_errands_once(team, clock):
    def reply(turn):
        if turn.text == "go":
            midwatch.delegate("helper", "dig")
            midwatch.follow_up("look again", "1m")
            if turn.attempt == 1:
                failing()
        return for_ever() if turn.text == "go" and turn.attempt == 2 else "ok"

    team.reply = reply
    await team.start("")
    await team.submit("go")
    await clock.until(lambda: len(team.turns) == 2)
    await outage(team, 1)
    await clock.run(90)
    assert len(team.tasks) == len(results(team)) == 1
    assert sum("look again" in turn.text for turn in team.turns) == 1 and await listed(team) == {}


async def test_case_41_a_parent_that_is_busy_and_restarts_gets_the_result_once(team, clock):
    team.helper = lambda _: slow()

    async def slow():
        await clock.sleep(5)
        return "gold"

    await team.start('[turns]\ntimeout = "1h"')
    await team.ask("go")
    busy = await team.submit("busy")
    await clock.run(10)
    await later(clock, 600)
    await outage(team, 1)
    await clock.run(10)
    assert results(team) == []
    await team.store.cancel(busy)
    await clock.run(30)
    assert [(result.status, result.summary) for result in results(team)] == [("done", "gold")]


@pytest.mark.parametrize(
    ("helper", "status"),
    [(for_ever, "timeout"), (failing, "failed"), (lambda _: "NO_REPLY", "silent")],
)
async def test_case_41_a_child_with_no_output_still_yields_a_status(team, clock, helper, status):
    team.helper = helper
    await team.start("")
    await team.ask("go")
    await clock.run(30)
    await later(clock, 1_200, 30)
    assert [(result.status, result.summary) for result in results(team)] == [(status, "")]
    assert "handler is broken" not in team.turns[-1].text


async def test_case_42_a_huge_result_comes_as_a_summary_and_a_reference(team):
    whole = "x" * 999_990 + "the end"
    team.helper = lambda _: whole
    team.reply, delegating = (
        lambda turn: read(turn) if turn.result else delegating(turn),
        team.reply,
    )

    async def read(turn):
        return (await asyncio.to_thread(midwatch.read_result, turn.result.message_id))[-7:]

    await team.start("")
    asked = await team.ask("go")
    *_, callback = await asyncio.wait_for(_all_answered(team, 3), 30)
    (result,) = results(team)
    assert len(team.turns[-1].text) < limits.SUMMARY_CHARS + 300 and result.chars == len(whole)
    assert replies(callback) == ["the end"]
    assert (await team.call("GET", f"/v1/results/{result.message_id}", AGENT))[1]["text"] == whole
    assert (await team.call("GET", f"/v1/results/{asked.id}", AGENT))[0] == 404


async def _all_answered(rig, count):
    """The simulated clock would wait for the thread, and the thread for the loop."""
    with rig.store.feed.watch("conversation", "c") as changed:
        while await rig.states() != ["answered"] * count:
            await changed.wait()
            changed.clear()
    return await rig.all()


@pytest.mark.parametrize("stage", ["the result waits", "the child works"])
async def test_case_33_a_week_old_result_is_held_with_no_turn(team, clock, stage):
    async def slow():
        await clock.sleep(5)
        return "gold"

    team.helper = lambda _: slow() if stage == "the result waits" else for_ever()
    await team.start("")
    await team.ask("go")
    await team.submit("busy")
    await clock.run(10)
    turns = len(team.turns), len(team.tasks)
    await outage(team, 7 * 86_400)
    await clock.run(30)
    (callback,) = (message for message in await team.all() if message.origin == "callback")
    assert callback.state == "held" and (len(team.turns), len(team.tasks)) == turns


async def test_results_hold_up_no_chat(team, clock):
    team.reply, delegating = (
        lambda turn: for_ever() if turn.result else delegating(turn),
        team.reply,
    )
    await team.start("")
    for number in range(10):
        await team.ask("go", f"c{number}")
    await clock.run(1)
    asked = clock.monotonic()
    assert (await team.ask("go", "new")).state == "answered" and clock.monotonic() == asked


async def test_agents_cannot_call_each_other_for_ever(team, clock):
    def again(turn):
        try:
            return midwatch.delegate("helper", "you do it")
        except midwatch.Denied as error:
            refusals.add(str(error).split()[0])
            return "I give up"

    refusals, team.reply, team.helper = set(), again, again
    await team.start("")
    await team.ask("go")
    await clock.run(120)
    messages = await team.all()
    assert {message.state for message in messages} == {"answered"}
    assert sum(message.origin == "child" for message in messages) <= limits.HOPS
    assert "tasks" in refusals


async def test_a_follow_up_that_sets_another_comes_to_an_end(team, clock):
    team.reply = lambda turn: midwatch.follow_up("again", "1s")
    await team.start("[turns]\nattempts = 1")
    await team.ask("go")
    await clock.run(70)
    *answered, last = await team.all()
    assert len(answered) == limits.HOPS and "which is the limit" in last.reason


async def test_a_turn_is_told_at_once_what_it_cannot_ask_for(team):
    def reply(turn):
        for ask, cause in [
            (lambda: midwatch.delegate("nobody", "x"), "There are: helper"),
            (lambda: midwatch.delegate("helper", " "), "task is empty"),
            (lambda: midwatch.delegate("helper", 7), "takes only text"),
            (lambda: midwatch.follow_up("x", "soon"), "after: must be a duration"),
            (lambda: midwatch.schedule("a", "x", every="1s"), 'from "1m"'),
            (lambda: midwatch.schedule("a", "x", at="2020-01-01T00:00Z"), "has passed"),
            (lambda: [midwatch.delegate("helper", str(n)) for n in range(9)], "at most 8"),
        ]:
            with pytest.raises(midwatch.MidwatchError, match=cause):
                ask()
        return "checked"

    team.reply = reply
    await team.start("")
    assert replies(await team.ask("go")) == ["checked"]
    with pytest.raises(midwatch.Conflict, match="only during a turn"):
        midwatch.follow_up("x", "1m")


async def test_stop_ends_a_conversations_children(team, clock):
    team.helper = for_ever
    await team.start("")
    await team.ask("go")
    await team.ask("/stop")
    await team.until_states("answered", "cancelled", "answered", "rejected")
    assert results(team) == []


async def test_an_embedding_program_names_its_agents(tmp_path):
    def lead(turn):
        if turn.result:
            loop.call_soon_threadsafe(got.set_result, turn.result.summary)
        return "NO_REPLY" if turn.result else midwatch.delegate("shouter", turn.text)

    loop = asyncio.get_running_loop()
    got, agents = loop.create_future(), {"shouter": lambda turn: turn.text.upper()}
    async with midwatch.Gateway(lead, state=tmp_path, agents=agents) as gateway:
        await gateway.submit("c", "hello")
        assert await asyncio.wait_for(got, 30) == "HELLO"
