from types import SimpleNamespace

import pytest

from midwatch.channels.discord import budget
from tests.channels.discord.world import BOT, STRANGER, TOKENS


async def test_a_short_restart_resumes_and_so_hears_a_new_direct_chat(scene, rig, discord):
    await scene.start()
    await rig.stop()
    await discord.post("hi", discord.direct(STRANGER), STRANGER)
    await rig.start()
    await rig.until_states("answered")
    assert (len(discord.gateway.identifies), discord.gateway.resumes) == (1, 1)


async def test_a_heartbeat_without_an_ack_ends_the_connection(scene, rig, discord):
    await scene.start()
    await scene.pass_time(100)
    assert discord.gateway.heartbeats[-1] == 2 and discord.gateway.resumes == 0
    discord.gateway.acks = False
    await scene.pass_time(130)
    assert discord.gateway.resumes >= 1 and len(discord.gateway.identifies) == 1


async def test_a_heartbeat_is_sent_on_request(scene, rig, discord):
    await scene.start()
    before = len(discord.gateway.heartbeats)
    await discord.gateway.sockets()[0].send_json({"op": 1, "d": None})
    await rig.clock.settle()
    assert len(discord.gateway.heartbeats) == before + 1


@pytest.mark.parametrize(("ending", "identifies"), [(7, 1), (9, 2), (4000, 1), (4009, 2)])
async def test_each_ending_resumes_or_starts_anew(scene, rig, discord, ending, identifies):
    await scene.start()
    (socket,) = discord.gateway.sockets()
    await (
        socket.close(code=ending) if ending > 9 else socket.send_json({"op": ending, "d": False})
    )
    await rig.clock.settle()
    await discord.ask("one")
    await rig.until_states("answered")
    assert len(discord.gateway.identifies) == identifies and not scene.problems()


async def test_a_fatal_close_code_is_never_tried_again(scene, discord):
    discord.gateway.close_with = 4011
    await scene.start()
    await scene.pass_time(700)
    assert "channel-refused" in scene.problems() and "sharding" in scene.problems()
    assert len(discord.gateway.identifies) == 1


async def test_no_content_intent_is_a_fault_that_loses_nothing(scene, rig, discord):
    discord.content_intent = False
    await scene.start()
    await discord.ask("one")
    assert "channel-refused" in scene.problems() and "Message Content" in scene.problems()
    assert discord.gateway.identifies == []
    discord.content_intent = True
    rig.clock.skip(300)
    await rig.until_states("answered")


async def test_a_bad_token_is_named_and_costs_no_session(scene, discord, monkeypatch):
    keys = discord.keys(BOT).replace(TOKENS[BOT], "a-token-of-old")
    monkeypatch.setattr(discord, "keys", lambda _: keys)
    await scene.start()
    assert "channel-refused" in scene.problems() and "Set token" in scene.problems()
    assert len(discord.rest.calls) == 1


async def test_the_token_goes_to_no_gateway_but_discord_s(scene, discord):
    discord.socket_url = f"ws://localhost:{discord.port}"  # this same server, by another name
    await scene.start()
    assert "not Discord's" in scene.problems() and discord.gateway.identifies == []


async def test_a_crash_loop_is_rationed_across_restarts_and_still_answers(
    scene, rig, discord, monkeypatch
):
    monkeypatch.setattr(budget, "_BURST", 3)
    discord.gateway.close_with = 4009
    await scene.start()
    for _ in range(4):
        await rig.crash()
        await rig.start()
        await rig.clock.run(0.5)
    assert len(discord.gateway.identifies) == 3
    await discord.ask("one")
    await rig.crash()
    await rig.start()
    await rig.until_states("answered")
    assert "1,000 a day" in scene.problems()


async def test_a_day_of_trying_stays_far_below_1000_identifies(clock):
    async def get(_):
        return {"url": "", "session_start_limit": {"remaining": 1_000}}

    async def keep(_, cursors):
        inbox.cursors |= cursors

    api, inbox, granted = SimpleNamespace(get=get), SimpleNamespace(cursors={}, keep=keep), 0
    for second in range(0, 86_400, 10):
        clock.skip(10)
        clock.step_wall(-10 * 86_400 * (second == 40_000))
        try:
            await budget.spend(api, inbox, clock)
            granted += 1
        except budget.Spent:
            pass
    assert 490 <= granted <= 500


async def test_discord_s_own_count_of_sessions_is_obeyed(scene, discord):
    discord.rest.sessions_left = 100
    await scene.start()
    assert "only 100 sessions" in scene.problems() and discord.gateway.identifies == []
