import pytest

from midwatch.channels.feishu import frames
from tests.channels.feishu.rest import BOT, DIRECT, GROUP, error


async def test_case_16_a_redelivery_six_hours_and_a_restart_later_runs_no_turn(feishu, rig, clock):
    feishu.write("one")
    assert await feishu.outcomes() == [("one", "answered")]
    await rig.crash()
    clock.skip(6 * 3_600)
    feishu.broken["GET .*/messages[?]"] = lambda: error(230027)  # so that only the push brings it
    await feishu.restart()
    await feishu.redeliver()
    assert await feishu.outcomes() == [("one", "answered")] and len(rig.turns) == 1
    assert len({event["header"]["event_id"] for event in feishu.acked}) == 2


async def test_a_group_gets_answers_to_mentions_replies_and_follow_ons(feishu, rig):
    chatter = feishu.write("x" * 300, GROUP)
    feishu.write("@_user_1 ask @_user_2 now", GROUP, mentions=[BOT, "ou_ann"])
    await feishu.outcomes()
    feishu.write("why?", GROUP, parent=feishu.ours()[0]["message_id"])
    feishu.write("aside", GROUP, parent=chatter, in_thread=True)
    feishu.write("@_user_1 look", GROUP, parent=chatter, mentions=[BOT])
    feishu.write("and this", GROUP, parent=chatter)
    assert await feishu.outcomes() == [
        ("x" * 200, "silent"),
        ("ask @ann now", "answered"),
        ("why?", "answered"),
        ("aside", "silent"),
        ("look", "answered"),
        ("and this", "answered"),
    ]
    assert {turn.text: turn.quoted for turn in rig.turns}["why?"] == "re: ask @ann now"
    assert rig.turns[-1].conversation == f"feishu:{GROUP}:{chatter}"
    assert feishu.ours()[-1]["thread_id"] == feishu.items[chatter]["thread_id"]


async def test_rich_text_comes_as_markdown_with_its_images(feishu, rig):
    feishu.files["img_1"] = (None, b"pixels")
    line = [
        {"tag": "at", "user_id": "@_user_1"},
        {"tag": "text", "text": "see", "style": ["bold"]},
        {"tag": "a", "text": "this", "href": "https://example.org"},
    ]
    rest = [
        {"tag": "code_block", "language": "C", "text": "f()"},
        {"tag": "img", "image_key": "img_1"},
    ]
    feishu.write({"title": "T", "content": [line, rest]}, kind="post", mentions=[BOT])
    feishu.write({"file_key": "gone", "file_name": "a.txt"}, kind="file")
    assert await feishu.outcomes() == [
        ("T\n**see**[this](https://example.org)\n```c\nf()\n```", "answered"),
        ("", "failed"),
    ]
    assert [(file.data, file.media_type) for file in rig.turns[0].attachments] == [
        (b"pixels", "image/jpeg")
    ]


async def test_an_event_in_many_frames_is_joined(feishu):
    feishu.write("first")
    await feishu.outcomes()
    feishu.write(long := "".join(f"汉{n}" for n in range(3_000)))
    assert (await feishu.outcomes())[1] == (long, "answered") and len(feishu.acked) == 2


async def test_what_is_malformed_is_stored_as_rejected_and_blocks_nothing(feishu, rig):
    header = {"event_type": "im.message.receive_v1"}
    await feishu.sockets[0].send_bytes(b"\xff\xff\xff")
    for event in ({"header": header, "event": {"message": 1}}, [], None):
        feishu.push(event)
    feishu.push({"header": {"event_type": "im.message.message_read_v1"}, "event": {}})
    feishu.write("{not json", kind="post")
    feishu.write("fine")
    assert [state for _, state in await feishu.outcomes()] == [*["rejected"] * 5, "answered"]
    assert len(feishu.acked) == 6 and "cannot be read" in (await rig.all())[0].reason


async def test_a_connection_that_stops_answering_pings_is_replaced(feishu, clock):
    (first,), feishu.is_ponging = feishu.sockets, False
    clock.skip(70)
    await clock.run(0)
    assert feishu.pings_got == 2 and not feishu.problems()
    clock.skip(85)
    await clock.run(15)
    assert "channel-down" in feishu.problems() and first not in feishu.sockets
    feishu.is_ponging = True
    clock.skip(60)
    await clock.run(0)
    assert not feishu.problems()


async def test_a_wrong_secret_is_named(unattached, rig):
    unattached.secret = "another"
    await unattached.attach(rig)
    assert "channel-refused" in unattached.problems() and "app_secret" in unattached.problems()


async def test_too_many_connections_is_named_and_the_ticket_is_not(unattached, rig):
    said = {"handshake-status": "514", "handshake-autherrcode": "1000040350"}
    unattached.broken["/ws"] = lambda: error(1, headers=said)
    await unattached.attach(rig)
    assert "too many" in unattached.problems() and "ticket" not in unattached.problems()


async def test_the_token_is_renewed_early_and_when_it_is_revoked(feishu, clock):
    clock.step_wall(7_000)
    feishu.write("one", DIRECT)
    await feishu.outcomes()
    assert len(feishu.tokens) == 2
    feishu.tokens.clear()
    feishu.write("two", DIRECT)
    assert await feishu.outcomes() == [("one", "answered"), ("two", "answered")]


def test_frames_are_byte_for_byte_those_of_lark_oapi():
    """The bytes were made by lark-oapi 1.7.5."""
    assert frames.ping(7).hex() == "08001000180720002a0c0a0474797065120470696e67"
    event = frames.Frame.FromString(
        bytes.fromhex("08011002180720012a0d0a047479706512056576656e7442027b7d4a016e")
    )
    assert frames.Joiner().whole(event) == b"{}" and frames.headers(event) == {"type": "event"}
    assert frames.answer(event, 200, 5).hex() == (
        "08011002180720012a0d0a047479706512056576656e742a0b0a0662697a"
        "5f7274120135420d7b22636f6465223a203230307d4a016e"
    )


def test_an_impossible_part_is_refused():
    said = [{"key": "sum", "value": "2"}, {"key": "seq", "value": "2"}]
    with pytest.raises(ValueError, match="part 2 of 2"):
        frames.Joiner().whole(frames.Frame(headers=said))
