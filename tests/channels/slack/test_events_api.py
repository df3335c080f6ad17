import json

import pytest

from tests.channels.slack.events import SECRET, signed
from tests.channels.slack.support import idle
from tests.channels.slack.workspace import ANN, BOT, DM, ROOM
from tests.channels.support import second_inbox


@pytest.fixture
async def call(rig, slack, clock, start):
    slack.by_socket = False
    channel = await start()

    async def call(payload, secret=SECRET, age_s=0, **more):
        body = json.dumps(payload)
        headers = signed(body, clock.now_ms() // 1000 - age_s, secret) | more
        return await channel.hook(headers, body.encode(), rig.parts.inboxes["slack"])

    return call


async def test_only_a_fresh_signed_call_is_heeded(rig, call):
    check = {"type": "url_verification", "challenge": "abc"}
    assert await call(check) == {"challenge": "abc"}
    for wrong in (
        {"secret": "another"},
        {"age_s": 301},
        {"age_s": -301},
        {"X-Slack-Signature": "v0=é"},
        {"X-Slack-Request-Timestamp": "9" * 400},
    ):
        assert await call(check, **wrong) == 401
    assert await rig.all() == []


async def test_case_5_a_call_marked_as_a_retry_runs_one_turn(rig, clock, call):
    ts = f"{clock.now_ms() // 1000}.999999"
    payload = {"event": {"type": "message", "channel": DM, "user": ANN, "text": "hi", "ts": ts}}
    for attempt in "13":
        assert await call(payload, **{"X-Slack-Retry-Num": attempt}) == 200
        await rig.until_states("answered")
        await idle(clock, 360)
    assert len(rig.turns) == 1


async def test_calls_that_never_come_are_made_up_for_and_reported(rig, slack, clock, call):
    slack.events.is_on = False
    clock.skip(20)
    slack.add(DM, "anyone?")
    await rig.until_states("answered", within_s=70)
    await idle(clock, 100)
    (problem,) = rig.parts.routes.channels["slack"].problems()
    assert "Event Subscriptions" in problem.detail and "channel-down" in await rig.problems()
    await call({"event": slack.space.chats[DM][0] | {"channel": DM}})
    assert rig.parts.routes.channels["slack"].problems() == []


async def test_another_node_knows_a_thread_that_began_after_its_start(rig, slack, call):
    slack.events.is_on, inbox = False, await second_inbox(rig, "slack")
    root = slack.add(ROOM, f"<@{BOT}> hello")
    await call({"event": slack.space.chats[ROOM][-1] | {"channel": ROOM}})
    slack.add(ROOM, "and then?", thread_ts=root)
    event = next(each for each in slack.space.chats[ROOM] if each["text"] == "and then?")
    body = json.dumps({"event": event | {"channel": ROOM}})
    headers = signed(body, slack.clock.now_ms() // 1000, SECRET)
    assert await rig.parts.routes.channels["slack"].hook(headers, body.encode(), inbox) == 200
    await rig.until_states("answered", "answered")
