import pytest

from midwatch.channels.matrix import events, timeline
from midwatch.channels.matrix.reading import Policy, Reader
from midwatch.channels.web import CallFailed
from tests.channels.matrix.stubs import ADA, ME, ROOM, Scripted, moved, said


async def read(event):
    members = {ME: {"display_name": "Bot"}, ADA: {}, "@c:x.org": {}}
    api = Scripted(joined_members={"joined": members})
    return await Reader(api, Policy("m", frozenset("*"), frozenset(), True), ME).read(ROOM, event)


@pytest.mark.parametrize(
    ("event", "text"),
    [
        (said("Bot: /stop", {"m.mentions": {"user_ids": [ME]}}), "/stop"),
        (said(f"ask {ME}.", {"m.mentions": {}}), f"ask {ME}."),
        (said("Bot: hi", {"formatted_body": '<a href="https://matrix.to/#/%40me%3Ax.org">'}), "hi"),
    ],
)
async def test_each_form_of_mention_counts(event, text):
    (message,) = await read(event)
    assert (message.verdict, message.text, message.envelope.reply_to) == (None, text, "$e")


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (said(f"{ME}.uk " + "x" * 500), "not addressed"),
        (said(f"> <@c:x.org> {ME}\n\nhm", {"m.relates_to": {"m.in_reply_to": {}}}), "not addr"),
        (said(ME, {"m.relates_to": {"rel_type": "m.replace", "event_id": "$a"}}), "an edit"),
        (said(ME, {"msgtype": "m.notice"}), "a notice"),
        (said("", unsigned={"redacted_because": {}}), "deleted"),
    ],
)
async def test_what_needs_no_answer_is_recorded_in_brief(event, reason):
    (message,) = await read(event)
    assert message.verdict.state == "silent" and reason in message.verdict.reason
    assert len(message.text) <= 200


@pytest.mark.parametrize("odd", [{"content": []}, {"event_id": 7}, {"sender": None}])
async def test_a_malformed_event_is_recorded_as_rejected(odd):
    (message,) = await read(said(ME) | odd)
    assert message.verdict.state == "rejected" and message.key


async def test_case_17_our_own_are_dropped_and_another_gateway_is_a_bot():
    assert await read(said(ME, sender=ME)) == []
    assert await read(said(ME, {"msgtype": "m.server_notice"})) == []
    assert (await read(said(ME, {events.SEND_FIELD: "abc"})))[0].origin == "bot"


def test_a_file_s_body_is_its_name_or_its_caption():
    bare, more = said("a.png", {"msgtype": "m.image"}), {"msgtype": "m.image", "filename": "a.png"}
    assert [events.text(each) for each in (bare, said("look", more))] == ["", "look"]
    assert [events.files(each)[0].name for each in (bare, said("look", more))] == ["a.png"] * 2


async def new(shown, pages=(), since="s1"):
    reading = timeline.Timeline(ROOM, ME, since, 10, is_joined=True)
    shown = {"events": shown, "limited": bool(pages), "prev_batch": "p"}
    found = await reading.read(Scripted(messages=list(pages)), shown, lambda: None)
    return [each["content"]["body"] for each in found if events.is_written(each)], reading.lacking


async def test_only_what_was_said_in_the_bot_s_time_is_new():
    shown = [said("a"), moved("join", "leave"), said("b"), moved("leave", "join"), said("c")]
    assert await new([*shown, moved("join", "join"), said("d")]) == (["a", "c", "d"], "")


async def test_a_slow_clock_elsewhere_loses_nothing_that_the_token_shows_to_be_new():
    shown = [said("late", origin_server_ts=1)]
    assert [(await new(shown, since=since))[0] for since in ("s1", "")] == [["late"], []]


async def test_an_empty_page_is_not_the_end():
    pages = [{"chunk": [], "end": "q"}, {"chunk": [said("b"), said("a")]}]
    assert await new([said("c")], pages) == (["a", "b", "c"], "")


async def test_a_gap_is_waited_for_or_owned_up_to(monkeypatch):
    with pytest.raises(CallFailed):
        await new([said("c")], [CallFailed("limited", "HTTP 429")])
    assert await new([said("c")], [CallFailed("unreachable", "HTTP 403")]) == (["c"], "HTTP 403")
    monkeypatch.setattr(timeline, "MOST_PAGES", 1)
    assert "pages" in (await new([], [{"chunk": [], "end": "q"}]))[1]


async def test_a_third_member_who_has_left_was_in_no_direct_chat():
    api = Scripted(joined_members={"joined": {ME: {}, ADA: {}}})
    reader = Reader(api, Policy("m", frozenset(), frozenset(), False), ME)
    (message,) = await reader.read(ROOM, said("/approve_1", sender="@eve:x.org"))
    assert not message.envelope.direct
