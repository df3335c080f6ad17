import asyncio
import json

import pytest

from midwatch.core.rules import Notices
from tests.relay.support import FIRST_PROVISIONAL, config, is_write, outage, posts, states
from tests.support.telegram import TOKEN, error

MARK = Notices().repeat


def limited(call):
    return error(429, "Too Many Requests", retry_after=6) if is_write(call) else None


async def recover(telegram, clock):
    telegram.fault = lambda call: None
    await clock.run(20)


async def test_a_send_is_stored_first_and_the_agent_gets_telegrams_own_reply(
    relay, telegram, agent
):
    stored = []

    async def look(call):
        stored.extend(await posts(relay) if is_write(call) else ())

    telegram.fault = look
    params = {"chat_id": "1", "text": "*hi*", "parse_mode": "MarkdownV2", "not_invented_yet": [1]}
    assert [await agent.call("sendMessage", **params)] == list(telegram.shown.values())
    assert telegram.sent[0].params == params and stored == [("*hi*", "delivering")]
    assert await posts(relay) == [("*hi*", "answered")]


@pytest.mark.parametrize("code", [400, 401, 403])
async def test_a_permanent_error_is_the_agents_to_deal_with(relay, telegram, agent, clock, code):
    telegram.push("hello")
    await agent.take()
    telegram.fault = lambda call: error(code, "No", hint=1) if is_write(call) else None
    for _ in range(2):
        refusal = {"ok": False, "error_code": code, "description": "No", "parameters": {"hint": 1}}
        assert await agent.request("sendMessage", chat_id=1, text="hi") == (code, refusal)
    await recover(telegram, clock)
    assert telegram.shows() == [] and await states(relay) == ["running"]
    await agent.say("hi")
    assert [state for _, state in await posts(relay)] == ["rejected", "rejected", "answered"]


@pytest.mark.parametrize("fault", ["502", "429", "refused"])
async def test_through_an_outage_and_a_crash_sends_keep_their_order(
    relay, telegram, agent, clock, fault
):
    telegram.fault = outage if fault == "502" else limited
    if fault == "refused":
        await telegram.stop()
    began = clock.monotonic()
    given = [(await agent.say(text))["message_id"] for text in ("one", "two", "two")]
    assert len(set(given)) == 3 and all(FIRST_PROVISIONAL < each < 2**31 for each in given)
    assert clock.monotonic() == began
    await relay.crash()
    await relay.start()
    await clock.run(30)
    if fault == "refused":
        await telegram.start()
    await recover(telegram, clock)
    assert telegram.shows() == [f"one\n\n{MARK}" if fault == "502" else "one", "two", "two"]


async def test_a_provisional_id_works_for_edits_replies_deletions_and_buttons(
    relay, telegram, agent, clock
):
    telegram.fault = limited
    keys = {"inline_keyboard": [[{"text": "Yes", "callback_data": "yes"}]]}
    menu, gone = [(await agent.say(t, reply_markup=keys))["message_id"] for t in ("menu", "gone")]
    for text in ("m", "me", "menu!"):
        edited = await agent.call("editMessageText", chat_id=1, message_id=menu, text=text)
        assert (edited["message_id"], edited["text"]) == (menu, text)
    await agent.say("see", reply_parameters=json.dumps({"message_id": menu}))
    assert await agent.call("pinChatMessage", chat_id=1, message_id=menu) is True
    assert await agent.call("deleteMessage", chat_id=1, message_id=str(gone)) is True
    await recover(telegram, clock)
    assert telegram.shows() == ["menu!", "see"] and len(telegram.tries("editMessageText")) == 1
    real = next(iter(telegram.shown.values()))
    assert telegram.tries("pinChatMessage")[0].params["message_id"] == real["message_id"]

    await relay.crash()
    await relay.start()
    telegram.press(real, "yes")
    telegram.push("that one", reply_to_message=real)
    telegram.push("another chat's", chat=2, message_id=real["message_id"])
    press, reply, other = await agent.take()
    assert press["callback_query"]["message"]["message_id"] == menu
    assert reply["message"]["reply_to_message"]["message_id"] == menu
    assert other["message"]["message_id"] == real["message_id"]
    edited = await agent.call("editMessageText", chat_id=1, message_id=menu, text="done")
    assert edited == real | {"message_id": menu} and telegram.shows()[0] == "done"


async def test_a_slow_telegram_does_not_make_the_agent_time_out(relay, telegram, agent, clock):
    telegram.fault = lambda call: clock.sleep(9) if is_write(call) else None
    began = clock.monotonic()
    given = (await agent.say("slow"))["message_id"]
    assert clock.monotonic() - began < 5
    await recover(telegram, clock)
    await agent.call("editMessageText", chat_id=1, message_id=given, text="slow, once")
    assert telegram.shows() == ["slow, once"]


@pytest.mark.parametrize(
    ("params", "shown"),
    [
        ({"text": r"2 * 3 \= 6\.", "parse_mode": "MarkdownV2"}, "2 * 3 = 6."),
        ({"text": "<a href='t.me'>*</a> &lt; <x>", "parse_mode": "HTML"}, "(t.me) * < <x>"),
        ({"text": "late", "reply_to_message_id": 999}, "late"),
    ],
)
async def test_a_refusal_that_the_agent_never_saw_gets_a_plainer_form(
    relay, telegram, agent, clock, params, shown
):
    telegram.fault = limited
    await agent.call("sendMessage", chat_id=1, **params)
    await recover(telegram, clock)
    assert telegram.shows() == [shown]


async def test_what_cannot_be_delivered_after_all_is_a_dead_letter(relay, telegram, agent, clock):
    telegram.fault = limited
    first = (await agent.say("first"))["message_id"]
    await agent.call("editMessageText", chat_id=1, message_id=first, text="edited")
    await agent.say("reply", reply_to_message_id=first)
    telegram.fault = lambda call: error(403, "Forbidden") if call.text == "first" else None
    await clock.run(20)
    assert await posts(relay) == [("first", "failed"), ("edited", "failed"), ("reply", "answered")]
    await recover(telegram, clock)
    for message in (await relay.all())[:2]:
        await relay.store.retry(message.id)
    await clock.run(5)
    assert telegram.shows() == ["reply", "edited"]


async def test_files_and_albums_outlast_an_outage(relay, telegram, agent, clock):
    direct = await agent.upload("sendPhoto", {"photo": b"\x00one"}, chat_id="1")
    assert direct["result"]["photo"][0]["file_id"] == "up"
    telegram.fault = outage
    media = json.dumps([{"type": "photo", "media": f"attach://{name}"} for name in "ab"])
    album = await agent.upload("sendMediaGroup", {"a": b"A", "b": b"B"}, chat_id="1", media=media)
    await relay.crash()
    await relay.start()
    await recover(telegram, clock)
    _, sent, mark = telegram.sent
    assert sent.params == {
        "chat_id": "1",
        "media": media,
        "a": ("a.png", b"A"),
        "b": ("b.png", b"B"),
    }
    assert mark.text == MARK
    _, first, second, _ = telegram.shown
    await agent.call("deleteMessage", chat_id=1, message_id=album["result"][1]["message_id"])
    assert first in telegram.shown and second not in telegram.shown


async def test_a_lost_receipt_gives_a_marked_repeat_that_breaks_no_markup(
    relay, telegram, agent, clock
):
    telegram.fault = lambda call: "lose" if is_write(call) else None
    await agent.say("*hi*", parse_mode="MarkdownV2")
    await recover(telegram, clock)
    escaped = MARK.replace("[", r"\[").replace("]", r"\]").replace(".", r"\.")
    assert telegram.shows() == ["*hi*", f"*hi*\n\n{escaped}"]


async def test_or_is_held_if_the_operator_prefers_but_an_edit_is_repeated(
    rig, telegram, agent, clock
):
    await rig.start(config(telegram, channel='on_unknown = "hold"'))
    first = (await agent.say("first"))["message_id"]
    telegram.fault = lambda call: "lose" if is_write(call) else None
    await agent.call("editMessageText", chat_id=1, message_id=first, text="edited")
    await agent.say("second", chat=2)
    await recover(telegram, clock)
    assert (telegram.shows(1), telegram.shows(2)) == (["edited"], ["second"])
    assert [state for _, state in await posts(rig)] == ["answered", "answered", "held"]


async def test_an_agent_that_tries_again_after_we_died_on_it_makes_no_second_message(
    relay, telegram, agent, clock
):
    telegram.fault = lambda call: asyncio.Event().wait() if is_write(call) else None
    cut_off = asyncio.create_task(agent.request("sendMessage", chat_id=1, text="once"))
    await clock.run(1)
    cut_off.cancel()
    await clock.settle()
    await relay.crash()
    await relay.start()
    await recover(telegram, clock)
    again = await agent.say("once")
    assert list(telegram.shown) == [again["message_id"]]
    await agent.say("once")
    assert telegram.shows() == [f"once\n\n{MARK}", "once"]


async def test_equal_calls_at_one_time_are_two_messages(relay, telegram, agent):
    await asyncio.gather(*(agent.request("sendMessage", chat_id=1, text="ha") for _ in range(2)))
    assert telegram.shows() == ["ha", "ha"]


async def test_the_same_words_are_a_new_message_once_the_agent_has_moved_on(
    relay, telegram, agent, clock
):
    telegram.fault = lambda call: clock.sleep(1) if is_write(call) else None
    cut_off = asyncio.create_task(agent.request("sendMessage", chat_id=1, text="Done."))
    await clock.run(0.5)
    cut_off.cancel()
    await recover(telegram, clock)
    for text in ("Anything else?", "Done."):
        await agent.say(text)
    assert telegram.shows() == ["Done.", "Anything else?", "Done."]


async def test_a_call_that_always_fails_does_not_block_its_chat_for_ever(
    relay, telegram, agent, clock
):
    telegram.fault = lambda call: error(504, "Timeout") if "poison" in call.text else None
    for text in ("poison", "next"):
        await agent.say(text)
    await clock.run(300)
    assert await posts(relay) == [("poison", "held"), ("next", "answered")]


async def test_limits_on_some_chats_hold_up_no_other_and_a_forward_waits_for_its_source(
    relay, telegram, agent, clock
):
    telegram.fault = lambda call: limited(call) if is_write(call) and call.chat < 0 else None
    sent = [await agent.say("busy", chat=chat) for chat in (-1, -2)]
    assert (await agent.say("quiet"))["message_id"] < FIRST_PROVISIONAL
    source = {"from_chat_id": -1, "message_id": sent[0]["message_id"]}
    await agent.call("forwardMessage", chat_id=1, **source)
    await recover(telegram, clock)
    assert {state for _, state in await posts(relay)} == {"answered"}
    assert telegram.tries("forwardMessage")[0].params["message_id"] in telegram.shown


async def test_a_long_text_in_the_query_and_odd_markup_are_taken(relay, telegram):
    for params in ({"text": "я" * 4_000}, {"text": "<a " + "href=x " * 500, "parse_mode": "HTML"}):
        path = f"/bot{TOKEN}/sendMessage"
        assert (await relay.call("GET", path, None, params={"chat_id": 1, **params}))[0] == 200
