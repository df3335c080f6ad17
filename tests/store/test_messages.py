import asyncio

import apsw
import psycopg
import pytest

from midwatch.core.errors import Conflict, NotFound, Unavailable
from midwatch.core.types import Attachment, Exchange
from midwatch.core.work import Finished, Part, RemoteFile, Unfinished, Verdict
from tests.store.conftest import answer, inbound


async def test_a_message_goes_from_queued_to_answered_and_the_journal_says_how(site):
    message_id = await site.accept("héllo 🌍")
    job = await site.turn(answer("réponse"))
    story = await site.store.read.story(message_id)
    assert (job.text, job.attempt) == ("héllo 🌍", 1)
    assert (story.state, story.replies[0].text) == ("answered", "réponse")
    events = [step.event for step in story.journal]
    assert events == ["message.queued", "message.running", "send.delivered", "message.answered"]
    assert "llo" not in repr(story.journal)
    assert await site.faults() == []


async def test_a_key_is_stored_once_within_a_batch_across_batches_and_across_restarts(site):
    first, again = await site.store.accept([inbound(key="k"), inbound(key="k")])
    await site.turn(answer())
    await site.open()
    (later,) = await site.store.accept([inbound(key="k")])
    assert first.id == again.id == later.id
    assert (first.repeat, again.repeat, later.state) == (False, True, "answered")


async def test_a_key_belongs_to_its_channel_and_no_key_means_no_dedupe(site):
    batch = [
        inbound(key="k"),
        inbound(conversation="d", channel="tg", key="k"),
        inbound(),
        inbound(),
    ]
    assert len({accepted.id for accepted in await site.store.accept(batch)}) == 4


async def test_a_reused_key_with_other_content_is_told_apart(site):
    await site.accept("one", key="k")
    (second,) = await site.store.accept([inbound("two", key="k")])
    assert second.repeat and not second.same_content


async def test_a_conversation_runs_one_turn_at_a_time_in_order_and_others_run_beside_it(site):
    await site.store.accept([inbound(f"{c}{n}", c) for n in range(3) for c in "ab"])
    for number in range(3):
        jobs = await site.lease()
        assert sorted(job.text for job in jobs) == [f"a{number}", f"b{number}"]
        assert await site.lease() == []
        await site.store.settle([(job, answer()) for job in jobs])


async def test_a_message_waiting_for_its_retry_is_not_overtaken(site):
    await site.store.accept([inbound("first"), inbound("second")])
    await site.turn(Unfinished("failed", "boom"))
    lease = await site.store.lease({"chat": 5})
    assert (lease.jobs, lease.next_due_s) == ([], 1)
    site.clock.skip(1)
    assert [(job.text, job.attempt) for job in await site.lease()] == [("first", 2)]


async def test_the_schema_itself_forbids_two_running_turns_in_one_conversation(site):
    await site.store.accept([inbound("first"), inbound("second")])
    await site.lease()
    with pytest.raises((apsw.ConstraintError, psycopg.IntegrityError)):
        site.tamper("UPDATE messages SET state = 'running', fence = 1, head_at = 1")


async def test_a_result_without_the_current_fence_is_not_recorded(site):
    message_id = await site.accept()
    (stale,) = await site.lease()
    await site.open()
    site.clock.skip(1)
    (current,) = await site.lease()
    assert await site.store.settle([(stale, answer("stale"))]) == [False]
    assert await site.store.settle([(current, answer("a")), (current, answer("b"))]) == [
        True,
        False,
    ]
    assert [part.text for part in (await site.get(message_id)).replies] == ["a"]


async def test_a_full_backlog_refuses_the_rest_but_still_takes_repeats_and_strangers(site):
    await site.open(backlog=2)
    stranger = inbound(key="s", verdict=Verdict("rejected", "not allowed"))
    results = await site.store.accept([*(inbound(key=k) for k in "abca"), stranger])
    assert [isinstance(result, Unavailable) for result in results] == [0, 0, 1, 0, 0]
    await site.turn(answer())
    assert await site.accept(key="c")


async def test_deferring_a_turn_uses_no_attempt(site):
    message_id = await site.accept()
    for _ in range(5):
        await site.turn(Unfinished("deferred", "down"))
        site.clock.skip(30)
    assert (await site.get(message_id)).attempts == 0


async def test_crashes_are_counted_before_the_turn_and_only_the_guilty_message_is_parked(site):
    poison, *neighbours = [await site.accept(name, name) for name in ("poison", "a", "b")]
    while jobs := await site.lease():
        if any(job.id == poison for job in jobs):
            await site.open()  # it takes the process down, and with it every turn under way
        else:
            await site.store.settle([(job, answer()) for job in jobs])
        site.clock.skip(10)
    parked = await site.get(poison)
    assert (parked.state, parked.attempts, len(parked.notices)) == ("failed", 3, 1)
    assert [(await site.get(other)).state for other in neighbours] == ["answered"] * 2


async def test_a_dead_letter_keeps_its_payload_and_a_retry_reopens_it(site):
    file = Attachment("a.bin", b"\0\xff", "application/x-test")
    message_id = await site.accept("payload", files=(file,))
    await site.turn(Unfinished("hopeless", "no"))
    await site.store.retry(message_id)
    job = await site.turn(answer())
    assert (job.text, job.attempt, job.failures, job.files[0][1]) == ("payload", 1, 1, file)
    with pytest.raises(Conflict, match="answered"):
        await site.store.retry(message_id)


async def test_a_retried_message_waits_for_the_turn_under_way_and_then_goes_first(site):
    old = await site.accept("old")
    await site.turn(Unfinished("hopeless", "no"))
    await site.store.accept([inbound("running"), inbound("newest")])
    (job,) = await site.lease()
    await site.store.retry(old)
    assert await site.lease() == []
    await site.store.settle([(job, answer())])
    assert [job.text for job in await site.lease()] == ["old"]


async def test_one_bad_call_does_not_fail_those_that_share_its_transaction(site):
    stored, missing = await asyncio.gather(
        site.accept(), site.store.cancel("nothing"), return_exceptions=True
    )
    assert isinstance(missing, NotFound)
    assert (await site.get(stored)).state == "queued"


async def test_old_work_is_held_with_one_notice_and_does_not_block_new_work(site):
    old = [await site.accept("old") for _ in range(3)]
    site.clock.skip(7 * 86_400)
    await site.accept("new")
    assert await site.lease() == []
    assert [job.text for job in await site.lease()] == ["new"]
    held = [await site.get(message_id) for message_id in old]
    assert {(m.state, m.attempts) for m in held} == {("held", 0)}
    assert "7 d" in held[0].reason
    assert sum(len(m.notices) for m in held) == 1


async def test_a_fetched_file_is_kept_for_the_next_attempt_and_for_the_history(site):
    await site.accept("look", files=(RemoteFile("p.jpg", "image/jpeg", "handle"),))
    first = await site.turn(Unfinished("failed", "boom"))
    await site.store.fill_file(first.files[0][0], b"jpeg")
    site.clock.skip(1)
    exchange = Exchange("look", "nice", (Attachment("p.jpg", b"jpeg", "image/jpeg"),))
    second = await site.turn(Finished(parts=(Part("nice"),), exchange=exchange, session="s2"))
    await site.accept("next")
    (third,) = await site.lease()
    assert second.files[0][1].data == b"jpeg"
    assert third.session == "s2"
    assert await site.store.read.history("c", third.history_end, 60_000) == (exchange,)


async def test_stop_cancels_its_own_conversation_only(site):
    await site.store.accept([inbound("1"), inbound("2"), inbound("other", "d")])
    running = await site.lease()
    await site.accept("/stop", origin="stop", parts=(Part("Stopped."),))
    assert await site.states() == ["cancelled", "cancelled", "running", "answered"]
    owned = await site.store.settle([(job, answer()) for job in running])
    assert sorted(owned) == [False, True]
