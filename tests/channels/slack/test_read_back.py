import pytest
from aiohttp import web

from midwatch.channels.slack.read_back import SlackReadBackSettings
from midwatch.core.errors import Unavailable
from tests.channels.slack.fake import WITNESS_TOKEN
from tests.channels.slack.workspace import ANN, BOT, BOT_ID, ROOM


@pytest.fixture
async def reader(slack, clock):
    reader = SlackReadBackSettings(token=WITNESS_TOKEN, api_url=f"{slack.url}/api").build(clock)
    await reader.open()
    yield reader
    await reader.close()


async def test_it_sees_new_replies_in_old_threads_and_no_previews(slack, clock, reader):
    old = slack.add(ROOM, "old")
    clock.skip(7 * 86_400)
    since_ms, slack.space.page = clock.now_ms(), 1
    asked = slack.add(ROOM, f"<@{BOT}> hi", thread_ts=old)
    slack.add(ROOM, "pinned", subtype="pinned_item")
    slack.add(ROOM, "Onc", BOT, bot_id=BOT_ID, metadata={"event_type": "midwatch_preview"})
    said = slack.add(ROOM, "hello", BOT, bot_id=BOT_ID)
    found = await reader.since(ROOM, since_ms)
    assert [(s.id, s.sender, s.by_person, s.thread, s.mentions) for s in found] == [
        (f"{ROOM}:{asked}", ANN, True, old, {BOT}),
        (f"{ROOM}:{said}", BOT, False, "", set()),
    ]
    assert set(slack.calls) == {"conversations.history", "conversations.replies"}


async def test_it_raises_rather_than_give_a_short_list(slack, clock, reader):
    since_ms = clock.now_ms()
    slack.add(ROOM, "reply", thread_ts=slack.add(ROOM, "first"))
    cut = web.json_response({"ok": True, "messages": [], "has_more": True})
    for fault in ("limit", "missing_scope", "not_in_channel", cut):
        slack.once("conversations.replies", fault)
        with pytest.raises(Unavailable) as raised:
            await reader.since(ROOM, since_ms)
        assert raised.value.kind != "refused" or raised.value.status  # else: "no path to Slack"
