import pytest

from midwatch.core.errors import StoreRefused
from midwatch.core.rules import Notices
from midwatch.store.tx import Tx
from tests.relay.support import config, inbound, outage, posts, states, texts
from tests.support.checks import Watched
from tests.support.rig import READ, replies

HERMES = 'profile = "hermes"'


def told(telegram, chat=1):
    return [text for text in telegram.shows(chat) if text.startswith("No answer yet")]


@pytest.fixture
def findings(hermes, rig, clock):
    table = f'kind = "midwatch"\nurl = "{rig.service.url}"\ntoken = "{READ}"'
    watched = Watched(rig.folder, clock, table)

    async def findings():
        result = await watched()
        assert result.doubts == [] and "inferred" in result.coverage["relay"]
        return [(found.code, found.subject) for found in result.findings]

    return findings


@pytest.fixture
async def hermes(rig, telegram, agent):
    await rig.start(config(telegram, HERMES, "allow = [1, 2]"))
    await agent.boot()
    agent.listen()
    return rig


async def test_an_answer_closes_what_was_waiting_and_is_shown_as_an_inference(
    relay, telegram, agent, clock
):
    for text, chat in (("a", 1), ("b", 1), ("elsewhere", 2)):
        telegram.push(text, chat=chat)
    await agent.take()
    telegram.push("not served yet")
    await clock.run(1)
    await agent.say("both")
    first, *_ = messages = await inbound(relay)
    assert [each.state for each in messages] == ["answered", "answered", "running", "queued"]
    assert replies(first) == ["both"]
    assert first.reason.startswith("inferred") and "may not cover all 2" in first.reason


async def test_a_bot_that_answers_before_it_confirms_is_understood(relay, telegram, agent):
    for text in "ab":
        telegram.push(text)
    for text in texts(await agent.poll()):
        await agent.say(text.upper())
    await agent.poll()
    assert [replies(each) for each in await inbound(relay)] == [["A"], ["B"]]


async def test_an_answer_in_one_topic_closes_nothing_in_another(relay, telegram, agent):
    for topic in (5, 6):
        telegram.push("@test_bot hi", chat=-1, message_thread_id=topic, is_topic_message=True)
    await agent.take()
    await agent.say("hello", chat=-1, message_thread_id=6)
    assert await states(relay) == ["running", "answered"]


@pytest.mark.parametrize(
    "notice",
    [
        "⏳ Working — 3 min",
        "Queued for the next turn\\.",
        "⚡ Interrupting current task",
        "⚠️ Gateway shutting down — Your current task will be interrupted",
        "Cronjob Response: digest",
    ],
)
async def test_a_notice_is_no_answer_until_it_is_edited_into_one(
    hermes, telegram, agent, clock, notice
):
    menu = await agent.say("Page 1")
    telegram.push("hello")
    await clock.run(1)
    await agent.call("sendMessageDraft", chat_id=1, text="a draft")
    sent = await agent.say(notice, parse_mode="MarkdownV2")
    await agent.call("editMessageText", chat_id=1, message_id=menu["message_id"], text="Page 2")
    assert await states(hermes) == ["running"]
    await agent.call("editMessageText", chat_id=1, message_id=sent["message_id"], text="Here")
    assert await states(hermes) == ["answered"]


async def test_the_rest_of_a_streamed_answer_closes_no_newer_message(
    hermes, telegram, agent, clock
):
    sent = await agent.say("Once upon")
    telegram.push("and another thing")
    await clock.run(1)
    await agent.call("editMessageText", chat_id=1, message_id=sent["message_id"], text="a time")
    assert await states(hermes) == ["running"]


async def test_when_nothing_follows_only_chats_that_it_serves_are_told_and_paged(
    hermes, telegram, agent, clock, findings
):
    for chat, text in ((3, "Welcome"), (4, "Hi~ I don't recognize you yet!")):
        telegram.push("first", chat=chat)
        await clock.run(1)
        await agent.say(text, chat=chat)
    for chat in (1, 1, 3, 4, 5, -9):
        telegram.push("hello?", chat=chat)
        await clock.run(2)
    telegram.push("@test_bot hello?", chat=-9)
    await clock.run(280)
    assert await findings() == [] and told(telegram) == []
    await agent.type_for(60, chat=5)
    assert [len(told(telegram, chat)) for chat in (1, 3, 4, 5, -9)] == [1, 1, 0, 0, 0]
    assert await findings() == [("unanswered", "telegram:1"), ("unanswered", "telegram:3")]
    await agent.say("sorry, here it is")
    telegram.push("anyone?", chat=3)
    await clock.run(1)
    await agent.say("yes", chat=3)
    assert await findings() == [("unanswered", "telegram:3")]


async def test_the_witness_leaves_a_long_turn_to_the_relay(
    hermes, telegram, agent, clock, findings
):
    telegram.push("hello")
    await agent.type_for(330)
    assert await findings() == []


async def test_a_greeting_is_no_answer_to_what_a_dead_process_was_sent(relay, telegram, agent):
    telegram.push("hello")
    await agent.poll()
    await agent.boot()
    await agent.say("I have started")
    await agent.take()
    assert await states(relay) == ["running"]


async def test_typing_buys_time_but_not_for_ever(rig, telegram, agent, clock):
    await rig.start(config(telegram, 'answer_within = "30s"'))
    agent.listen()
    telegram.push("hello")
    await agent.type_for(170)
    assert told(telegram) == []
    await agent.type_for(20)
    assert len(told(telegram)) == 1 and await states(rig) == ["held"]


async def test_a_sleep_or_a_stuck_answer_is_not_blamed_on_the_agent(hermes, telegram, agent, clock):
    telegram.push("hello")
    await clock.run(5)
    clock.step_wall(7_200)
    await clock.run(200)
    telegram.fault = outage
    await agent.say("here")
    await clock.run(200)
    telegram.fault = lambda call: None
    await clock.run(60)
    assert told(telegram) == [] and await states(hermes) == ["answered"]


async def test_an_agent_that_is_away_is_a_problem_and_its_senders_hear_that_they_can_wait(
    hermes, telegram, agent, clock
):
    telegram.push("handed over")
    await clock.run(1)
    await agent.type_for(10)
    assert (await hermes.call("GET", "/v1/status"))[1]["relay"] == {"telegram": {"polled_s": 0}}
    await agent.die()
    for chat in (2, 9):
        telegram.push("not fetched", chat=chat)
    await clock.run(400)
    assert await hermes.problems() == ["agent-down"]
    assert [told(telegram, chat) for chat in (1, 2, 9)] == [[Notices().waiting]] * 2 + [[]]
    agent.listen()
    await clock.run(60)
    assert await hermes.problems() == [] and await states(hermes) == ["running"] * 3


async def test_after_a_restart_hermes_is_offered_once_more_what_it_never_began(
    hermes, telegram, agent, clock
):
    lost = telegram.push("lost")
    await clock.run(1)
    await agent.die()
    telegram.push("newer")
    other = telegram.push("another chat", chat=2)
    await agent.boot()
    agent.listen()
    await clock.run(19)
    assert agent.got == [lost, other]
    await agent.say("done", chat=2)
    await clock.run(3)
    assert texts(agent.got[2:]) == ["lost", "newer"] and agent.got[2] == lost
    await agent.boot()
    agent.listen()
    await clock.run(25)
    assert texts(agent.got[4:]) == ["newer"] and len(told(telegram)) == 1


async def test_a_newer_message_that_a_dead_agent_was_sent_is_not_confirmed_by_its_successor(
    hermes, telegram, agent, clock
):
    telegram.push("lost")
    await clock.run(1)
    await agent.die()
    telegram.push("newer")
    assert texts(await agent.poll()) == ["newer"]
    telegram.push("another chat", chat=2)
    await agent.boot()
    agent.listen()
    await clock.run(25)
    assert texts(agent.got) == ["lost", "another chat", "lost", "newer"]


@pytest.mark.parametrize(
    ("settings", "offers", "state"),
    [
        (HERMES, 1, "held"),
        (f"{HERMES}\nrerun = true", 2, "running"),
        ('profile = "openclaw"', 1, "running"),
    ],
)
async def test_a_turn_that_had_started_is_run_again_only_on_request(
    rig, telegram, agent, clock, settings, offers, state
):
    await rig.start(config(telegram, settings))
    telegram.push("pay the bill")
    await agent.take()
    await agent.type_for(10)
    await rig.crash()
    await rig.start()
    await agent.boot()
    agent.listen()
    await clock.run(40)
    assert (len(agent.got) + 1, await states(rig)) == (offers, [state])
    assert len(told(telegram)) == (state == "held")


async def test_a_turn_that_hermes_resumes_itself_is_not_doubled(rig, telegram, agent, clock):
    await rig.start(config(telegram, f"{HERMES}\nrerun = true"))
    telegram.push("hello")
    await agent.take()
    await agent.boot()
    agent.listen()
    await agent.type_for(50)
    telegram.push("/stop")
    await agent.type_for(20)
    await agent.say("stopped")
    await clock.run(60)
    assert texts(agent.got) == ["/stop"] and await states(rig) == ["answered"] * 2


async def test_a_reconnection_is_no_restart(hermes, telegram, agent, clock):
    telegram.push("hello")
    await clock.run(1)
    await agent.call("getMe")
    await clock.run(15)
    await agent.die()
    await agent.call("deleteWebhook")
    agent.listen()
    await clock.run(60)
    assert texts(agent.got) == ["hello"]


async def test_while_the_store_fails_sends_go_straight_through_and_are_recorded_later(
    hermes, telegram, agent, clock, monkeypatch
):
    def full(tx):
        raise StoreRefused("the disk is full")

    telegram.push("hello")
    await clock.run(1)
    with monkeypatch.context() as patch:
        patch.setattr(Tx, "finish", full)
        waiting = telegram.push("meanwhile", chat=2)
        sent = await agent.upload("sendPhoto", {"photo": b"1"}, chat_id="1", caption="here")
        await clock.run(30)
        assert [sent["result"]] == list(telegram.shown.values()) and telegram.pending == [waiting]
    await clock.run(10)
    assert telegram.shows() == ["here"] and texts(agent.got) == ["hello", "meanwhile"]
    assert await states(hermes) == ["answered", "running"]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.slow
async def test_a_whole_life_on_either_database(request, rig, telegram, agent, clock, database):
    top = ""
    if database == "postgres":
        top = f'database = "{request.getfixturevalue("postgres_server").new_database()}"'
    await rig.start(config(telegram, HERMES, top=top))
    telegram.push("lost")
    await agent.take()
    await agent.boot()
    agent.listen()
    await clock.run(22)
    clock.step_wall(60)
    telegram.fault = outage
    given = (await agent.say("a"))["message_id"]
    for text in ("an", "answer"):
        await agent.call("editMessageText", chat_id=1, message_id=given, text=text)
    telegram.fault = lambda call: None
    await clock.run(10)
    telegram.push("ignored")
    await clock.run(1)
    clock.skip(5)
    await clock.run(305)
    assert await posts(rig) == [("a", "answered"), ("an", "cancelled"), ("answer", "answered")]
    await agent.say("late")
    assert await states(rig) == ["answered"] * 2 and len(told(telegram)) == 1
    await agent.die()
    clock.skip(100)
    while await rig.store.prune(10):
        pass
    assert await rig.all() == []
