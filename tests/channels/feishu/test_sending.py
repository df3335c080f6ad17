import pytest

from midwatch import Attachment, Reply
from midwatch.channels.feishu import parts
from midwatch.core.rules import Notices
from tests.channels.feishu.rest import DIRECT, GROUP, error

TABLE = "| a | b |\n|---|---|\n| 1 | 2 |\n\n"


@pytest.mark.parametrize(("tables", "kind"), [(5, "interactive"), (6, "text")])
async def test_case_16_a_rejected_card_goes_as_text_with_that_receipt(feishu, rig, tables, kind):
    rig.reply = lambda _: TABLE * tables
    feishu.write("report")
    assert await feishu.outcomes() == [("report", "answered")]
    (shown,), (message,) = feishu.ours(), await rig.all()
    assert (shown["msg_type"], feishu.shown(shown)) == (kind, (TABLE * tables).strip())
    assert [part.receipt for part in message.replies] == [shown["message_id"]]


@pytest.mark.parametrize(
    ("reply", "arrived", "copies"),
    [("**card**", True, 1), ("text", True, 1), ("**card**", False, 1), (TABLE * 6, True, 1)],
    ids=["card", "text", "absent", "fallback"],
)
async def test_after_the_uuid_s_hour_the_chat_is_read(feishu, rig, clock, reply, arrived, copies):
    rig.reply = lambda _: reply
    feishu.fault = "lose" if arrived else "outage"
    feishu.write("one")
    await clock.run(0)
    await rig.crash()
    feishu.fault = None
    clock.skip(3_700)
    await feishu.restart()
    assert await feishu.outcomes() == [("one", "answered")]
    assert await feishu.replies() == [reply.strip()] * copies
    assert (await rig.all())[0].replies[0].receipt == feishu.ours()[0]["message_id"]


async def test_after_the_hour_what_cannot_be_told_apart_is_marked(feishu, rig, clock):
    feishu.fault = "lose"
    await rig.parts.intake.post(f"feishu:{DIRECT}", "news", key=None, attachments=())
    await clock.run(0)
    await rig.crash()
    clock.skip(3_700)
    await feishu.restart()
    await feishu.outcomes()
    assert await feishu.replies() == ["news", f"{Notices().repeat}\n\nnews"]


@pytest.mark.parametrize(
    ("code", "status", "state"),
    [
        (230020, 400, "pending"),
        (99991400, 400, "pending"),
        (99991672, 400, "pending"),
        (230049, 400, "unknown"),
        (230002, 400, "dead"),
        (230022, 200, "dead"),
    ],
)
async def test_what_each_code_means(feishu, rig, clock, code, status, state):
    feishu.broken["POST .*/reply"] = lambda: error(code, status=status)
    feishu.write("one")
    await clock.run(0)
    part = (await rig.all())[0].replies[0]
    assert part.state == state and str(code) in part.error


async def test_posts_reach_threads_and_a_recalled_question_is_still_answered(feishu, rig):
    root = feishu.write("topic", GROUP)
    await rig.parts.intake.post(f"feishu:{GROUP}:{root}", "news", key=None, attachments=())
    await feishu.outcomes()
    rig.reply = lambda _: feishu.recall(asked) or "late"
    asked = feishu.write("one")
    await feishu.outcomes()
    assert [(feishu.shown(each), each.get("thread_id")) for each in feishu.ours()] == [
        ("news", feishu.items[root]["thread_id"]),
        ("late", None),
    ]


async def test_an_image_that_is_refused_goes_as_a_file(feishu, rig):
    files = [Attachment("a.png", data, "image/png") for data in (b"\x89PNG", b"odd")]
    rig.reply = lambda _: Reply("", files)
    feishu.write("draw")
    await feishu.outcomes()
    assert [each["msg_type"] for each in feishu.ours()] == ["image", "file"]


def test_a_card_fits_however_much_is_escaped_and_pings_nobody():
    for part in parts.split(Reply('# t\n"\\<at id=all>' * 4_000)):
        card = parts.card("一" * 180 + part.text, "label")
        assert len(parts.form("", card.content).content.encode()) < 29_000
        assert "<at" not in card.content


def test_an_image_in_a_card_becomes_a_link_except_in_code():
    assert '"[a](http://x) `![b](y)`"' in parts.card("![a](http://x) `![b](y)`", "label").content
