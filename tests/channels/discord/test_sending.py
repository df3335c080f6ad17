import pytest

from midwatch import Attachment, Reply
from midwatch.channels.discord.markdown import render
from midwatch.core.rules import Notices
from tests.channels.discord.world import BOT, GENERAL, HISTORY, SEND
from tests.channels.support import CALL, ask_approval

MARK = Notices().repeat


async def post(rig, text, to=f"discord:{GENERAL}", files=()):
    return (await rig.parts.intake.post(to, text, key=None, attachments=files)).id


async def lose_the_answer(scene, *, restart):
    """Then Discord is down until it has forgotten the nonce."""
    rig, discord = scene.rig, scene.discord
    discord.fault = "lose"
    await rig.clock.until(lambda: discord.fault is None)
    discord.rest.broken = {".*": 503}
    if restart:
        await scene.stop()
        await rig.start()
    else:
        rig.clock.skip(600)
    discord.rest.broken = {}
    await rig.clock.run(10)


async def test_case_8_a_reply_outlasts_two_minutes_of_503(scene, rig, discord):
    def reply(_):
        discord.rest.broken = {".*": 503}
        return "the answer"

    await scene.start()
    rig.reply = reply
    await discord.ask("one")
    await rig.clock.run(120)
    assert await rig.states() == ["delivering"] and "channel-down" in scene.problems()
    discord.rest.broken = {}
    await rig.until_states("answered", within_s=30)
    assert discord.texts() == ["the answer"] and len(rig.turns) == 1


@pytest.mark.parametrize("restart", [False, True])
async def test_after_the_nonce_lapses_a_reply_is_found_in_history(scene, rig, discord, restart):
    await scene.start()
    discord.write(GENERAL, BOT, "re: one", reply_to=discord.write(GENERAL, "7", "other")["id"])
    await discord.ask("one")
    await lose_the_answer(scene, restart=restart)
    message = next(each for each in await rig.all() if each.text == "one")
    assert len(discord.texts()) == 2 and message.replies[0].receipt == discord.written()[1]["id"]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_post_is_claimed_only_where_it_can_be_no_other(scene, rig, discord, restart):
    await scene.start()
    discord.fault = "lose"
    await post(rig, "ok")
    await lose_the_answer(scene, restart=restart)
    assert discord.texts() == ["ok", f"{MARK}\nok"][: 1 + restart]


async def test_a_lost_upload_is_found(scene, rig, discord):
    await scene.start()
    discord.fault = "lose"
    await post(rig, "", files=(Attachment("a.txt", b"abc"),))
    await rig.until_states("answered")
    assert len(discord.written()) == 1


@pytest.mark.parametrize("twin", ["post", "preview", "hidden"])
async def test_a_send_that_never_arrived_is_not_taken_for_its_twin(scene, rig, discord, twin):
    await scene.start()
    if twin == "post":
        await rig.outcome(await post(rig, "ok"))
    else:
        await scene.channel.preview(scene.channel.address(f"discord:{GENERAL}"), "ok", None)
    discord.deny(HISTORY * (twin == "hidden"))
    discord.fault, sent = "outage", await post(rig, "ok")
    await rig.clock.settle()
    rig.clock.skip(600)
    discord.fault = None
    await rig.outcome(sent)
    assert discord.texts() == ["ok", f"{MARK}\nok" if twin == "hidden" else "ok"]


async def test_a_long_reply_keeps_to_the_rate_and_the_length(scene, rig, discord):
    await scene.start()
    rig.reply = lambda _: "```py\n" + "print(1)\n" * 2_000 + "```"
    await discord.ask("one")
    await rig.until_states("answered")
    assert len(discord.texts()) > 10 and discord.rest.limited == 0
    assert all(text.count("```") == 2 for text in discord.texts())


async def test_a_lost_thread_or_a_large_file_parks_nothing(scene, rig, discord):
    await scene.start()
    assert (await rig.outcome(await post(rig, "a", f"discord:{GENERAL}:5"))).state == "failed"
    rig.reply = lambda _: Reply("", (Attachment("big", bytes(11 * 2**20)),))
    await discord.ask("one")
    await rig.until_states("failed", "failed")
    assert "chat.parked" not in await rig.events()
    discord.deny(SEND)
    assert "50013" in (await rig.outcome(await post(rig, "b"))).replies[0].error
    assert "chat.parked" in await rig.events()


async def test_a_403_that_is_not_discord_s_is_waited_out(scene, rig, discord):
    await scene.start()
    discord.rest.broken = {"POST .*": 403}
    sent = await post(rig, "a")
    await rig.clock.run(5)
    discord.rest.broken = {}
    assert (await rig.outcome(sent)).state == "answered" and discord.texts() == ["a"]


def test_what_discord_would_show_raw_is_rewritten():
    table, code = "| a | b |\n|---|--:|\n| 1 | 2 |", "#### kept\n| a |\n|---|"
    assert render(f"#### Deep\n{table}\n| alone") == f"**Deep**\n```\n{table}\n| alone\n```"
    assert render(f"~~~py\n{code}\n~~~\n||spoiler||") == f"```py\n{code}\n```\n||spoiler||"


async def test_a_call_that_awaits_approval_shows_as_it_is(scene, discord, rig):
    await scene.start()
    await ask_approval(rig, f"discord:{GENERAL}")
    (shown,) = discord.texts()
    assert shown.replace("\u200b", "") == f"```\n{CALL}\n```" and shown.count("```") == 2
