import asyncio
import itertools
import socket

import pytest

from tests.support.rig import failing, for_ever, telegram_table
from tests.support.telegram import BOT, TOKEN, error

OTHER_BOT = {"from": {"id": 77, "is_bot": True, "first_name": "Other"}}


async def test_a_message_is_answered_and_its_receipt_is_kept(rig, telegram):
    await rig.start(telegram_table(telegram, "allow = [5]"))
    telegram.push("hello", chat=5)
    (message,) = await rig.until_states("answered")
    assert telegram.texts(5) == ["re: hello"]
    assert (message.conversation, message.sender, message.replies[0].receipt) == (
        "telegram:5",
        "5",
        "2",
    )
    assert telegram.pending == []


@pytest.mark.parametrize("allow", ["", "allow = [6]"])
async def test_a_stranger_is_recorded_and_gets_no_turn_and_no_word(rig, telegram, clock, allow):
    await rig.start(telegram_table(telegram, allow))
    telegram.push("let me in", chat=5)
    telegram.push("/stop", chat=5)
    await clock.run(120)
    message, _ = await rig.until_states("rejected", "rejected")
    assert "sender 5" in message.reason
    assert (rig.turns, telegram.tries(), telegram.pending) == ([], [], [])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
async def test_an_update_that_could_not_be_stored_is_not_confirmed(disk, rig, telegram, clock):
    await rig.start(telegram_table(telegram))
    await clock.settle()
    disk.full = True
    update = telegram.push("hello")
    await clock.run(30)
    assert len(telegram.tries("getUpdates")) > 2 and telegram.pending == [update]
    await rig.crash()
    disk.full = False
    await rig.start()
    await rig.until_states("answered")
    assert telegram.texts() == ["re: hello"]


async def test_at_the_backlog_limit_telegram_keeps_the_rest_and_order_holds(rig, telegram, clock):
    release = asyncio.Event()

    async def reply(turn):
        await release.wait()
        return turn.text

    rig.reply = reply
    await rig.start("[turns]\nbacklog = 2\n" + telegram_table(telegram))
    for number in range(5):
        telegram.push(str(number))
    await clock.run(20)
    assert len(telegram.pending) == 3
    release.set()
    await rig.until_states(*["answered"] * 5)
    assert telegram.texts() == list("01234")


async def test_a_replay_is_handled_once_whatever_its_update_id_but_an_edit_is_new(
    rig, telegram, clock
):
    await rig.start(telegram_table(telegram))
    update = telegram.push("hello")
    telegram.pending.append(update)
    await rig.until_states("answered")
    await rig.stop()
    telegram.pending.append(update)
    telegram.push_update(message=update["message"])
    telegram.push_update(edited_message=update["message"] | {"text": "hullo"})
    await rig.start()
    await rig.until_states("answered", "answered")
    assert telegram.texts() == ["re: hello", "re: hullo"]


async def test_update_ids_may_restart_lower_after_a_quiet_time(rig, telegram, clock):
    await rig.start(telegram_table(telegram))
    telegram.push("before")
    await clock.run(120)
    telegram.update_ids = itertools.count(10)
    telegram.push("after")
    await rig.until_states("answered", "answered")


async def test_messages_sent_while_we_were_down_are_kept_even_behind_an_old_webhook(rig, telegram):
    telegram.webhook = {"url": "https://old.example/hook"}
    telegram.push("while down")
    await rig.start(telegram_table(telegram))
    await rig.until_states("answered")


async def test_a_message_that_waited_too_long_on_telegram_is_held(rig, telegram, clock):
    telegram.push("from this morning")
    clock.skip(5 * 3_600)
    await rig.start('[turns]\nmax_age = "1h"\n' + telegram_table(telegram))
    await rig.until_states("held")
    await clock.until(lambda: telegram.sent)
    assert rig.turns == [] and "send it again" in telegram.texts()[0]


async def test_what_cannot_be_answered_or_read_is_recorded_and_blocks_nothing(rig, telegram):
    await rig.start(telegram_table(telegram))
    telegram.push_update(my_chat_member={"chat": {"id": 1}})
    telegram.push(new_chat_title="Renamed")
    telegram.push_update(message={"chat": None})
    telegram.push_update(message=telegram.message("x") | {"chat": {"id": 10**30}})
    telegram.push("half an emoji \ud83d and a \0")
    telegram.push(location={"latitude": 1.5, "longitude": 2.5})
    await rig.until_states("silent", "silent", "rejected", "rejected", "answered", "answered")
    assert '"latitude": 1.5' in rig.turns[1].text


async def test_polling_outlives_an_outage_and_says_so_meanwhile(rig, telegram, clock):
    await rig.start(telegram_table(telegram))
    await clock.settle()
    await telegram.stop()
    telegram.push("during the outage")
    await clock.run(30)
    assert await rig.problems() == ["channel-down"]
    await telegram.start()
    await rig.until_states("answered", within_s=9)
    assert await rig.problems() == []


async def test_a_wrong_token_is_named_at_once_and_stays_out_of_the_log(
    rig, telegram, clock, caplog
):
    telegram.fault = lambda call: error(401, f"Unauthorized for /bot{TOKEN}/{call.method}")
    await rig.start(telegram_table(telegram))
    await clock.run(3)
    assert await rig.problems() == ["channel-refused"]
    assert "channels.telegram.token" in caplog.text and TOKEN not in caplog.text


CONFLICT = "Conflict: terminated by other getUpdates request"


async def test_a_short_conflict_after_a_restart_passes_quietly(rig, telegram, clock, caplog):
    until = clock.monotonic() + 30
    telegram.fault = lambda c: c.method == "getUpdates" and c.at < until and error(409, CONFLICT)
    telegram.push("hello")
    await rig.start(telegram_table(telegram))
    await clock.run(200)
    assert telegram.texts() == ["re: hello"]
    assert [r for r in caplog.records if r.levelname in ("WARNING", "ERROR")] == []


async def test_a_conflict_that_comes_and_goes_is_one_problem(rig, telegram, clock, caplog):
    turns = itertools.cycle([True, False])
    telegram.fault = lambda c: c.method == "getUpdates" and next(turns) and error(409, CONFLICT)
    await rig.start(telegram_table(telegram))
    await clock.run(600)
    assert await rig.problems() == ["channel-conflict"]
    assert caplog.text.count("problem.began") == 1
    assert telegram.tries("deleteWebhook") == []
    telegram.fault = lambda call: None
    await clock.run(150)
    assert await rig.problems() == []


def photo(file_id, caption):
    sizes = [
        {"file_id": "small", "width": 9, "height": 9},
        {"file_id": file_id, "width": 99, "height": 99},
    ]
    return {"photo": sizes, "caption": caption, "media_group_id": "album"}


async def test_an_album_is_one_turn_even_when_it_trickles_in_and_a_download_is_slow(
    rig, telegram, clock
):
    async def slow_second(call):
        if (call.method, call.params.get("file_id")) == ("download", "p2"):
            await clock.sleep(20)

    telegram.fault = slow_second
    telegram.files = {"p1": b"one", "p2": b"two", "p3": b"three"}
    await rig.start(telegram_table(telegram))
    for number in (1, 2, 3):
        telegram.push(**photo(f"p{number}", f"caption {number}"))
        await clock.run(1)
    first, *others = await rig.until_states("answered", "merged", "merged")
    (turn,) = rig.turns
    assert [file.data for file in turn.attachments] == [b"one", b"two", b"three"]
    assert turn.text == "caption 1\n\ncaption 2\n\ncaption 3"
    assert {message.merged_into for message in others} == {first.id}


async def test_a_download_outage_uses_no_attempts_and_a_file_too_big_fails_at_once(
    rig, telegram, clock
):
    telegram.files = {"doc": b"contents"}
    telegram.fault = lambda call: call.method == "getFile" and error(502, "Bad Gateway")
    await rig.start(telegram_table(telegram))
    telegram.push(
        document={"file_id": "doc", "file_name": "报告.pdf", "mime_type": "application/pdf"}
    )
    telegram.push(document={"file_id": "huge"})
    await clock.run(50)
    telegram.fault = lambda call: None
    fetched, too_big = await rig.until_states("answered", "failed")
    assert (fetched.attempts, too_big.attempts) == (1, 1)
    assert (rig.turns[0].attachments[0].name, len(rig.turns)) == ("报告.pdf", 1)
    assert "too big" in too_big.reason and len(too_big.notices) == 1


async def test_each_topic_is_a_conversation_and_the_reply_goes_there(rig, telegram):
    await rig.start(telegram_table(telegram, "allow = [5]"))
    opener = {"reply_to_message": {"message_id": 7, "forum_topic_created": {}}}
    asked = telegram.push(
        "in a topic", chat=-100, sender=5, message_thread_id=7, is_topic_message=True, **opener
    )
    await rig.until_states("answered")
    telegram.push(
        "a reply", chat=-200, sender=5, message_thread_id=3, reply_to_message={"text": "earlier"}
    )
    await rig.until_states("answered", "answered")
    assert [(t.conversation, t.direct, t.quoted) for t in rig.turns] == [
        ("telegram:-100:7", False, ""),
        ("telegram:-200", False, "earlier"),
    ]
    assert [call.params.get("message_thread_id") for call in telegram.sent] == [7, None]
    assert (
        telegram.sent[0].params["reply_parameters"]["message_id"] == asked["message"]["message_id"]
    )


async def test_a_group_can_be_answered_only_when_the_bot_is_addressed(rig, telegram):
    await rig.start(telegram_table(telegram, 'allow = ["*"]\ngroups = "mentioned"'))
    for text in (
        "chatter",
        "/help@other_bot",
        "@test_bot_2 hi",
        "@Test_Bot hi",
        "/help@test_bot me",
    ):
        telegram.push(text, chat=-1)
    telegram.push("and you?", chat=-1, reply_to_message={"from": BOT, "text": "hi"})
    await rig.until_states(*["silent"] * 3, *["answered"] * 3)
    assert rig.turns[1].text == "/help me"


async def test_two_bots_stop_answering_each_other_until_a_person_speaks(rig, telegram, clock):
    def other_bot_answers(call):
        if call.method == "sendMessage":
            telegram.push(call.text[:20], chat=-1, **OTHER_BOT)

    telegram.fault = other_bot_answers
    await rig.start(telegram_table(telegram))
    telegram.push("ping", chat=-1, **OTHER_BOT)
    await clock.run(120)
    assert await rig.states() == ["answered"] * 6 + ["rejected"]
    telegram.push("go on", chat=-1)
    await clock.run(120)
    assert len(telegram.sent) == 6 + 1 + 6


async def test_a_bot_gets_no_notice_and_our_own_message_no_reply(rig, telegram, clock):
    rig.reply = failing
    await rig.start(telegram_table(telegram))
    telegram.push("ping", chat=-1, **OTHER_BOT)
    telegram.push("ours", chat=-1, **{"from": BOT})
    await clock.run(400)
    assert (await rig.states(), telegram.tries()) == (["failed", "silent"], [])


async def test_stop_from_a_person_needs_no_model_and_keeps_the_bots_out(rig, telegram, clock):
    rig.reply = for_ever
    await rig.start(telegram_table(telegram))
    telegram.push("ping", chat=-1, **OTHER_BOT)
    await rig.until_states("running")
    telegram.push("/stop@test_bot", chat=-1)
    telegram.push("ping again", chat=-1, **OTHER_BOT)
    await rig.until_states("cancelled", "answered", "rejected")
    assert (len(rig.turns), telegram.texts()) == (1, ["Stopped."])


@pytest.fixture
async def hook(rig, telegram, clock):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    table = telegram_table(
        telegram, 'allow = ["*"]\nwebhook_url = "https://bot.example/hooks/telegram"'
    )
    await rig.start(f'hooks_listen = "127.0.0.1:{port}"\n[turns]\nbacklog = 1\n{table}')
    await clock.settle()

    async def post(path="/hooks/telegram", secret=None, **body):
        headers = {"X-Telegram-Bot-Api-Secret-Token": secret or telegram.webhook["secret_token"]}
        async with rig.http.post(
            f"http://127.0.0.1:{port}{path}", headers=headers, **body
        ) as answer:
            return answer.status

    return post


async def test_a_webhook_call_gets_its_200_only_once_stored(rig, telegram, hook):
    rig.reply = for_ever
    first, second = telegram.push("one"), telegram.push("two")
    assert [await hook(json=update) for update in (first, first, second)] == [200, 200, 503]
    assert [message.text for message in await rig.all()] == ["one"]
    assert telegram.tries("getUpdates") == []
    assert not telegram.webhook.get("drop_pending_updates")


async def test_the_webhook_listener_takes_nothing_else(rig, telegram, hook):
    assert await hook(secret="guess", json=telegram.push("forged")) == 401
    assert await hook(data=b"not json") == 400
    assert await hook("/v1/messages", json={}) == 404
    assert await rig.all() == []


async def test_a_webhook_that_telegram_cannot_reach_is_a_problem(rig, telegram, clock, hook):
    telegram.webhook |= {
        "pending_update_count": 3,
        "last_error_date": clock.now_ms() // 1000,
        "last_error_message": "Connection refused",
    }
    await clock.run(90)
    assert await rig.problems() == ["channel-down"]


async def test_an_edit_that_changes_nothing_is_not_answered_again(rig, telegram, clock):
    await rig.start(telegram_table(telegram))
    message = telegram.push("pay the invoice")["message"]
    telegram.push_update(edited_message=message | {"edit_date": message["date"] + 10})
    await clock.run(10)
    assert telegram.texts() == ["re: pay the invoice"]


@pytest.mark.parametrize("captioned", [0, 2])
async def test_a_mention_in_one_caption_brings_the_whole_album(rig, telegram, captioned):
    for number in range(3):
        telegram.files[f"f{number}"] = b"picture"
        caption = {"caption": "@test_bot compare"} if number == captioned else {}
        telegram.push(chat=-5, media_group_id="g", photo=[{"file_id": f"f{number}"}], **caption)
    await rig.start(telegram_table(telegram, 'allow = ["*"]\ngroups = "mentioned"'))
    await rig.until_states("answered", "merged", "merged")
    assert len(rig.turns[0].attachments) == 3


async def test_a_loop_of_channel_posts_is_cut(rig, telegram, clock):
    channel = {"id": -100, "type": "channel", "title": "News"}
    for number in range(10):
        post = {"message_id": number + 1, "chat": channel, "sender_chat": channel, "text": "ping"}
        telegram.push_update(channel_post=post)
    await rig.start(telegram_table(telegram))
    await rig.until_states(*["answered"] * 6, *["rejected"] * 4)


async def test_stop_also_stops_what_the_full_backlog_had_no_room_for(rig, telegram, clock):
    for text in ("one", "delete everything", "/stop"):
        telegram.push(text)
    await rig.start("[turns]\nbacklog = 1\n" + telegram_table(telegram))
    await rig.until_states("cancelled", "rejected", "answered")
    assert (rig.turns, telegram.pending) == ([], [])


async def test_a_bot_api_without_get_me_is_still_polled(rig, telegram):
    telegram.fault = lambda call: call.method == "getMe" and error(404, "Not Found")
    telegram.push("hello")
    await rig.start(telegram_table(telegram))
    await rig.until_states("answered")
