"""Two whole gateways on one database, on the simulated clock."""

import asyncio
import json

import psycopg
import pytest

import midwatch
from midwatch.core.errors import StoreLocked, StoreUnusable
from midwatch.core.types import Exchange
from midwatch.core.work import JOBS, Finished, Part, Undelivered
from midwatch.gateway.histories import Histories
from midwatch.outbox.outbox import Outbox
from midwatch.outbox.replies import Replies
from midwatch.store import audit, postgres
from midwatch.store.journal import Entry
from tests.background.support import job
from tests.store.conftest import Site, answer
from tests.support.checks import Watched, codes
from tests.support.rig import READ, Rig, for_ever, replies, telegram_table
from tests.support.telegram import SENDS, error


@pytest.fixture
def database(postgres_server):
    return postgres_server.new_database()


@pytest.fixture
async def pair(tmp_path, clock, database):
    async def start(toml=""):
        for rig in rigs:
            rig.folder.mkdir()
            await rig.start(f'database = "{database}"\n{toml}')
        return rigs

    rigs = [Rig(tmp_path / name, clock) for name in "ab"]
    yield start
    for rig in rigs:
        await rig.close()


@pytest.fixture
async def stores(tmp_path, clock, database):
    sites = [Site(tmp_path / name, database, clock) for name in "ab"]
    for site in sites:
        await site.open()
    yield sites
    assert await sites[1].faults() == []
    for site in sites:
        await site.close()


async def beat(clock, seconds, *sites):
    for _ in range(seconds):
        clock.skip(1)
        for site in sites:
            await site.tend()


async def test_work_is_shared_and_a_conversation_keeps_its_order_and_history(pair, clock):
    async def slow(turn):
        await clock.sleep(2)
        return str(len(turn.history))

    a, b = await pair("[lanes]\nchat = 1")
    a.reply = b.reply = slow
    for number in range(9):
        await (a, b)[number % 2].submit("hello", f"c{number % 3}")
    messages = await a.until_states(*["answered"] * 9)
    assert [replies(message) for message in messages] == [[str(n // 3)] for n in range(9)]
    assert a.turns and b.turns and len(a.turns + b.turns) == 9
    assert len((await b.parts.health.status()).overview.nodes) == 2


async def test_one_node_s_commit_wakes_another_with_no_time_passing(pair):
    a, b = await pair()
    a.reply = b.reply = for_ever
    message = await a.submit("hello")
    await a.until_states("running")
    waiting = asyncio.create_task(a.parts.wait(message))
    await b.store.cancel(message)
    assert (await asyncio.wait_for(waiting, 30)).state == "cancelled"


async def test_a_dead_node_s_turn_and_channel_move_within_15_s(pair, clock, telegram):
    a, b = await pair(telegram_table(telegram))
    a.reply = for_ever
    await b.stop()
    telegram.push("one")
    await clock.run(1)
    await b.start()
    await clock.run(3)
    assert (len(a.turns), len(b.turns), len(telegram.tries("getMe"))) == (1, 0, 1)
    assert await b.problems() == []
    await a.crash()
    telegram.push("two")
    await b.until_states("answered", "answered", within_s=15)
    assert telegram.texts() == ["re: one", "re: two"] and await b.problems() == []


async def test_a_node_that_stops_hands_over_at_once_and_disturbs_no_other(pair, clock, telegram):
    a, b = await pair(telegram_table(telegram))
    b.reply = for_ever
    await a.stop()
    await b.submit("busy")
    await b.until_states("running")
    await a.start()
    await a.stop()
    b.reply = lambda turn: "here"
    telegram.push("anyone?")
    await b.until_states("running", "answered", within_s=3)


async def test_a_schedule_fires_once_whoever_sees_it_first(pair, clock):
    a, b = await pair(job(every="5s"))
    await clock.run(11)
    assert len(a.turns + b.turns) == 2 and await a.states() == ["answered"] * 2


async def test_a_node_that_wakes_can_neither_settle_nor_send(stores, clock):
    frozen, other = stores
    await frozen.accept(conversation="x", channel="tg")
    await frozen.turn(answer())
    await frozen.accept()
    (turn,), (send,) = await frozen.lease(), await frozen.sends()
    await beat(clock, 10, other)
    assert await other.states() == ["delivering", "running"]
    await beat(clock, 2, other)
    (again,), (resend,) = await other.lease(), await other.sends()
    assert again.attempt == 2 and resend.doubt_since_ms

    outbox = Outbox(Replies(frozen.store), {}, "", clock)
    for _ in range(2):  # before it has learnt what happened, and after
        assert (await outbox._try(send, None)).error == "its lease lapsed before it could be sent"
        assert await frozen.store.settle([(turn, answer("stale"))]) == [False]
    assert await frozen.store.settle_sends([(send, Undelivered("rejected", "no"))]) == [False]
    assert await other.store.settle([(again, answer())]) == [True]
    await frozen.accept()
    assert frozen.store.holds((await frozen.turn(answer())).fence)


@pytest.mark.parametrize("cause", ["an outage", "a step", "a step back"])
async def test_time_in_which_nobody_could_write_takes_no_lease_away(stores, clock, cause):
    a, b = stores
    await a.accept()
    (turn,) = await a.lease()
    clock.skip(600) if cause == "an outage" else clock.step_wall(600 if cause == "a step" else -600)
    await beat(clock, 2, b)
    await beat(clock, 12, b, a)
    assert await a.store.settle([(turn, answer())]) == [True]
    entries = (await a.store.read.journal("main", 0, 100))[1]
    gaps = [json.loads(entry.detail) for entry in entries if entry.event == "clock.gap"]
    assert len(gaps) == (cause != "an outage")


async def test_one_that_hangs_in_a_transaction_is_thrown_out(stores, database, monkeypatch):
    monkeypatch.setattr(postgres, "_EVICT", postgres._EVICT.replace("4 seconds", "0 seconds"))
    with psycopg.connect(database, autocommit=True) as hung:
        hung.execute(postgres._BEGIN_WRITING, prepare=False)
        assert await stores[0].accept()
        with pytest.raises(psycopg.OperationalError):
            hung.execute("COMMIT")


async def test_a_relay_shares_its_store_with_nobody(stores, rig, database, telegram):
    with pytest.raises(StoreLocked, match="must be alone"):
        await rig.start(
            f'database = "{database}"\n[agent]\nkind = "relay"\n{telegram_table(telegram)}'
        )


def news(event, message=None):
    return [Entry("main", 1, 0, event, message, "{}", "", None)]


async def test_a_turn_outlasts_an_outage_from_which_another_node_recovers_first(pair, clock):
    async def slow(_):
        await clock.sleep(13)
        return "done"

    a, b = await pair()
    await b.stop()
    a.reply = slow
    await a.submit("hello")
    await a.until_states("running")
    clock.skip(12)
    a.store.feed.pass_on(news("store.recovered"))
    await a.until_states("answered", within_s=3)
    assert len(a.turns) == 1


async def test_late_news_of_a_halt_strands_no_turn(pair):
    a, b = await pair()
    await b.stop()
    a.reply = for_ever
    message = await a.submit("hello")
    await a.until_states("running")
    a.reply = lambda _: "done"
    a.store.feed.pass_on(news("turn.halted", message))
    await a.until_states("answered", within_s=3)


async def test_a_channel_moves_while_its_node_still_drains(pair, clock, telegram):
    a, b = await pair(telegram_table(telegram))
    a.reply = for_ever
    await b.stop()
    await a.submit("busy")
    await a.until_states("running")
    await b.start()
    a.service.stop()
    telegram.push("anyone?")
    await b.until_states("running", "answered", within_s=3)


async def test_a_stop_that_is_rolled_back_and_made_again_still_hands_back(stores):
    a, b = stores
    await a.accept()
    await a.lease()
    await asyncio.gather(a.store.stop(), a.store.retry("none such"), return_exceptions=True)
    assert await b.states() == ["queued"]


async def test_a_send_that_is_taken_over_wakes_the_outbox(stores, clock):
    dead, other = stores
    await dead.accept(channel="tg")
    await dead.turn(answer())
    await dead.sends()
    Replies(other.store).on_work((woken := asyncio.Event()).set)
    await beat(clock, 11, other)
    assert woken.is_set()


async def test_lost_commits_are_noticed_though_others_have_taken_their_place(stores, clock):
    a, b = stores
    head = (await a.store.read.journal("main", 0, 0))[0]
    await a.store.note("lost", None)
    a.tamper(f"DELETE FROM journal WHERE seq > {head.head_seq}")
    a.tamper(f"UPDATE chains SET head_seq = {head.head_seq}, head_hash = '{head.head_hash}'")
    await b.accept()
    await b.accept()
    with pytest.raises(StoreUnusable, match="lost records"):
        await beat(clock, 1, a)


async def test_a_node_whose_clock_is_wrong_goes_by_the_database_s(pair, clock):
    def reply(turn):
        if turn.text == "remind me":
            midwatch.follow_up("now", after="15m")
        return "ok"

    clock.agreed_ms = lambda _: clock.now_ms() + 3_600_000
    a, b = await pair()
    a.reply = b.reply = reply
    await a.ask("remind me")
    await clock.run(1)
    assert await a.states() == ["answered"]
    assert (await a.call("GET", "/v1/journal"))[1]["now"] == clock.agreed_ms(0)
    clock.agreed_ms = lambda _: clock.now_ms() - 3_600_000
    await clock.run(1)
    assert max((await a.parts.health.status()).overview.nodes.values()) < 5


async def test_a_node_that_checks_the_store_at_its_start_holds_up_no_other(
    stores, database, monkeypatch
):
    def invariants(_):
        with psycopg.connect(database) as db:
            taking = f"SELECT pg_try_advisory_xact_lock({postgres._WRITE_LOCK}, 0)"
            free.extend(db.execute(taking).fetchone())
        return []

    free = []
    with monkeypatch.context() as patch:
        patch.setattr(audit, "invariants", invariants)
        await stores[0].open()
    assert free == [True]


async def test_a_schedule_s_history_is_not_that_of_an_earlier_run_of_the_same_length(stores):
    a, b = stores
    histories = Histories(a.store.read, 10_000)
    for site, said in ((a, "rain"), (b, "snow")):
        site.tamper("DELETE FROM history")
        await site.accept(conversation=JOBS + "weather")
        exchange = Exchange("Weather?", said, (), "", "")
        run = await site.turn(Finished(parts=(Part(said),), exchange=exchange))
        if site is a:
            await histories.before(run)
            histories.append(run, exchange)
    await a.accept(conversation=JOBS + "weather")
    assert [each.reply for each in await histories.before(*await a.lease())] == ["snow"]


async def test_a_balancer_keeps_every_node_that_can_take_a_request(pair, clock, telegram):
    async def probe(rig, path):
        status, body = await rig.call("GET", path, token=None)
        return status, body["problems"]

    telegram.fault = lambda call: error(502, "Bad Gateway") if call.method in SENDS else None
    a, b = await pair(telegram_table(telegram))
    telegram.push("one")
    await clock.run(17)
    for rig in (a, b):
        assert await probe(rig, "/-/ready") == (503, ["sends-stuck"])
        assert await probe(rig, "/-/serving") == (200, [])
    await b.stop()
    a.reply = for_ever
    await a.submit("busy")
    await a.until_states("delivering", "running")
    await b.start()
    a.service.stop()
    await clock.settle()
    assert await probe(a, "/-/serving") == (503, ["stopping"])
    assert await probe(b, "/-/serving") == (200, [])


async def test_a_balancer_drops_a_node_for_as_long_as_it_cannot_write(rig, clock, database):
    await rig.start(f'database = "{database}"')
    for read_only, expected in (("on", (503, ["store-failing"])), ("off", (200, []))):
        rig.store._db._db.execute(f"SET default_transaction_read_only = {read_only}")
        await clock.run(2)
        status, body = await rig.call("GET", "/-/serving", token=None)
        assert (status, body["problems"]) == expected


@pytest.mark.parametrize("is_outage", [False, True])
async def test_a_node_that_does_not_receive_gives_a_part_20_tries(
    stores, rig, clock, telegram, is_outage
):
    def fault(call):
        return error(500, "Internal Server Error") if is_outage or call.method in SENDS else None

    owner = stores[0]
    await rig.start(telegram_table(telegram))
    await rig.stop()
    channel = rig.parts.routes.channels["telegram"]
    await channel.open()
    telegram.fault = fault
    await owner.accept(conversation="tg:1", channel="tg")
    await owner.turn(answer())
    (send,), results = await owner.sends(), []
    for _ in range(20):
        clock.skip(200)
        results.append((await channel.send(send, None)).kind)
    await channel.close()
    assert results == ["unknown"] * 19 + ["unknown" if is_outage else "held"]


async def test_the_witness_reports_a_lost_node_once_and_no_stopped_one(pair, clock):
    a, b = await pair()
    toml = f'kind = "midwatch"\nurl = "{b.service.url}"\ntoken = "{READ}"'
    watched = Watched(b.folder, clock, toml)
    await a.stop()
    await clock.run(12)
    assert codes(await watched()) == []
    await a.start()
    await a.crash()
    await clock.run(12)
    assert codes(await watched.once()) == ["node-lost"]
    clock.skip(601)
    await clock.run(12)
    assert codes(await watched.once()) == []
    (lost,) = (await watched()).findings
    assert (lost.code, lost.subject, lost.event) == ("node-lost", a.store.node.id, True)
    assert codes(await watched()) == []
