from midwatch.channels.discord import directs
from tests.channels.discord.world import BOT, GENERAL, HISTORY, PERSON, STRANGER, VIEW


async def test_case_4_what_a_fresh_session_does_not_replay_is_fetched(scene, rig, discord):
    await scene.start(f"allow = [{PERSON}]")
    await scene.stop()
    closed, private, forum = (
        discord.add_thread(),
        discord.add_thread(type=12),
        discord.add_channel(type=15),
    )
    places = [
        GENERAL,
        discord.add_thread(),
        closed,
        private,
        discord.add_thread(forum),
        discord.direct(),
    ]
    for place in places:
        for text in ("one", "two", "three"):
            await discord.ask(text, place)
    await discord.ask("psst", who=STRANGER)
    discord.archive(closed)
    discord.archive(private)
    await rig.start()
    await rig.clock.run(20)
    assert len(discord.gateway.identifies) == 2 and discord.gateway.resumes == 0
    assert [discord.texts(place) for place in places] == [["re: one", "re: two", "re: three"]] * 6
    assert sorted(await rig.states()) == ["answered"] * 18 + ["rejected"]
    assert f"discord:{GENERAL}:{closed}" in {each.conversation for each in await rig.all()}


async def test_a_long_backlog_is_stored_in_order_and_before_what_is_live(scene, rig, discord):
    await scene.start()
    await scene.stop()
    for n in range(650):
        await discord.post(f"{n}")
    await rig.start()
    await rig.clock.until(discord.gateway.sockets)
    await discord.post("650")
    await rig.clock.run(5)
    assert [each.text for each in await rig.all()] == [f"{n}" for n in range(651)]
    assert discord.rest.limited == 0


async def test_archived_threads_are_paged(scene, rig, discord):
    await scene.start()
    await scene.stop()
    await discord.ask("oldest", thread := discord.add_thread())
    discord.archive(thread)
    for _ in range(101):
        rig.clock.skip(1)
        discord.archive(discord.add_thread())
    await rig.start()
    await rig.until_states("answered")


async def test_a_direct_chat_begun_in_downtime_is_read_when_it_is_next_used(scene, rig, discord):
    await scene.start()
    await scene.stop()
    await discord.post("one", chat := discord.direct(STRANGER), STRANGER)
    await scene.start()
    assert await rig.all() == []
    await discord.post("two", chat, STRANGER)
    await rig.until_states("answered", "answered")
    await scene.stop()
    await discord.post("three", chat, STRANGER)
    await scene.start()
    assert discord.texts(chat) == ["re: one", "re: two", "re: three"]


async def test_only_so_many_direct_chats_are_remembered(scene, rig, discord, monkeypatch):
    monkeypatch.setattr(directs, "MOST_REMEMBERED", 2)
    await scene.start(f'allow = ["*", {PERSON}]')
    for who in (PERSON, "301", "302", "303"):
        await discord.post("hi", discord.direct(who), who)
    await rig.clock.run(15)
    await scene.stop()
    for who in (PERSON, "301", "302", "303"):
        await discord.post("again", discord.direct(who), who)
    await scene.start(f'allow = ["*", {PERSON}]')
    assert sorted(turn.sender for turn in rig.turns[4:]) == [PERSON, "302", "303"]
    await discord.post("hello?", discord.direct("301"), "301")
    await rig.clock.run(3)
    assert discord.texts(discord.direct("301")) == ["re: hi", "re: again", "re: hello?"]


async def test_nothing_from_before_the_first_start_or_joining_is_answered(scene, rig, discord):
    await discord.ask("before the first start")
    rig.clock.skip(1)
    await scene.start()
    await scene.stop()
    await discord.ask("before joining")
    rig.clock.skip(1)
    discord.joined_ms = discord.now_ms()
    await discord.ask("after")
    await scene.start()
    assert discord.texts() == ["re: after"]


async def test_an_event_that_never_came_is_swept_up(scene, rig, discord):
    await scene.start()
    await scene.pass_time(20)
    discord.write(GENERAL, PERSON, f"<@{BOT}> lost")
    await discord.ask("heard")
    await scene.pass_time(320)
    assert discord.texts() == ["re: heard", "re: lost"] and len(discord.gateway.identifies) == 1


async def test_cursors_follow_discord_s_clock_when_ours_jumps_ahead(scene, rig, discord):
    await scene.start()
    rig.clock.step_wall(3_600)
    discord.ahead_ms = -3_600_000
    await scene.pass_time(20)
    await scene.stop()
    await discord.ask("one")
    await scene.start()
    assert discord.texts() == ["re: one"]


async def test_no_history_permission_is_a_fault_and_the_gap_is_kept(scene, rig, discord):
    await scene.start()
    await scene.stop()
    discord.deny(HISTORY)
    discord.deny(VIEW | HISTORY, discord.add_channel())
    await discord.ask("missed")
    rig.clock.skip(600)
    await scene.start()
    assert scene.problems().startswith("channel-refused") and "more" not in scene.problems()
    assert f"channel {GENERAL}" in scene.problems() and "READ_MESSAGE_HISTORY" in scene.problems()
    await discord.ask("live")
    await rig.until_states("answered")
    await scene.stop()
    discord.deny(0)
    await scene.start()
    assert discord.texts() == ["re: live", "re: missed"] and not scene.problems()


async def test_one_broken_chat_or_server_holds_up_no_other(scene, rig, discord):
    await scene.start(f"allow = [{PERSON}]")
    await scene.stop()
    await discord.ask("one")
    await discord.ask("two", other := discord.add_channel())
    await discord.ask("three", discord.direct())
    rig.clock.skip(600)
    discord.rest.broken = {"GET /guilds/.*": 500}
    await scene.start(f"allow = [{PERSON}]")
    assert [turn.text for turn in rig.turns] == ["three"] and "server 900" in scene.problems()
    discord.rest.broken = {f"GET /channels/{GENERAL}/messages": 500}
    await rig.clock.run(15)
    assert discord.texts(other) == ["re: two"] and scene.problems().startswith("channel-down")
    discord.rest.broken = {}
    await scene.pass_time(80)
    assert discord.texts() == ["re: one"] and not scene.problems()
