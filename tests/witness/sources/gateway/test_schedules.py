import asyncio
from datetime import datetime

import pytest
from filelock import FileLock
from msgspec.structs import replace

from midwatch.core import schedules as wishes
from midwatch.core.work import (
    CHILDREN,
    JOBS,
    LOCAL,
    MEMORIES,
    Address,
    Finished,
    Inbound,
    Undelivered,
    Unfinished,
)
from midwatch.homes.gateway import DATABASE, LOCK
from midwatch.server.background import api
from midwatch.store import accept
from midwatch.store.background import schedules
from midwatch.witness.sources.gateway.source import Api, File
from tests.store.conftest import answer
from tests.support.checks import Watched, codes
from tests.support.rig import READ, for_ever
from tests.support.witness import FakePager, WitnessRig
from tests.witness.sources.gateway.conftest import Home

DONE, HOPELESS = Finished(silence="done"), Unfinished("hopeless", "the disk is full")
HOUR = 3_600


def plan(name="digest", **keys):
    keys = keys if keys.keys() & {"cron", "every", "at"} else keys | {"every": "1h"}
    wish = wishes.Schedule(name=name, prompt="Any news?", to="tg:42", **keys)
    return wishes.plan(wish, lambda to: Address("tg", to, "42"))


async def declare(home, **jobs):
    await home.store.transact(schedules.declare, jobs, {})


async def tick(home, result=DONE):
    """One round of the gateway's ticker, and the turns that come of it."""
    await home.store.transact(schedules.fire, True)
    jobs = await home.lease() if result else []
    await home.store.settle([(job, result) for job in jobs])
    return jobs


async def found(home, **options):
    findings = await home.look(**options)
    assert not home.result.doubts
    return sorted((each.code, each.subject) for each in findings)


def far(rig):
    toml = f'kind = "midwatch"\nurl = "{rig.service.url}"\ntoken = "{READ}"'
    return Watched(rig.folder, rig.clock, toml)


def table(name, when='every = "1h"'):
    return f'[[schedules]]\nname = "{name}"\n{when}\nprompt = "Any news?"\nto = "demo"\n'


class Live(Home):
    """A gateway that stays up. No process may read its own store, so the witness gets a copy."""

    def __init__(self, folder, clock):
        super().__init__(folder, clock)
        self.shown, self.folder = self.folder, folder / "open"
        self.shown.mkdir()
        self.lock = FileLock(self.shown / LOCK)

    def show(self):
        (copy := self.shown / DATABASE).unlink(missing_ok=True)
        self.tamper(f"VACUUM INTO '{copy}'")

    async def look(self, *, once=False):
        self.show()
        await super().look(once=once)
        return self.result.findings


@pytest.fixture
async def live(tmp_path, clock):
    async with Live(tmp_path, clock) as live:
        with live.lock:
            yield live


async def test_case_26_a_dead_ticker_is_found_until_it_runs_again(live, clock):
    await declare(live, digest=plan())
    due_ms = clock.now_ms() + 1000 * HOUR
    clock.skip(HOUR + 59)
    assert await found(live) == []
    clock.skip(1)
    for once in (False, True):
        (missed,) = await live.look(once=once)
        assert (missed.code, missed.subject, missed.since_ms) == ("job-missed", "digest", due_ms)
    await tick(live)
    assert await found(live) == []
    assert set(live.result.coverage) == {"process", "schedules", "http"}


@pytest.mark.parametrize(
    "lie", ["next_at = NULL", "next_at = next_at + 3600000, settled_at = next_at"]
)
async def test_case_26_one_job_that_the_ticker_passes_by_is_found(live, clock, lie):
    await declare(live, bad=plan("bad"), good=plan("good"))
    live.tamper(f"UPDATE schedules SET {lie} WHERE name = 'bad'")
    clock.skip(HOUR)
    assert len(await tick(live)) == 1
    clock.skip(60)
    assert await found(live) == await found(live, once=True) == [("job-missed", "bad")]


async def test_an_occurrence_that_was_passed_over_is_found_after_the_next_has_run(live, clock):
    await declare(live, digest=plan(every="1m"))
    live.tamper("UPDATE schedules SET next_at = next_at + 60000")
    clock.skip(120)
    await tick(live)
    (missed,) = await live.look()
    assert (missed.code, missed.since_ms) == ("job-missed", clock.now_ms() - 60_000)
    clock.skip(60)
    await tick(live)
    assert await found(live) == []


async def test_case_26_through_the_api_of_a_gateway_that_says_it_is_ready(rig, clock, monkeypatch):
    monkeypatch.setattr("midwatch.gateway.scheduler.Scheduler.run", for_ever)
    monkeypatch.setattr(Api, "schedule_rows", 2)
    names = ["a b", "c", "d"]
    await rig.start("".join(table(name, 'every = "10s"') for name in names))
    await clock.run(70)
    assert await rig.problems() == []
    findings = (await far(rig)()).findings
    assert [(each.code, each.subject) for each in findings] == [("job-missed", n) for n in names]


async def test_a_sleep_pages_nobody_and_a_dead_ticker_pages_once(live, clock, tmp_path):
    await declare(live, a=plan("a"), b=plan("b"))
    live.show()
    async with FakePager(clock) as pager:
        witness = WitnessRig(tmp_path, clock)
        try:
            check = 'name = "g"\nkind = "midwatch"\nhome = "gateway-state"\nevery = "30s"'
            await witness.start(f"[[checks]]\n{check}\n{pager.recipient()}")
            await clock.run(5)
            clock.step_wall(2 * HOUR - 420)
            await clock.run(300)
            assert [len(await tick(live)) for _ in range(2)] == [1, 1]
            live.show()
            await clock.run(120 + 380)
            assert pager.pages() == []
            await clock.run(60)
            (page,) = pager.pages()
            assert "neither a run nor a recorded skip" in page.body
        finally:
            await witness.close()


async def test_a_dead_gateway_is_one_finding_and_its_catching_up_is_none(live, clock):
    jobs = {name: plan(name) for name in "abc"} | {"all": plan("all", every="10m", missed="all")}
    await declare(live, **jobs)
    live.lock.release()
    clock.skip(5 * HOUR + 120)
    assert await live.codes() == ["process-dead"]
    live.lock.acquire()
    await live.open()
    await declare(live, **jobs)
    runs = 0
    while begun := await tick(live):
        runs += len(begun)
        clock.skip(5)
        assert await found(live) == await found(live, once=True) == []
    assert runs == 9
    clock.skip(60)
    assert await found(live) == []


async def test_catching_up_that_stops_half_way_is_found(live, clock):
    await declare(live, a=plan("a"), b=plan("b"))
    clock.skip(HOUR + 600)
    await tick(live)
    clock.skip(60)
    assert await found(live) == [("job-missed", "b")]


@pytest.mark.parametrize("eve", ["2027-03-27T23:00Z", "2027-10-30T23:00Z"])
async def test_daylight_saving_misses_nothing(live, clock, eve):
    clock.skip(datetime.fromisoformat(eve).timestamp() - clock.now_ms() / 1000 + 90)
    paris = {"timezone": "Europe/Paris"}
    night, often = plan("night", cron="30 2 * * *", **paris), plan(cron="30 * * * *", **paris)
    await declare(live, night=night, digest=often)
    ran = []
    for _ in range(8):
        clock.skip(1_710)
        ran += [job.envelope.background.schedule for job in await tick(live)]
        clock.skip(90)
        assert await found(live) == []
    assert (ran.count("night"), ran.count("digest")) == (1, 4)


async def test_skips_edits_removals_and_a_clock_set_back_are_all_accounted_for(live, clock):
    soon = datetime.fromtimestamp(clock.now_ms() / 1000 + 600).astimezone().isoformat()
    await declare(live, digest=plan(missed="skip"), once=plan("once", at=soon))
    await live.store.transact(schedules.add, "own", plan("own"))
    assert await found(live) == []
    await live.store.transact(schedules.remove, "own")
    clock.skip(3 * HOUR + 600)
    assert len(await tick(live) + await tick(live)) == 1
    clock.skip(120)
    assert await found(live) == []
    await declare(live, digest=plan(every="5m"))
    await live.store.transact(schedules.run_now, "digest")
    clock.step_wall(-HOUR)
    await tick(live)
    clock.skip(300)
    assert len(await tick(live)) == 1 and await found(live) == []
    clock.skip(360)
    assert await found(live) == [("job-missed", "digest")]


async def test_without_its_entries_a_schedule_counts_from_where_it_was_settled(live, clock):
    await declare(live, digest=plan(every="10d"))
    assert await found(live) == []
    clock.skip(10 * 86_400)
    await tick(live)
    clock.skip(9 * 86_400)
    while await live.store.prune(86_400):
        pass
    assert await found(live) == await found(live, once=True) == []
    assert not any(
        "digest" in entry.detail for entry in File(live.shown / DATABASE).page(0, 99).entries
    )
    clock.skip(86_400 + 60)
    assert await found(live) == await found(live, once=True) == [("job-missed", "digest")]


async def test_case_23_a_schedule_that_leaves_the_config_or_breaks_is_found(rig):
    await rig.start(table("digest") + table("report"))
    assert (await far(rig)()).verdict == "ok"
    await rig.stop()
    await rig.start(table("digest", 'cron = "never"'))
    broken, gone = (await far(rig)()).findings
    assert (broken.code, broken.subject) == ("schedule-broken", "digest")
    assert (gone.code, gone.subject) == ("schedule-gone", "report") and "cron" in broken.evidence
    await rig.call("POST", "/v1/schedules/report/remove")
    assert codes(await far(rig)()) == ["schedule-broken"]


async def test_a_schedule_that_leaves_the_store_unrecorded_is_reported_once(live):
    await declare(live, digest=plan())
    live.tamper("DELETE FROM schedules")
    (gone,) = await live.look()
    assert (gone.code, gone.subject, gone.event) == ("schedule-gone", "digest", True)
    assert await found(live) == []


async def test_one_that_is_removed_between_two_reads_is_not_lost(live, monkeypatch):
    await live.store.transact(schedules.add, "digest", plan())
    real, loop = File.schedules, asyncio.get_running_loop()

    def late(source, after):
        removal = live.store.transact(schedules.remove, "digest")
        asyncio.run_coroutine_threadsafe(removal, loop).result()
        live.show()
        return real(source, after)

    monkeypatch.setattr(File, "schedules", late)
    assert await found(live) == []


async def test_a_timing_that_cannot_be_worked_out_is_unknown_and_hides_no_other(live, clock):
    await declare(live, a=plan("a", cron="0 * * * *", timezone="Europe/Paris"), b=plan("b"))
    live.tamper("UPDATE schedules SET plan = replace(plan, 'Paris', 'Atlantis')")
    clock.skip(HOUR + 60)
    assert [each.subject for each in await live.look()] == ["b"]
    (doubt,) = live.result.doubts
    assert "Atlantis" in doubt.detail and doubt.codes == ("job-missed",)


async def test_a_gateway_from_before_schedules_has_none(rig, home, monkeypatch):
    async with home:
        pass
    home.tamper("DROP TABLE schedules; UPDATE facts SET value = '5' WHERE name = 'format'")
    assert await found(home) == []
    monkeypatch.setattr(api, "routes", lambda parts: [])
    await rig.start('state = "other"')
    monkeypatch.setattr("midwatch.witness.sources.gateway.marks.Marks.enter", lambda *_: None)
    assert (await rig.call("GET", "/v1/schedules"))[0] == 404
    assert (await far(rig)()).verdict == "ok"


async def test_an_older_gateways_failing_backup_is_still_read(live):
    def record(tx, event, note=None):
        tx.record(event, None, note, job="backup /data")

    await live.store.transact(record, "backup.failed", "no folder")
    assert await found(live) == [("backup-failing", "backup /data")]
    await live.store.transact(record, "backup.done")
    assert await found(live) == []


@pytest.mark.parametrize("result", [HOPELESS, Unfinished("held", "the disk is full")])
async def test_a_failed_or_held_run_goes_by_its_schedules_name(live, clock, result):
    await declare(live, digest=plan())
    clock.skip(HOUR)
    (job,) = await tick(live, result)
    (failed,) = await live.look()
    assert (failed.code, failed.subject) == ("job-failed", "digest")
    assert "the disk is full" in failed.evidence
    await live.store.cancel(job.id)
    assert await found(live) == []


async def test_a_long_runs_result_gets_its_time_to_go_out_and_is_then_undelivered(live, clock):
    await declare(live, digest=plan(every="1d", timeout="2h"))
    clock.skip(86_400)
    await tick(live, None)
    (job,) = await live.lease()
    clock.skip(HOUR)
    await live.store.settle([(job, answer("the news"))])
    await live.send(Undelivered("refused", "connection refused"))
    clock.skip(299)
    assert await found(live) == []
    clock.skip(1)
    (stranded,) = await live.look()
    assert (stranded.code, stranded.subject) == ("job-undelivered", "digest")
    assert "the news" in stranded.evidence


async def test_a_failing_backup_is_one_finding_until_a_run_is_good(live, clock):
    name = "backup:/srv/a:1"
    chore = replace(plan(every="1d"), origin="chore", address=Address(LOCAL, JOBS + name, "x"))
    background = replace(chore.envelope.background, schedule=name, tell=False)
    chore = replace(chore, envelope=replace(chore.envelope, background=background))
    await live.store.transact(schedules.declare, {}, {name: (chore, HOUR)})
    for _ in range(2):
        clock.skip(HOUR)
        await tick(live, HOPELESS)
        (failing,) = await live.look()
        assert (failing.code, failing.subject, failing.occurrence) == ("backup-failing", name, "")
        assert "the disk is full" in failing.evidence and failing.confirm_s == 600
    clock.skip(HOUR)
    await tick(live)
    assert await found(live) == []


async def admit(home, conversation, origin):
    inbound = Inbound(address=Address(LOCAL, conversation, conversation), text="Go", origin=origin)
    await home.store.transact(accept.admit, inbound)


async def test_a_parked_chunk_and_a_failed_child_are_named_and_are_no_chats(live):
    await live.accept(conversation="tg:42", channel="tg")
    await live.turn(DONE)
    await admit(live, f"{MEMORIES}tg:42", "memory")
    await admit(live, f"{CHILDREN}scout/1", "child")
    await tick(live, HOPELESS)
    expected = [("memory-parked", "memory of tg:42"), ("task-failed", "task scout/1")]
    assert await found(live) == expected
    assert set(live.result.coverage) == {"process", "tg"}


@pytest.mark.parametrize("once", [False, True])
async def test_a_run_may_wait_and_then_run_for_as_long_as_it_was_given(
    live, clock, monkeypatch, once
):
    async def seen():
        for _ in range(2):  # so that one look no longer reaches back to the run's entries
            await live.store.transact(lambda tx: [tx.record("filler") for _ in range(4)])
        return await found(live, once=once)

    monkeypatch.setattr(File, "page_rows", 2)
    await declare(live, digest=plan(every="1d", timeout="6h", late="2h"))
    clock.skip(86_400)
    await tick(live, None)
    for given_s in (2 * HOUR, 6 * HOUR + 60):
        clock.skip(given_s - 1)
        assert await seen() == []
        clock.skip(1)
        assert await seen() == [("job-stuck", "digest")]
        await live.lease()


async def test_a_sleep_is_not_counted_against_a_run(live, clock):
    await declare(live, digest=plan(every="1d", timeout="1h"))
    clock.skip(86_400)
    await tick(live, None)
    await live.lease()
    assert await found(live) == []
    clock.step_wall(8 * HOUR)
    await live.tend()
    clock.skip(HOUR)
    assert await found(live) == []
    clock.skip(60)
    (stuck,) = await live.look()
    assert (stuck.code, stuck.allowed_s) == ("job-stuck", HOUR + 60)


async def test_a_callback_may_wait_for_its_busy_parent(live, clock):
    await admit(live, "tg:42", "callback")
    clock.skip(HOUR - 1)
    assert await found(live) == []
    clock.skip(1)
    assert await found(live) == [("unanswered", "tg:42")]


async def test_failed_tasks_crowd_out_no_chat(live, clock, monkeypatch):
    monkeypatch.setattr("midwatch.witness.sources.gateway.chats._MOST", 2)
    for number in range(3):
        await admit(live, f"{CHILDREN}scout/{number}", "child")
    await tick(live, HOPELESS)
    clock.skip(1)
    await live.accept(conversation="tg:42", channel="tg")
    clock.skip(300)
    assert await live.codes() == ["job-failed", "task-failed", "task-failed", "unanswered"]
