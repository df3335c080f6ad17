import asyncio
import threading
from contextlib import closing

import apsw
import pytest

from midwatch.core.errors import AgentDown, StoreRefused, StoreUnusable, Unavailable
from tests.support.rig import failing, for_ever


async def ready(rig):
    status, body = await rig.call("GET", "/-/ready", token=None)
    assert (status == 200) == body["ready"]
    return body["problems"]


async def test_an_idle_gateway_is_ready_and_writes_nothing(rig, clock):
    await rig.start("")
    started = await rig.events()
    await clock.run(590)  # until retention is first applied
    assert await ready(rig) == []
    assert await rig.events() == started


async def test_a_gateway_that_answers_nothing_is_not_ready(rig):
    rig.reply = failing
    await rig.start("")
    for number in range(3):
        await rig.ask("hello", f"c{number}")
    assert await ready(rig) == ["messages-failing"]
    rig.reply = lambda turn: "fine"
    await rig.ask("hello")
    assert await ready(rig) == []


async def test_a_blocked_agent_stops_no_intake_and_the_stall_shows(rig, clock):
    rig.reply = for_ever
    await rig.start("[lanes]\nchat = 1")
    await rig.submit("blocks")
    await rig.submit("waits", "d")
    await clock.run(61)
    await rig.submit("still taken", "e")
    assert await ready(rig) == ["turns-stalled"]
    _, status = await rig.call("GET", "/v1/status")
    assert status["overview"]["running"]["chat"]["longest_s"] >= 60


async def test_a_full_backlog_refuses_and_is_not_ready(rig):
    rig.reply = for_ever
    await rig.start("[turns]\nbacklog = 1")
    await rig.submit("one")
    status, body = await rig.call("POST", "/v1/messages", json={"conversation": "c", "text": "two"})
    assert (status, await ready(rig)) == (503, ["backlog-full"])
    assert "limit of 1" in body["error"]


async def test_a_blocked_checkpoint_turns_health_bad_until_the_reader_lets_go(rig, clock, caplog):
    await rig.start("")
    with closing(apsw.Connection(str(rig.folder / "gateway-state/midwatch.db"))) as reader:
        reader.execute("BEGIN; SELECT count(*) FROM messages").fetchall()
        for _ in range(5):
            await rig.ask("hello")
            await clock.run(2)
        assert await ready(rig) == ["checkpoint-blocked"]
    await clock.run(2)
    assert await ready(rig) == []
    assert caplog.text.count("problem.began") == 1


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
async def test_a_full_disk_is_reported_without_writing_and_a_finished_turn_is_not_lost(
    disk, rig, clock, caplog
):
    async def reply(turn):
        disk.full = True
        return "worked out while the disk filled"

    rig.reply = reply
    await rig.start("")
    message_id = await rig.submit("hello")
    await clock.run(60)
    with pytest.raises(Unavailable):
        await rig.submit("refused")
    assert await ready(rig) == ["store-failing"]
    assert caplog.text.count("store.failing") == 1
    disk.full = False
    assert (await rig.outcome(message_id)).state == "answered"
    assert (len(rig.turns), await rig.states(), await ready(rig)) == (1, ["answered"], [])


async def test_damage_found_while_running_stops_the_gateway(rig, clock):
    await rig.start("")
    (rig.folder / "gateway-state/midwatch.db").unlink()
    task, rig.task = rig.task, None
    await clock.until(task.done, within_s=5)
    with pytest.raises(StoreUnusable, match="deleted or replaced"):
        await task


async def test_the_loops_lag_is_measured(rig, clock):
    await rig.start("")
    await clock.settle()
    clock.skip(8.5)
    await clock.run(0)
    assert await ready(rig) == ["loop-stalled"]
    assert b"midwatch_loop_lag_seconds 8.0" in (await rig.call("GET", "/metrics"))[1]


async def test_retention_runs_by_itself(rig, clock):
    await rig.start('retention = "5d"')
    await rig.ask("old")
    clock.skip(6 * 86_400)
    await rig.until_states(within_s=1)
    assert "store.pruned" in await rig.events()


async def test_several_turns_that_never_end_are_a_stall_and_one_is_only_slow(rig, clock):
    rig.reply = for_ever
    await rig.start("")
    await rig.submit("long", "a")
    await clock.run(310)
    status = await rig.parts.health.status()
    assert (status.ready, [problem.code for problem in status.attention]) == (True, ["turn-slow"])
    for conversation in "bc":
        await rig.submit("hangs", conversation)
    await clock.run(1)
    assert await ready(rig) == ["turns-stalled"]


async def test_a_message_that_is_always_put_off_shows_and_then_lets_its_chat_go_on(rig, clock):
    def reply(turn):
        if turn.text == "too big":
            raise AgentDown("over the limit of tokens a minute")
        return "fine"

    rig.reply = reply
    await rig.start("")
    stuck, behind = await rig.submit("too big"), await rig.submit("next")
    seen = set()
    while (await rig.get(behind)).state != "answered":
        await rig.ask("hello", "other")
        await clock.run(20)
        seen.update(await ready(rig))
        assert len(rig.turns) < 200
    assert "turns-stalled" in seen
    assert "while others were answered" in (await rig.get(stuck)).reason


async def test_posts_do_not_hide_that_every_turn_fails(rig):
    rig.reply = failing
    await rig.start("")
    for _ in range(3):
        await rig.ask("hello")
        await rig.call("POST", "/v1/sends", json={"conversation": "notes", "text": "digest"})
    assert await ready(rig) == ["messages-failing"]


async def test_a_writer_that_hangs_outside_a_transaction_is_shown_and_logged(
    real_rig, monkeypatch, caplog
):
    logged, release = asyncio.Event(), threading.Event()

    def hang():
        monkeypatch.setattr("midwatch.gateway.health._WRITE_WITHIN_S", 0)
        release.wait()

    caplog.handler.addFilter(lambda r: "store-stalled" in r.getMessage() and logged.set())
    await real_rig.start("")
    monkeypatch.setattr(real_rig.store, "_save_marker", hang)
    try:
        await logged.wait()
        assert await ready(real_rig) == ["store-stalled"]
    finally:
        release.set()
        caplog.handler.filters.clear()


async def test_checkpoints_go_on_while_writes_fail(rig, clock, monkeypatch):
    async def refuse(channels):
        raise StoreRefused("the WAL has filled the disk")

    await rig.start("")
    monkeypatch.setattr(rig.store, "tend", refuse)
    await clock.run(3)
    assert rig.store.condition.wal_bytes is not None


async def test_a_wal_at_its_limit_is_never_ready(rig, clock, monkeypatch):
    monkeypatch.setattr("midwatch.store.store.WAL_LIMIT_BYTES", 1)
    await rig.start("")
    await clock.run(3)
    with pytest.raises(Unavailable):
        await rig.submit("refused")
    assert await ready(rig) == ["checkpoint-blocked"]
