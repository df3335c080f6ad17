from midwatch.core.work import Delivered, Part, Undelivered
from tests.store.conftest import answer


async def replied(site, *parts, chat="tg:1"):
    message_id = await site.accept("hi", chat, "tg")
    await site.turn(answer(*parts))
    return message_id


async def test_a_message_is_answered_only_when_every_part_has_its_receipt(site):
    message_id = await replied(site, "one", "two")
    assert (await site.send(Delivered("101"))).part.text == "one"
    assert (await site.get(message_id)).state == "delivering"
    await site.send(Delivered("102"))
    message = await site.get(message_id)
    assert (message.state, [part.receipt for part in message.replies]) == (
        "answered",
        ["101", "102"],
    )


async def test_a_chat_sends_in_order_and_a_stuck_chat_holds_up_no_other(site):
    await replied(site, "a1")
    await replied(site, "a2")
    await site.send(Undelivered("refused", "down"))
    await replied(site, "b1", chat="tg:2")
    assert (await site.send()).part.text == "b1"
    assert await site.sends() == []
    site.clock.skip(1)
    assert [(await site.send()).part.text for _ in range(2)] == ["a1", "a2"]


async def test_backoff_starts_at_a_second_and_stays_within_eight_for_the_first_minute(site):
    await replied(site)
    waits = []
    while sum(waits) < 3_600:
        await site.send(Undelivered("refused", "down"))
        waits.append((await site.store.lease_sends({"tg": 1})).next_due_s)
        site.clock.skip(waits[-1])
    assert waits[:10] == [1, 2, 4, 8, 8, 8, 8, 8, 8, 8]
    assert max(waits) == 60


async def test_a_send_cut_off_by_a_crash_is_unknown_and_stays_in_doubt(site):
    message_id = await replied(site)
    (first,) = await site.sends()
    await site.open()
    assert (await site.get(message_id)).replies[0].state == "unknown"
    assert await site.store.settle_sends([(first, Delivered("late"))]) == [False]
    site.clock.skip(1)
    await site.send(Undelivered("refused", "down"))
    site.clock.skip(2)
    third = await site.send()
    assert first.doubt_since_ms is None and third.doubt_since_ms
    assert first.key == third.key


async def test_a_rate_limit_outlasts_a_restart_and_the_cancelling_of_its_send(site):
    first = await replied(site)
    await replied(site, "second")
    await site.send(Undelivered("limited", "slow down", 149))
    await site.store.cancel(first)
    await site.open()
    site.clock.skip(148.9)
    assert await site.sends() == []
    site.clock.skip(0.1)
    assert (await site.send()).part.text == "second"


async def test_one_limited_chat_pauses_only_itself_and_a_second_pauses_the_channel(site):
    for chat in ("tg:1", "tg:2"):
        await replied(site, chat=chat)
        await site.send(Undelivered("limited", "slow down", 30))
    await replied(site, chat="tg:3")
    assert await site.sends() == []
    site.clock.skip(30)
    assert len(await site.sends()) == 3


async def test_a_rejected_part_fails_its_message_and_a_retry_sends_only_what_is_missing(site):
    message_id = await replied(site, "one", "two", "three")
    await site.send()
    await site.send(Undelivered("rejected", "bad part"))
    failed = await site.get(message_id)
    assert (failed.state, [p.state for p in failed.replies]) == (
        "failed",
        ["delivered", "dead", "dead"],
    )
    assert message_id in (await site.send()).part.text  # the notice
    await site.store.retry(message_id)
    assert [(await site.send()).part.text for _ in range(2)] == ["two", "three"]
    assert (await site.get(message_id)).state == "answered"
    assert await site.lease() == []


async def test_after_a_day_of_failures_a_reply_becomes_a_dead_letter_but_is_not_called_unsent(site):
    message_id = await replied(site)
    await site.send(Undelivered("unknown", "timeout"))
    site.clock.skip(86_401)
    await site.send(Undelivered("refused", "down"))
    message = await site.get(message_id)
    assert (message.state, message.replies[0].state) == ("failed", "unknown")


async def test_cancelling_stops_waiting_parts_and_the_one_in_flight_is_not_tried_again(site):
    message_id = await replied(site, "one", "two")
    (in_flight,) = await site.sends()
    await site.store.cancel(message_id)
    await site.store.settle_sends([(in_flight, Undelivered("refused", "down"))])
    site.clock.skip(60)
    assert await site.sends() == []
    assert await site.faults() == []


async def test_a_parked_chat_gets_no_posts_until_someone_writes_from_it(site):
    await replied(site)
    await site.send(Undelivered("unreachable", "blocked"))
    post = await site.accept("news", "tg:1", "tg", origin="post", parts=(Part("news"),))
    assert await site.sends() == []
    assert "parked" in (await site.get(post)).reason
    await site.accept("back", "tg:1", "tg")
    await site.accept("more", "tg:1", "tg", origin="post", parts=(Part("more"),))
    assert (await site.send()).part.text == "more"
