import pytest

from midwatch.core.errors import ConfigError, Hopeless, InvalidInput, Unavailable
from tests.channels.slack.fake import APP_TOKEN, TOKEN
from tests.channels.slack.support import idle
from tests.channels.slack.workspace import ANN, BOT, BOT_ID, DM, OTHER_BOT, ROOM
from tests.support.rig import for_ever


async def test_case_5_a_retry_may_be_the_only_copy(rig, slack, clock, start):
    await start()
    ts = f"{clock.now_ms() // 1000}.999999"  # in no history: only the event can bring it
    event = {"type": "message", "channel": DM, "user": ANN, "text": "hi", "ts": ts}
    slack.events.emit(event, first_try=1)
    await rig.until_states("answered")
    await rig.crash()
    clock.skip(360)
    await start()
    slack.events.emit(event, first_try=3)
    await clock.run(5)
    assert slack.events.acknowledged.count(event) == 2 and len(rig.turns) == 1


async def test_an_envelope_is_acknowledged_only_once_it_is_stored(rig, slack, clock, start):
    await start()
    accept = rig.parts.intake.accept

    async def refuse(*_):
        raise Unavailable("the disk is full")

    rig.parts.intake.accept = refuse
    slack.add(DM, "hi")
    await idle(clock, 20)
    assert slack.events.acknowledged == [] and slack.events.connections == 1
    rig.parts.intake.accept = accept
    await rig.until_states("answered")


async def test_a_mention_comes_twice_and_is_answered_once_in_a_thread(rig, slack, start):
    await start()
    ts = slack.add(ROOM, f"<@{BOT}> a &lt;b&gt; &amp;lt; <https://x.org|x> <#C2|dev> <!here>")
    (message,) = await rig.until_states("answered")
    assert message.text == "a <b> &lt; [x](https://x.org) #dev @here"
    assert message.conversation == f"slack:{ROOM}:{ts}" and not rig.turns[0].direct
    assert [each["thread_ts"] for each in slack.space.ours(ROOM)] == [ts]


async def test_in_a_group_only_mentions_and_the_bot_s_own_threads_count(rig, slack, start):
    await start()
    theirs, ours = slack.add(ROOM, "x" * 500), slack.add(ROOM, f"<@{BOT}> hello")
    posted = slack.add(ROOM, "news", BOT, bot_id=BOT_ID)
    await rig.until_states("silent", "answered")
    await rig.crash()
    await start()
    slack.add(ROOM, f"what say you, <@{BOT}>", thread_ts=theirs)
    for thread in (theirs, ours, posted):
        slack.add(ROOM, "and then?", thread_ts=thread)
    found = await rig.until_states("silent", "answered", "answered", "silent", *["answered"] * 2)
    assert len(found[0].text) == 200


async def test_a_stop_outside_any_thread_stops_the_latest(rig, slack, start):
    await start()
    rig.reply, ts = for_ever, slack.add(ROOM, f"<@{BOT}> go on")
    await rig.until_states("running")
    for _ in range(2):
        slack.add(ROOM, f"<@{BOT}> /stop")
    await rig.until_states("cancelled", "answered", "answered")
    assert [each["thread_ts"] for each in slack.space.ours(ROOM)] == [ts, ts]


async def test_with_groups_all_no_mention_is_needed(rig, slack, start):
    await start('groups = "all"')
    slack.add(ROOM, "hello")
    await rig.until_states("answered")


async def test_case_17_its_own_words_and_slack_s_notices_are_dropped(rig, slack, clock, start):
    await start()
    slack.add(DM, "mine", BOT)
    slack.add(DM, "mine too", None, subtype="bot_message", bot_id=BOT_ID)
    slack.add(DM, "pinned", subtype="pinned_item")
    card = [{"fallback": "build failed"}]
    slack.add(DM, "", None, subtype="bot_message", bot_id=OTHER_BOT, attachments=card)
    await idle(clock, 130)
    assert [(each.text, each.state) for each in await rig.all()] == [("build failed", "answered")]


async def test_what_cannot_be_read_is_recorded_and_blocks_nothing(rig, slack, clock, start):
    await start()
    await slack.events.socket.send_str("{not json")
    slack.events.emit({"type": "message", "channel": DM, "text": "no ts"})
    slack.add(DM, "odd", files=[7])
    slack.add(DM, "fine \ud83d")
    await idle(clock, 130)
    found = await rig.until_states("rejected", "rejected", "rejected", "answered")
    assert all("cannot be read" in each.reason for each in found[:3])


async def test_a_new_socket_is_opened_when_slack_asks(rig, slack, clock, start):
    channel = await start()
    await slack.events.socket.send_json({"type": "disconnect", "reason": "refresh_requested"})
    await idle(clock, 400)
    assert slack.events.connections == 2 and channel.problems() == []
    await slack.events.socket.send_json({"type": "disconnect", "reason": "link_disabled"})
    await clock.run(1)
    assert "Socket Mode was turned off" in channel.problems()[0].detail


@pytest.mark.parametrize(
    ("method", "error", "fix"),
    [
        ("auth.test", "token_revoked", "Check token"),
        ("apps.connections.open", "invalid_auth", "Check app_token"),
        ("conversations.history", "missing_scope", "the scope im:history"),
    ],
)
async def test_a_refusal_names_the_key_or_scope(slack, start, method, error, fix):
    slack.once(method, error)
    (problem,) = (await start()).problems()
    assert problem.code == "channel-refused" and fix in problem.detail


async def test_the_token_goes_with_a_download_only_to_slack(slack, start):
    channel, file = await start(), slack.space.hold("a.txt", b"abc")["id"]
    assert await channel.fetch(file) == b"abc"
    slack.space.files[file]["url_private_download"] = f"http://localhost:{slack.port}/files-pri/F0"
    for handle, cause in ((file, "not held by Slack"), ("F9", "file_not_found")):
        with pytest.raises(Hopeless, match=cause):
            await channel.fetch(handle)
    with pytest.raises(InvalidInput, match="slack:C0123ABCD"):
        channel.address("slack:#general")


async def test_a_mistake_in_the_settings_names_its_fix(rig, slack):
    head = f'[channels.slack]\napi_url = "{slack.url}/api"\n'
    for keys, fix in [
        (f'token = "{TOKEN}"', "either app_token"),
        (f'token = "{APP_TOKEN}"\napp_token = "{TOKEN}"', "xoxb-"),
        (f'token = "{TOKEN}"\napp_token = "{TOKEN}"', "xapp-"),
        (f'token = "{TOKEN}"\nsigning_secret = "abcdefgh"', "hooks_listen"),
        (f'token = "{TOKEN}"\napp_token = "{APP_TOKEN}"\nallow = ["@ann"]', "Copy member ID"),
    ]:
        with pytest.raises(ConfigError, match=fix):
            await rig.start(head + keys)


async def test_case_17_a_bot_that_writes_outside_threads_meets_the_loop_limit(
    rig, slack, clock, start
):
    await start()
    for _ in range(7):
        slack.add(ROOM, f"<@{BOT}> beep", None, subtype="bot_message", bot_id=OTHER_BOT)
    await idle(clock, 130)
    await rig.until_states(*["answered"] * 6, "rejected")
