"""Matrix's own traps, on a real Synapse. A room is slow to make, so each test tells a story."""

import pytest

from midwatch.channels import Arrival
from midwatch.channels.matrix import api, content, receiver
from midwatch.channels.matrix.api import Homeserver
from midwatch.channels.matrix.read_back import MatrixReadBack
from midwatch.conformance.bench import NAME
from midwatch.core.errors import Unavailable
from tests.channels.matrix.platform import error

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(api, "PAGE_EVENTS", 2)
    monkeypatch.setattr(receiver, "_BATCH", 2)
    monkeypatch.setattr(receiver, "_FILTER", receiver._FILTER.replace('"limit": 20', '"limit": 2'))


def once(word, answer):
    answers = [answer]
    return lambda request, _: answers.pop() if answers and word in request.path_qs else None


async def outcomes(bench, count):
    return [(each.text, each.state) for each in await bench.settled(count)]


async def test_case_4_a_limited_sync_s_gap_is_filled_in_order(bench, platform):
    await platform.say("before the first start")
    await bench.start()
    await platform.say("0")
    await bench.settled(1)
    await bench.crash()
    for text in "12345":
        await platform.say(text)
    platform.meddle = once("/messages", error(502, "M_UNKNOWN"))
    await bench.start()
    await bench.ends_with(*"012345")

    await bench.crash()  # and a token that the server no longer knows
    await platform.say("6")
    platform.meddle = once("since=", error(400, "M_UNKNOWN"))
    await bench.start()
    assert await outcomes(bench, 8) == [(text, "answered") for text in (*"012345", "last", "6")]


async def test_case_4_a_room_begun_in_downtime_is_answered_from_the_invitation(bench, platform):
    ada, agent = platform.person, platform.agent
    await bench.start()
    await platform.say("0")
    await bench.settled(1)
    await bench.crash()
    await platform.say("too late")
    await ada.do(platform.chat, "kick", user_id=agent.id)
    await ada.say(room := await ada.create(), "history")
    await ada.do(room, "invite", user_id=agent.id)
    for text in "123":
        await ada.say(room, text)
    platform.meddle = lambda request, _: error(502, "M") if request.path.endswith("/join") else None
    await bench.start()
    assert (await outcomes(bench, 2))[1] == ("too late", "rejected")
    await bench.crash()  # with the invitation behind the token, and not yet accepted
    platform.meddle = lambda *_: None
    await bench.start()
    assert (await outcomes(bench, 5))[2:] == [(text, "answered") for text in "123"]
    assert [each["body"] for each in await platform.sent(room)] == ["re: 1", "re: 2", "re: 3"]
    assert list(bench.service.parts.inboxes[NAME].cursors) == ["sync"]


async def test_a_stranger_s_invitation_is_recorded_and_declined(bench, platform):
    await bench.start()
    await (eve := platform.stranger).register()
    room = await eve.create(platform.agent)
    (record,) = await bench.settled(1)
    assert record.state == "rejected" and f"{eve.id} is not in" in record.reason

    async def is_declined():
        return (await eve.events(room))[-1]["content"].get("membership") == "leave"

    await bench.until(is_declined)
    assert not any(request.path.endswith("/join") for request in platform.requests)


async def test_an_encrypted_room_is_told_so_once_and_gets_nothing_else(bench, platform):
    ada, room, megolm = platform.person, platform.chat, {"algorithm": "m.megolm.v1.aes-sha2"}
    await platform.admit(platform.stranger)
    await ada.call("PUT", f"/rooms/{room}/state/m.room.encryption", megolm)
    await bench.start()
    for user, count in ((platform.stranger, 1), (ada, 3), (ada, 4)):
        await user.put(room, megolm | {"ciphertext": "AwgA"}, "m.room.encrypted")
        assert len(messages := await bench.settled(count)) == count
    assert [each.state for each in messages] == ["rejected", "rejected", "answered", "rejected"]
    await bench.service.parts.intake.post(f"{NAME}:{room}", "private", key=None, attachments=())
    assert "encrypted" in messages[0].reason and "encrypted" in (await bench.settled(5))[4].reason
    assert await bench.texts() == [content.NO_ENCRYPTION]


async def test_in_a_group_mentions_replies_and_the_bot_s_threads_are_answered(bench, platform):
    ada, room = platform.person, platform.chat
    await bench.start()
    await platform.say("direct")
    (first,) = await bench.settled(1)
    await platform.admit(platform.stranger)
    root = await ada.say(room, "chatter")
    thread = content.relation(root)
    await ada.say(room, "more chatter", thread)
    await ada.say(room, "**help**", thread | {"m.mentions": {"user_ids": [platform.agent.id]}})
    await bench.settled(4)
    await ada.say(room, "and then?", thread)
    await bench.settled(5)
    reply = await ada.say(room, "why?", content.relation("", first.replies[0].receipt))
    messages = await bench.settled(6)
    assert [each.state for each in messages[1:]] == ["silent"] * 2 + ["answered"] * 3
    assert messages[4].conversation == f"{NAME}:{room}:{root}"
    assert bench.turns[-1].quoted == "re: direct"
    _, helped, _, last = await platform.sent()
    assert helped["formatted_body"] == "<p>re: <strong>help</strong></p>"
    assert helped["m.relates_to"]["event_id"] == root
    assert last["m.relates_to"] == {"m.in_reply_to": {"event_id": reply}}


async def test_case_7_a_lost_answer_is_settled_from_another_device(bench, platform):
    def withhold(request, _):
        return error(502, "M_UNKNOWN") if "senders" in request.path_qs else None

    await bench.start()
    channel = bench.service.parts.routes.channels[NAME]
    await channel.preview(channel.address(f"{NAME}:{platform.chat}"), "re: one", None)
    platform.fault, platform.meddle = "lose", withhold
    await platform.say("one")
    await platform.wait_for(
        lambda: any(withhold(each, b"") is not None for each in platform.requests)
    )
    await bench.crash()
    old, platform.agent.token = platform.agent.token, await platform.agent.new_device()
    bench.file.write_text(bench.file.read_text().replace(old, platform.agent.token))
    platform.meddle = lambda *_: None
    await bench.start()
    (message,) = await bench.settled(1)
    assert [each["msgtype"] for each in await platform.sent()] == ["m.notice", "m.text"]
    assert (
        message.replies[0].receipt == (await platform.person.events(platform.chat))[-1]["event_id"]
    )

    await platform.agent.call("POST", "/logout", {})
    await platform.say("two")
    await bench.until(bench.problems)
    assert "channel-refused" in (problem := (await bench.problems())[0]) and "token" in problem


async def test_reading_back_pages_and_owns_up_to_what_it_cannot_see(platform):
    ada, room, eve = platform.person, platform.chat, platform.stranger
    root = await ada.say(room, "one")
    said = [root, *[await ada.say(room, ada.id, content.relation(root)) for _ in range(2)]]
    await eve.register()
    await (reading := MatrixReadBack(Homeserver(platform.url, eve.token))).open()
    try:
        with pytest.raises(Unavailable, match="M_FORBIDDEN"):
            await reading.since(room, 0)
        await ada.do(room, "invite", user_id=eve.id)
        await eve.do(room, "join")
        first, second, *seen, last = await reading.since(room, 0)
        assert [each.id for each in seen] == said
        arrivals = [each.sender for each in (first, second, last) if isinstance(each, Arrival)]
        assert arrivals == [ada.id, platform.agent.id, eve.id]
        assert (seen[2].thread, seen[2].mentions) == (root, {ada.id})
        hidden = {"history_visibility": "joined"}
        await ada.call("PUT", f"/rooms/{room}/state/m.room.history_visibility", hidden)
        with pytest.raises(Unavailable, match="hides its history"):
            await reading.since(room, 0)
        await eve.do(room, "leave")
        with pytest.raises(Unavailable, match="not in the room"):
            await reading.since(room, 0)
    finally:
        await reading.close()
    assert not any("/sync" in request.path for request in platform.requests)
