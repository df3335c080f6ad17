import pytest
from aiohttp import web

from midwatch import Attachment, Reply
from midwatch.channels.slack import rich_text
from midwatch.core.rules import Notices
from tests.channels.slack.support import idle
from tests.channels.slack.workspace import BOT, DM, ROOM, leaves
from tests.channels.support import CALL, ask_approval

POST = "chat.postMessage"


def test_markdown_becomes_rich_text():
    source = "# Hi\n中**粗**文 [a](https://a.org) https://b.org/x.\n```py\nx < 1\n```\n> `q`"
    (block,) = rich_text.styled(source)["blocks"]
    section, code, quote = block["elements"]
    assert [
        (run["text"], run.get("url"), *run.get("style", ())) for run in section["elements"]
    ] == [
        ("Hi", None, "bold"),
        ("\n中", None),
        ("粗", None, "bold"),
        ("文 ", None),
        ("a", "https://a.org"),
        (" ", None),
        ("https://b.org/x", "https://b.org/x"),
        (".\n", None),
    ]
    assert code == {
        "type": "rich_text_preformatted",
        "elements": [{"type": "text", "text": "x < 1"}],
    }
    assert quote["type"] == "rich_text_quote" and quote["elements"][0]["style"] == {"code": True}


async def test_case_16_refused_blocks_go_as_plain_text(rig, slack, start):
    await start()
    rig.reply = lambda _: "**<!channel>** " + "&" * 1_000
    slack.faults[POST] = lambda given: "invalid_blocks" if "blocks" in given else None
    slack.add(DM, "hi")
    (message,) = await rig.until_states("answered")
    sent = slack.space.ours(DM)
    assert [part.receipt for part in message.replies] == [f"{DM}:{each['ts']}" for each in sent]
    assert len(sent) == 2 and not leaves(sent[0]) and await slack.pings() == []


async def test_case_7_a_lost_answer_is_settled_by_reading_the_thread(rig, slack, start):
    await start()
    slack.once(POST, "lose")
    slack.add(ROOM, f"<@{BOT}> hi")
    (message,) = await rig.until_states("answered")
    (sent,) = slack.space.ours(ROOM)
    assert message.replies[0].receipt == f"{ROOM}:{sent['ts']}" and slack.calls.count(POST) == 1


async def test_case_8_a_reply_outlasts_two_minutes_of_503(rig, slack, clock, start):
    channel = await start()
    await channel.preview(channel.address(f"slack:{DM}"), "re: hi", None)  # not to be taken for it
    slack.fault = "outage"
    slack.add(DM, "hi")
    await idle(clock, 120)
    slack.fault = None
    await rig.until_states("answered")
    assert await slack.replies() == ["re: hi", "re: hi"] and len(rig.turns) == 1


@pytest.mark.parametrize("doubt", ["no metadata", "no scope"])
async def test_a_repeat_is_marked_if_reading_back_proves_nothing(rig, slack, start, doubt):
    await start()
    slack.space.keeps_metadata = doubt != "no metadata"
    slack.once("conversations.history", "missing_scope" if doubt == "no scope" else None)
    slack.once(POST, "lose")
    slack.add(DM, "hi")
    await rig.until_states("answered")
    assert await slack.replies() == ["re: hi", f"{Notices().repeat}\nre: hi"]


async def test_a_file_whose_answer_is_lost_shows_once(rig, slack, start):
    await start()
    rig.reply = lambda _: Reply("", [Attachment("a.txt", b"abc")])
    slack.once("files.getUploadURLExternal", "outage")
    slack.once("files.completeUploadExternal", "lose")
    slack.space.scan_s = 20
    slack.add(DM, "hi")
    (message,) = await rig.until_states("answered")
    (sent,) = slack.space.ours(DM)
    assert message.replies[0].receipt == f"{DM}:{sent['ts']}" and not sent["text"]


async def test_each_failure_has_its_meaning(rig, slack, start):
    channel = await start()
    sends, send = [], channel.send
    channel.send = lambda *given: sends.append(given) or send(*given)
    slack.add(DM, "hi")
    await rig.until_states("answered")
    for fault, kind in [
        ("invalid_auth", "refused"),
        ("limit", "limited"),
        ("is_archived", "unreachable"),
        ("msg_too_long", "rejected"),
        ("internal_error", "unknown"),
        (web.Response(status=404, text="no such page"), "refused"),
        (web.Response(text="hello"), "unknown"),
        (web.Response(text="{", content_type="application/json"), "unknown"),
        (web.json_response([1]), "unknown"),
        (web.json_response({"ok": True}), "unknown"),
    ]:
        slack.once(POST, fault)
        assert (await send(*sends[0])).kind == kind, fault


async def test_a_call_that_awaits_approval_shows_as_it_is(rig, slack, start):
    await start()
    await ask_approval(rig, f"slack:{DM}")
    assert await slack.replies() == [CALL] and not leaves(slack.space.ours(DM)[0])
