import asyncio
import random

import pytest

from midwatch.core.errors import CommitUnknown, Conflict, StoreRefused, Unavailable
from midwatch.core.states import MESSAGE_STATES, MOVING
from midwatch.core.work import Delivered, Finished, Undelivered, Unfinished
from tests.store.conftest import Site, answer, inbound

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def lose_next_commit_reply(site):
    """The commit happens, and is reported as having failed."""
    connection = site.store._db

    def commit():
        del connection._commit
        connection._commit()
        raise CommitUnknown("the reply to COMMIT was lost")

    connection._commit = commit


async def test_many_callers_share_one_synced_commit(disk, sqlite):
    await sqlite.open()
    before = disk.syncs
    await asyncio.gather(*(sqlite.accept(conversation=f"c{n}") for n in range(200)))
    assert disk.syncs - before == 1


async def test_a_full_disk_refuses_and_loses_nothing_and_recovery_is_recorded(disk, sqlite):
    await sqlite.open()
    await sqlite.accept("before")
    disk.full = True
    for attempt in (sqlite.accept("refused"), sqlite.tend()):
        with pytest.raises(StoreRefused, match="full"):
            await attempt
    assert await sqlite.states() == ["queued"]
    disk.full = False
    await sqlite.tend()
    assert sqlite.store.failure is None
    assert (await sqlite.store.read.journal("main", 0, 10))[1][-1].event == "store.recovered"


async def test_a_failed_sync_is_unknown_and_not_refused(disk, sqlite):
    await sqlite.open()
    disk.sync_fails = True
    with pytest.raises(CommitUnknown):
        await sqlite.accept(key="k")
    disk.sync_fails = False
    await sqlite.accept(key="k")
    assert await sqlite.states() == ["queued"]


async def test_each_operation_can_be_repeated_after_a_commit_that_only_seemed_to_fail(site):
    async def twice(operation):
        lose_next_commit_reply(site)
        with pytest.raises(CommitUnknown):
            await operation()
        return await operation()

    async def in_a_while(operation):
        await twice(operation)
        site.clock.skip(1)
        return await operation()

    message_id = await twice(lambda: site.accept("hi", "tg:1", "tg", key="k"))
    (job,) = await in_a_while(site.lease)
    await twice(lambda: site.store.settle([(job, answer())]))
    (send,) = await in_a_while(site.sends)
    await twice(lambda: site.store.settle_sends([(send, Delivered("1"))]))
    message = await site.get(message_id)
    assert (job.attempt, send.doubt_since_ms) == (1, None)
    assert (await site.states(), len(message.replies)) == (["answered"], 1)
    assert await site.faults() == []


@pytest.mark.slow
async def test_a_restart_of_postgres_is_a_refusal_and_then_work_goes_on(
    postgres_server, tmp_path, clock
):
    site = Site(tmp_path, postgres_server.new_database(), clock)
    await site.open()
    await site.accept()
    (job,) = await site.lease()
    postgres_server.stop()
    try:
        with pytest.raises(StoreRefused):
            await site.store.settle([(job, answer())])
    finally:
        postgres_server.start()
    assert await site.store.settle([(job, answer())]) == [True]
    assert await site.states() == ["answered"]
    await site.close()


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
async def test_any_mixture_of_operations_keeps_the_invariants_and_can_be_finished(site, seed):
    dice = random.Random(seed)
    ids, jobs, sends = [], [], []
    turn_results = [answer("a"), answer("a", "b"), Finished(silence="quiet")]
    turn_results += [
        Unfinished(k, k) for k in ("failed", "crashed", "hopeless", "deferred", "held")
    ]
    send_results = [Delivered("r"), Delivered("r", 2)]
    send_results += [Undelivered(k, k, 3) for k in ("refused", "limited", "unknown", "rejected")]
    send_results += [Undelivered("unreachable", "gone")]

    async def accept():
        chat = f"tg:{dice.randrange(4)}"
        stop = {"origin": "stop", "parts": answer().parts} if dice.random() < 0.05 else {}
        album = None if stop else dice.choice([None, None, "album"])
        batch = [inbound("hi", chat, "tg", key=str(dice.randrange(200)), album=album, **stop)]
        ids.append((await site.store.accept(batch))[0].id)

    async def lease():
        jobs.extend(await site.lease(dice.randint(1, 3)))

    async def lease_sends():
        sends.extend(await site.sends())

    async def settle():
        if jobs:
            await site.store.settle(
                [(jobs.pop(dice.randrange(len(jobs))), dice.choice(turn_results))]
            )

    async def settle_send():
        if sends:
            await site.store.settle_sends([(sends.pop(0), dice.choice(send_results))])

    async def operate():
        if ids:
            await dice.choice([site.store.retry] * 3 + [site.store.cancel])(dice.choice(ids))

    operations = [accept, lease, lease_sends, settle, settle_send] * 3 + [operate] * 3
    for _ in range(80):
        together = [dice.choice([*operations, site.tend])() for _ in range(5)]
        for result in await asyncio.gather(*together, return_exceptions=True):
            assert result is None or isinstance(result, Conflict), result
        site.clock.skip(dice.choice([0, 1, 1, 5, 70, 70, 50_000]))
        if dice.random() < 0.03:
            await site.open()
    assert await site.faults() == []

    await site.open()
    while set(await site.states()) & MOVING:
        site.clock.skip(70)
        await site.store.settle([(job, answer()) for job in await site.lease()])
        await site.store.settle_sends([(send, Delivered("r")) for send in await site.sends()])
    stored = await site.store.read.page(MESSAGE_STATES, 0, 1_000)
    assert {message.id for message in stored} == set(ids)
    assert await site.faults() == []


async def test_a_clock_step_moves_waits_once_though_its_commit_seemed_to_fail(site):
    await site.accept()
    await site.turn(Unfinished("failed", "it goes again in a second"))
    site.clock.step_wall(3_600)
    lose_next_commit_reply(site)
    with pytest.raises(CommitUnknown):
        await site.tend()
    site.clock.skip(2)
    assert len(await site.lease()) == 1


async def test_a_repeated_stop_does_not_reject_a_message_that_waits_for_room(site):
    await site.open(backlog=1)
    stop = inbound("/stop", "tg:1", "tg", key="stop", origin="stop", parts=answer().parts)
    await site.store.accept([stop])
    later, _ = await site.store.accept([inbound("hi", "tg:1", "tg", key="later"), stop])
    assert isinstance(later, Unavailable)


async def test_a_stop_does_not_reject_a_post_that_waits_for_room(site):
    await site.open(backlog=1)
    await site.accept()
    post, stop = (
        inbound("hi", "tg:1", "tg", origin=origin, parts=answer().parts)
        for origin in ("post", "stop")
    )
    refused, _ = await site.store.accept([post, stop])
    assert isinstance(refused, Unavailable)
