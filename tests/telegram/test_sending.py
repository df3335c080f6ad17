import asyncio

import pytest
from aiohttp import web

from midwatch import Attachment, Reply
from midwatch.channels.telegram import api
from midwatch.core.rules import Notices
from tests.support.rig import AGENT, failing, telegram_table
from tests.support.telegram import SENDS, TOKEN, error, units

MARK = Notices().repeat + "\n"


def on_sends(*faults):
    """Each send meets the next fault, and those after the last meet none."""
    left = list(faults)
    return lambda call: left.pop(0) if call.method in SENDS and left else None


async def post(rig, text, key=None, conversation="telegram:1"):
    body = {"conversation": conversation, "text": text}
    headers = {"Idempotency-Key": key} if key else {}
    return await rig.call("POST", "/v1/sends", token=AGENT, json=body, headers=headers)


async def test_a_refused_connection_is_retried_freely_and_unmarked(rig, telegram, clock):
    async def reply(turn):
        await telegram.stop()
        await clock.sleep(1)
        return "answer"

    rig.reply = reply
    await rig.start(telegram_table(telegram))
    telegram.push("hello")
    await clock.run(30)
    assert "sends-stuck" in await rig.problems()
    await telegram.start()
    await rig.until_states("answered", within_s=8)
    assert telegram.texts() == ["answer"]


async def test_a_lost_response_is_unknown_and_the_resend_is_marked(rig, telegram):
    telegram.fault = on_sends("lose")
    await rig.start(telegram_table(telegram))
    telegram.push("hello")
    await rig.until_states("answered")
    assert telegram.texts() == ["re: hello", MARK + "re: hello"]
    assert "send.unknown" in await rig.events()


async def test_a_send_that_times_out_is_unknown_too(rig, telegram, monkeypatch):
    monkeypatch.setattr(api, "_CALL_WITHIN_S", 0.5)
    telegram.fault = on_sends("hang")
    await rig.start(telegram_table(telegram))
    with rig.store.feed.watch("conversation", "telegram:1"):
        unknown = asyncio.Event()
        rig.store.feed.listen(
            lambda es: any(e.event == "send.unknown" for e in es) and unknown.set()
        )
        telegram.push("hello")
        await unknown.wait()
    await rig.until_states("answered")
    assert telegram.texts() == ["re: hello", MARK + "re: hello"]


async def test_policy_can_hold_an_unknown_send_for_a_person_while_the_chat_goes_on(
    rig, telegram, clock
):
    telegram.fault = on_sends("lose")
    await rig.start(telegram_table(telegram, 'allow = ["*"]\non_unknown = "hold"'))
    telegram.push("one")
    telegram.push("two")
    await clock.run(120)
    held, _ = await rig.until_states("held", "answered")
    assert (held.replies[0].state, telegram.texts()) == ("unknown", ["re: one", "re: two"])
    await rig.store.retry(held.id)
    await rig.until_states("answered", "answered")
    assert (telegram.texts()[2:], len(rig.turns)) == ([MARK + "re: one"], 2)


async def test_a_notice_is_resent_even_where_replies_are_held(rig, telegram, clock):
    rig.reply, telegram.fault = failing, on_sends(error(502, "Bad Gateway"))
    await rig.start(telegram_table(telegram, 'allow = ["*"]\non_unknown = "hold"'))
    telegram.push("hello")
    (failed,) = await rig.until_states("failed")
    await clock.run(10)
    assert telegram.texts() == [MARK + failed.notices[0].text]


@pytest.mark.parametrize(
    "fault",
    [
        lambda: error(503, "Service Unavailable"),
        lambda: web.Response(status=502, text="<html>Bad Gateway</html>"),
        lambda: web.Response(status=200, text=""),
        lambda: web.json_response({"ok": True, "result": True}),
        lambda: web.Response(status=403, text="<html>A proxy says no</html>"),
        lambda: error(401, "Unauthorized"),
    ],
)
async def test_replies_outlast_two_minutes_of_errors_in_order_with_no_new_turn(
    rig, telegram, clock, fault
):
    telegram.fault = lambda call: call.method in SENDS and fault()
    await rig.start(telegram_table(telegram))
    for number in range(3):
        telegram.push(str(number))
    await clock.run(120)
    assert (await rig.states(), await rig.problems()) == (["delivering"] * 3, ["sends-stuck"])
    telegram.fault = lambda call: None
    await rig.until_states(*["answered"] * 3, within_s=16)
    assert [text.removeprefix(MARK) for text in telegram.texts()] == ["re: 0", "re: 1", "re: 2"]
    assert len(rig.turns) == 3


async def test_the_same_key_three_times_while_offline_is_one_post(rig, telegram):
    await telegram.stop()
    await rig.start(telegram_table(telegram))
    answers = [await post(rig, "news", key="k") for _ in range(3)]
    assert answers == [(202, {"id": answers[0][1]["id"], "state": "delivering"})] * 3
    assert (await post(rig, "other news", key="k"))[0] == 409
    await telegram.start()
    await rig.until_states("answered")
    assert (telegram.texts(), rig.turns) == (["news"], [])


@pytest.mark.parametrize("name", ["telgram:1", "telegram:me", "telegram:", "telegram:1:2:3"])
async def test_a_post_to_a_mistyped_address_is_refused_and_not_called_delivered(
    rig, telegram, name
):
    await rig.start(telegram_table(telegram))
    assert (await post(rig, "news", conversation=name))[0] == 400


async def test_after_a_crash_between_text_and_file_only_the_file_goes_from_our_copy(
    rig, telegram, clock, tmp_path
):
    (source := tmp_path / "résumé 1.pdf").write_bytes(b"%PDF contents")
    rig.reply = lambda turn: Reply("here it is", [Attachment.from_path(source)])
    telegram.fault = on_sends(None, error(429, "Too Many Requests", retry_after=5))
    await rig.start(telegram_table(telegram))
    telegram.push("the file, please")
    await clock.settle()
    await rig.crash()
    source.unlink()
    await rig.start()
    await rig.until_states("answered")
    assert telegram.texts() == ["here it is", ""]
    assert telegram.sent[1].params["document"] == ("résumé 1.pdf", b"%PDF contents")


async def test_a_picture_goes_as_a_photo_or_failing_that_as_a_document(rig, telegram):
    rig.reply = lambda turn: Reply(attachments=[Attachment(n, b"png", "image/png") for n in "ab"])
    telegram.fault = on_sends(None, error(400, "Bad Request: PHOTO_INVALID_DIMENSIONS"))
    await rig.start(telegram_table(telegram))
    telegram.push("draw")
    await rig.until_states("answered")
    assert [call.method for call in telegram.sent] == ["sendPhoto", "sendDocument"]


async def test_a_long_reply_is_split_and_a_parse_error_costs_one_part_its_styles(rig, telegram):
    code = "\n".join(f"line {number}" for number in range(600))
    rig.reply = lambda turn: "😀" * 3_000 + f"\n```python\n{code}\n```\n**end**"
    telegram.fault = on_sends(None, error(400, "Bad Request: can't parse entities"))
    await rig.start(telegram_table(telegram))
    telegram.push("hello")
    (message,) = await rig.until_states("answered")
    assert (
        "".join("".join(telegram.texts()).split()) == "😀" * 3_000 + "".join(code.split()) + "end"
    )
    assert all(units(MARK + text) <= 4_096 for text in telegram.texts())
    assert ["entities" in call.params for call in telegram.sent] == [False, False, True]
    assert len({part.receipt for part in message.replies}) == 3


async def test_a_149_second_wait_is_obeyed_across_a_restart_and_typing_stops_meanwhile(
    rig, telegram, clock
):
    async def reply(turn):
        await clock.sleep(10 if turn.text == "two" else 0)
        return turn.text

    rig.reply = reply
    telegram.fault = on_sends(error(429, "Too Many Requests: retry after 149", retry_after=149))
    await rig.start(telegram_table(telegram))
    telegram.push("one")
    await clock.run(70)
    await rig.crash()
    await rig.start()
    telegram.push("two")
    await rig.until_states("answered", "answered", within_s=90)
    refused, first, *_ = telegram.tries(*SENDS, "sendChatAction")
    assert 149 <= first.at - refused.at < 150
    assert telegram.texts() == ["one", "two"]


async def test_a_group_is_kept_to_twenty_messages_a_minute(rig, telegram):
    await rig.start(telegram_table(telegram))
    for number in range(40):
        telegram.push(str(number), chat=-1)
    await rig.until_states(*["answered"] * 40, within_s=200)
    times = [call.at for call in telegram.sent]
    assert min(later - earlier for earlier, later in zip(times, times[20:], strict=False)) >= 60


async def test_a_chat_that_blocked_the_bot_is_parked_until_it_writes_again(
    rig, telegram, clock, caplog
):
    telegram.fault = on_sends(error(403, "Forbidden: bot was blocked by the user"))
    await rig.start(telegram_table(telegram))
    telegram.push("one")
    await rig.until_states("failed")
    await post(rig, "news")
    await clock.run(120)
    assert (len(telegram.tries()), await rig.states()) == (1, ["failed", "failed"])
    assert "chat.parked" in caplog.text and "telegram:1" in (await rig.store.read.overview()).parked
    telegram.push("I am back")
    await rig.until_states("failed", "failed", "answered")
    assert (await rig.store.read.overview()).parked == {}


async def test_a_missing_topic_affects_that_topic_only(rig, telegram, clock):
    def gone(call):
        return call.params.get("message_thread_id") and error(
            400, "Bad Request: message thread not found"
        )

    telegram.fault = gone
    await rig.start(telegram_table(telegram))
    telegram.push("in the topic", chat=-1, message_thread_id=7, is_topic_message=True)
    await rig.until_states("failed")
    await post(rig, "to the group", conversation="telegram:-1")
    await rig.until_states("failed", "answered")
    assert (telegram.texts(), (await rig.store.read.overview()).parked) == (["to the group"], {})


async def test_a_reply_follows_a_group_that_became_a_supergroup(rig, telegram):
    telegram.fault = on_sends(
        error(400, "Bad Request: group chat was upgraded", migrate_to_chat_id=-1009)
    )
    await rig.start(telegram_table(telegram))
    telegram.push("**hello**", chat=-9)
    await rig.until_states("answered")
    assert telegram.texts(-1009) == ["re: hello"]


async def test_typing_shows_for_as_long_as_the_turn_and_its_failure_costs_nothing(
    rig, telegram, clock
):
    async def reply(turn):
        await clock.sleep(10)
        return "done"

    rig.reply = reply
    telegram.fault = lambda c: c.method == "sendChatAction" and c.chat == 2 and error(500, "no")
    await rig.start(telegram_table(telegram))
    telegram.push("hello", chat=1)
    telegram.push("hello", chat=2)
    await clock.run(60)
    assert [call.chat for call in telegram.tries("sendChatAction")].count(1) == 3
    assert await rig.states() == ["answered"] * 2


async def test_the_sender_is_told_of_a_failure_in_the_operators_words_as_plain_text(
    rig, telegram, clock
):
    rig.reply = failing
    await rig.start('[notices]\nfailed = "抱歉 *{id}* {oops}"\n' + telegram_table(telegram))
    telegram.push("hello")
    (message,) = await rig.until_states("failed")
    await clock.until(lambda: telegram.sent)
    assert telegram.texts() == [f"抱歉 *{message.id}* {{oops}}"]


async def test_work_for_a_channel_that_left_the_config_waits_for_a_person(rig, telegram, clock):
    rig.reply = lambda turn: "unsent" if turn.text == "one" else failing()
    telegram.fault = on_sends(error(502, "Bad Gateway"))
    await rig.start(telegram_table(telegram))
    telegram.push("one")
    telegram.push("two")
    await clock.settle()
    await rig.crash()
    await rig.start("")
    stranded = await rig.until_states("failed", "held")
    assert all("no longer in the config" in message.reason for message in stranded)


async def test_a_part_whose_answer_is_always_lost_is_held_before_it_floods_the_chat(rig, telegram):
    telegram.fault = lambda call: call.method in SENDS and "one" in call.text and "lose"
    await rig.start(telegram_table(telegram))
    telegram.push("one")
    telegram.push("two")
    await rig.until_states("held", "answered", within_s=600)
    assert len(telegram.sent) == 21


@pytest.mark.parametrize("conversation", ["telegram:1", "1"])
async def test_a_post_to_a_channel_that_was_renamed_is_refused(rig, telegram, conversation):
    await rig.start(telegram_table(telegram))
    telegram.push("hello")
    await rig.until_states("answered")
    await rig.stop()
    await rig.start(telegram_table(telegram).replace("telegram]", 'bot]\nkind = "telegram"'))
    assert (await post(rig, "digest", conversation=conversation))[0] == 400


async def test_a_page_that_quotes_the_token_is_cleaned_before_it_is_cut(rig, telegram, clock):
    page = "x" * 70 + f" /bot{TOKEN}/sendMessage"
    telegram.fault = on_sends(web.Response(status=404, text=page))
    await rig.start(telegram_table(telegram))
    telegram.push("hello")
    await clock.run(0.5)
    assert "/bot[secret]" in (await rig.all())[0].replies[0].error
