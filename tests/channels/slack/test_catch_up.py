import pytest

from tests.channels.slack.support import idle
from tests.channels.slack.workspace import BOT, DM, ROOM

HEY = f"<@{BOT}> "


@pytest.fixture
def down(rig, slack, clock):
    """Long enough for Slack to have given up its retries."""

    async def down():
        await idle(clock, 130)
        await rig.crash()
        slack.events.is_on = False
        clock.skip(3_600)

    return down


async def asked(rig, clock):
    await clock.run(12)
    return [each.text for each in await rig.all() if each.state == "answered"]


async def test_nothing_from_before_the_first_start_is_taken(rig, slack, clock, start):
    slack.add(DM, "old")
    await idle(clock, 10)
    await start()
    await idle(clock, 130)  # its retry comes meanwhile
    assert await rig.all() == [] and slack.events.acknowledged


async def test_pages_threads_and_new_chats_are_read_in_order(rig, slack, clock, start, down):
    old = slack.add(ROOM, "from before the bot")
    clock.skip(1)
    slack.events.is_on = False
    await start()
    await down()
    slack.space.page = 2
    for number in range(5):
        slack.add(ROOM, f"{HEY}{number}", thread_ts=old if number % 2 else None)
    new = slack.add(ROOM, f"{HEY}5")
    slack.add(ROOM, "6", thread_ts=new, subtype="thread_broadcast")
    slack.add("D2", "7")
    slack.once("conversations.history", None, None, "limit")
    channel = await start()
    assert await asked(rig, clock) == list("01234567")
    await idle(clock, 200)
    assert channel.problems() == [] and len(rig.turns) == 8


async def test_a_thread_far_back_is_read_if_the_bot_was_in_it(rig, slack, clock, start, down):
    await start()
    thread = slack.add(ROOM, f"{HEY}one")
    slack.add(ROOM, "two", thread_ts=thread)
    await clock.run(5)
    slack.events.is_on = False
    for _ in range(400):
        slack.add(ROOM, subtype="channel_topic")
    await down()
    slack.add(ROOM, "three", thread_ts=thread)
    await start()
    assert await asked(rig, clock) == ["one", "two", "three"]


async def test_what_was_said_before_the_bot_joined_is_not_answered(rig, slack, clock, start, down):
    await start('groups = "all"')
    await down()
    slack.add("C2", f"{HEY}before")
    slack.add("C2", "", BOT, subtype="channel_join")
    slack.add("C2", "after")
    for text in ("before", f"{HEY}invited", "later"):  # where joins are hidden
        slack.add("C3", text)
    slack.add("C4", "why?", thread_ts=slack.add("C4", "news", BOT))
    slack.add("G1", "among three")
    await start('groups = "all"')
    await idle(clock, 130)
    assert await asked(rig, clock) == ["after", "invited", "later", "why?", "among three"]


async def test_an_event_waits_for_what_came_before_it(rig, slack, clock, start, down):
    await start()
    await down()
    slack.add(DM, "one")
    slack.once("conversations.history", "limit")
    await start()
    slack.events.is_on = True
    slack.add(DM, "two")
    assert await asked(rig, clock) == ["one", "two"]


async def test_an_event_moves_no_cursor_past_an_unread_gap(rig, slack, clock, start, down):
    await start()
    await down()
    slack.add(DM, "in the gap")
    slack.add(ROOM, f"{HEY}elsewhere")
    slack.faults["conversations.history"] = lambda a: "fatal_error" if a["channel"] == DM else None
    channel = await start()
    slack.events.is_on = True
    slack.add(DM, "live")
    await idle(clock, 70)
    assert f"{DM} could not be caught up" in channel.problems()[0].detail
    await down()
    slack.faults.clear()
    await start()
    assert await asked(rig, clock) == ["elsewhere", "live", "in the gap"]


async def test_idling_writes_rarely_and_a_chat_that_is_left_has_no_cursor(rig, slack, clock, start):
    await start()
    slack.add(ROOM, f"{HEY}hi")
    await idle(clock, 130)
    inbox, writes = rig.parts.inboxes["slack"], []
    keep = inbox.keep
    inbox.keep = lambda *given: writes.append(given) or keep(*given)
    await idle(clock, 600)
    assert len(writes) <= 1
    del slack.space.chats[ROOM]
    await idle(clock, 70)
    assert sorted(inbox.cursors) == ["listed", f"read/{DM}"]
