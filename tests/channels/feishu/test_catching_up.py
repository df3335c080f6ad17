from tests.channels.feishu.rest import BOT, BOT_NAME, GROUP, error

HISTORY = "GET .*/messages[?]"


async def go_down(feishu, rig):
    await rig.crash()
    feishu.is_pushing = False


async def test_days_of_downtime_are_read_in_order_over_pages_and_threads(feishu, rig, clock):
    old = feishu.write("old", GROUP)
    feishu.write("hello")
    await feishu.outcomes()
    clock.skip(3_700)
    await clock.run(3)
    await go_down(feishu, rig)
    for n in range(110):
        clock.skip(3_000)
        feishu.write(str(n), GROUP)
    feishu.recall(feishu.write("oops"))
    feishu.write("direct")
    feishu.write("@_user_1 threaded", GROUP, parent=old, in_thread=True, mentions=[BOT])
    await feishu.restart()
    found = (await feishu.outcomes())[2:]
    assert [text for text, state in found if state == "silent"] == [str(n) for n in range(110)]
    assert {text for text, state in found if state != "silent"} == {"direct", "threaded"}
    assert not feishu.problems()


async def test_a_push_neither_overtakes_nor_hides_what_was_missed(feishu, rig):
    await go_down(feishu, rig)
    feishu.write("one")  # in a direct chat that nothing lists
    await feishu.restart()
    feishu.is_pushing = True
    feishu.write("two")
    assert await feishu.outcomes() == [("one", "answered"), ("two", "answered")]


async def test_a_missing_scope_is_named_stops_no_push_and_loses_nothing(feishu, rig, clock):
    feishu.write("zero")
    await feishu.outcomes()
    await go_down(feishu, rig)
    feishu.write("one")
    clock.skip(3_600)
    feishu.broken[HISTORY] = lambda: error(230027, "Lack of necessary permissions.")
    await feishu.restart()
    feishu.is_pushing = True
    feishu.write("two")
    assert (await feishu.outcomes())[1:] == [("two", "answered")]
    assert "channel-refused" in feishu.problems() and "group_msg" in feishu.problems()
    await rig.crash()
    feishu.broken.clear()
    await feishu.restart()
    assert (await feishu.outcomes())[2:] == [("one", "answered")]


async def test_nothing_is_answered_from_before_the_channel_or_the_bot(unattached, rig, clock):
    feishu = unattached
    feishu.write("ancient", GROUP)
    clock.skip(1)
    await feishu.attach(rig, 'groups = "all"')
    await go_down(feishu, rig)
    feishu.chats.add("oc_new")
    feishu.write("before", "oc_new")
    clock.skip(1)
    notice = {"template": "{from_user} invited {to_chatters}", "to_chatters": [BOT_NAME]}
    feishu.write(notice, "oc_new", kind="system")
    feishu.write("after", "oc_new")
    clock.skip(1)
    await feishu.restart()
    assert await feishu.outcomes() == [("before", "silent"), ("after", "answered")]
    clock.skip(12)
    assert (await feishu.outcomes())[2:] == [("ancient", "silent")]  # Feishu's own retry


async def test_a_message_that_is_never_pushed_is_taken_and_reported(feishu, clock):
    feishu.is_pushing = False
    feishu.write("@_user_1 one", GROUP, mentions=[BOT])
    for _ in range(7):
        clock.skip(59)
        await clock.run(1)
    assert await feishu.outcomes() == [("one", "answered")] and "did not push" in feishu.problems()
    feishu.is_pushing = True
    feishu.write("two")
    await feishu.outcomes()
    assert not feishu.problems()


async def test_idle_cursors_stay_still_and_a_group_that_was_left_goes(feishu, rig, clock):
    cursors = rig.parts.inboxes["feishu"].cursors
    before = dict(cursors)
    clock.skip(1_800)
    await clock.run(3)
    assert cursors == before and f"chat/{GROUP}" in cursors
    feishu.chats.remove(GROUP)
    clock.skip(300)
    await clock.run(10)
    assert f"chat/{GROUP}" not in cursors


async def test_a_message_of_weeks_ago_is_held_and_not_run_as_new(feishu, rig, clock):
    await go_down(feishu, rig)
    feishu.write("@_user_1 one", GROUP, mentions=[BOT])
    clock.skip(40 * 86_400)
    await feishu.restart()
    assert await feishu.outcomes() == [("one", "held")]
