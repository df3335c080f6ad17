import pytest

from midwatch import Attachment
from midwatch.core.errors import ConfigError, InvalidInput
from midwatch.store.accept import BOT_HOPS
from tests.channels.discord.world import BOT, BOT_ROLE, ECHO, GENERAL, STRANGER
from tests.support.rig import Rig, failing


async def test_in_a_server_only_what_addresses_the_bot_is_answered(scene, rig, discord):
    await scene.start()
    await discord.post("chatter " * 100)
    await discord.post("joined", type=7)
    await discord.ask(f"ask <@{STRANGER}>")
    await rig.until_states("silent", "answered")
    await discord.post(f"<@&{BOT_ROLE}> by role")
    ours = discord.written()[0]["id"]
    await discord.post("a quiet reply", reply_to=ours, allowed={})
    await discord.post("a bot's quiet reply", who=ECHO, reply_to=ours, allowed={})
    await discord.post("in its thread", thread := discord.add_thread(owner=BOT))
    chatter, *_, last = await rig.until_states("silent", *["answered"] * 3, "silent", "answered")
    said = {turn.text: turn.quoted for turn in rig.turns}
    assert said == {
        "ask @user202": "",
        "by role": "",
        "a quiet reply": "re: ask @user202",
        "in its thread": "",
    }
    assert len(chatter.text) == 200 and last.conversation == f"discord:{GENERAL}:{thread}"


async def test_forwards_stickers_and_embeds_are_described(scene, rig, discord):
    await scene.start('allow = ["*"]\ngroups = "all"')
    await discord.post("", message_snapshots=[{"message": {"content": "look"}}])
    await discord.post("", sticker_items=[{"name": "wave"}])
    await discord.post("", embeds=[{"title": "Build", "description": "failed"}], webhook_id="5")
    await rig.until_states(*["answered"] * 3)
    assert [t.text for t in rig.turns] == ["[forwarded: look]", "[sticker wave]", "Build\nfailed"]


async def test_a_malformed_event_is_stored_once_and_blocks_nothing(scene, rig, discord):
    await scene.start()
    await discord.gateway.sockets()[0].send_str("{not json")
    await discord.ask("odd", content=None)
    await discord.ask("half \ud83d pair")
    await rig.clock.run(15)
    assert await rig.states() == ["rejected", "rejected", "answered"] and not scene.problems()


@pytest.mark.parametrize("is_deleted", [False, True])
async def test_an_expired_link_is_renewed(scene, rig, discord, is_deleted):
    await scene.start()
    message = discord.write(GENERAL, STRANGER, f"<@{BOT}> see", file=Attachment("a.txt", b"abc"))
    stale = [message["attachments"][0] | {"url": f"{discord.url}/cdn/0/a.txt"}]
    if is_deleted:
        discord.messages[GENERAL].clear()
    await discord.gateway.announce(message | {"attachments": stale})
    await rig.until_states("failed" if is_deleted else "answered")
    assert [turn.attachments[0].data for turn in rig.turns] == [b"abc"] * (not is_deleted)


@pytest.mark.parametrize("other_fails", [True, False])
async def test_case_17_two_echo_bots_stop(scene, rig, discord, tmp_path, other_fails):
    keys = 'allow = ["*"]\ngroups = "all"'
    (folder := tmp_path / "other").mkdir()
    other = Rig(folder, rig.clock)
    other.reply = failing if other_fails else lambda _: f"<@{BOT}> echo"
    rig.reply = lambda _: f"<@{ECHO}> echo"
    try:
        await other.start(f"[channels.discord]\n{discord.keys(ECHO)}{keys}")
        await scene.start(keys)
        await discord.post("go")
        await scene.pass_time(200)
        said = len(discord.messages[GENERAL])
        await scene.pass_time(100)
        assert len(discord.messages[GENERAL]) == said <= 1 + 2 * (BOT_HOPS + 1)
        assert await discord.pings() == []
        if other_fails:  # the person is told, and our bot is not
            assert [text[:5] for text in discord.texts(who=ECHO)] == ["Sorry"]
    finally:
        await other.close()


async def test_case_17_a_person_s_stop_needs_no_mention_and_no_model(scene, rig, discord):
    await scene.start()
    await discord.post("/stop")
    await discord.ask("go on", who=ECHO)
    await rig.clock.run(2)
    assert discord.texts() == ["Stopped."] and rig.turns == []


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('token = "Bot abcdefghij"', "token alone"),
        ('token = "abcdefghij"\nallow = ["alice"]', "numeric user ids"),
        ('token = "abcdefghij"\napi_url = "http://127.0.0.1/api/v10"', "before the version"),
    ],
)
async def test_mistakes_in_the_config_name_their_fix(rig, discord, keys, said):
    local = f'\napi_url = "{discord.url}/api"' * ("api_url" not in keys)
    with pytest.raises(ConfigError, match=said):
        await rig.start(f"[channels.discord]\n{keys}{local}")


async def test_conversations_are_named_by_ids(scene):
    await scene.start()
    assert scene.channel.address("discord:1:2").chat == "discord:1"
    with pytest.raises(InvalidInput, match="CHANNEL_ID"):
        scene.channel.address("discord:#general")
