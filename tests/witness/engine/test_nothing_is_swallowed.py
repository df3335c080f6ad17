"""Each way of sparing someone a page has a limit, so that none can hide a failure."""

import random
import sqlite3
import time
from contextlib import closing

import pytest

from midwatch.witness.checks.base import CannotTell
from midwatch.witness.results import Doubt, Result
from tests.witness.engine.conftest import check, finding

AGENT_AND_SITE = check("agent") + check("site", 'depends_on = ["agent"]')
PING = '[[checks]]\nname = "job"\nkind = "ping"\nkey = "k"\nperiod = "5m"\n'


@pytest.fixture
async def start(witness, pager, clock):
    async def start(toml):
        await witness.start(toml + pager.recipient() + pager.recipient("boss", "level = 2"))
        await clock.run(15)

    return start


async def ack_all(witness):
    await witness.call("POST", "/v1/acks", json={"all": True})


async def blind(look):
    raise CannotTell("no access")


@pytest.mark.parametrize(("cause", "within_s"), [(False, 30), (True, 3_700)])
async def test_an_acknowledged_failure_does_not_explain_others_for_ever(
    start, witness, pager, clock, sees, cause, within_s
):
    await start(AGENT_AND_SITE)
    sees["agent"] = [finding("old", cause=cause)]
    await clock.until(pager.pages)
    await ack_all(witness)
    sees["site"] = [finding()]
    await clock.run(15)
    if cause:
        await ack_all(witness)  # which is only about what was paged
    await clock.until(lambda: "Failing: site (broken)" in pager.titles(), within_s)


async def test_neither_a_later_cause_nor_more_victims_delay_an_escalation(
    start, pager, clock, sees
):
    await start(AGENT_AND_SITE)
    sees["site"] = [finding()]
    await clock.until(pager.pages)
    for minute in range(15):
        sees["site"] = [finding(occurrence=str(minute))]
        sees["agent"] = [finding("process-dead", cause=True)] if minute > 8 else []
        await clock.run(60.2)
    assert pager.titles("boss") == ["Not acknowledged: site (broken)"]


async def test_a_link_acknowledges_only_what_its_own_page_said(start, witness, pager, clock, sees):
    await start(check("a") + check("b"))
    pager.lose, sees["a"] = 1, [finding()]
    (page,) = await clock.until(pager.pages)
    pager.down.add("me")
    sees["b"] = [finding()]
    await clock.run(30)
    await witness.call("POST", page.link, token=None)
    pager.down.clear()
    await clock.until(lambda: "Failing: b (broken)" in pager.titles("me"))


async def test_another_condition_failing_is_news_and_one_mending_is_not(
    start, witness, pager, clock, tmp_path
):
    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as db:
        db.executescript("CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 0)")
        await start(
            '[[checks]]\nname = "s"\nkind = "sql"\ndatabase = "a.db"\nquery = "select * from t"\n'
            'expect = ["row.a == 0", "row.b == 0"]\n'
        )
        for change in ("b = 1", "a = 0"):
            await ack_all(witness)
            db.execute(f"UPDATE t SET {change}")
            await clock.run(400)
            assert pager.titles()[1:] == ["Failing again: s (condition-failed)"]


async def test_a_job_that_failed_and_then_falls_silent_pages_again(start, witness, pager, clock):
    await start(PING)
    await witness.call("GET", "/ping/k/1")
    await clock.until(pager.pages)
    await ack_all(witness)
    await clock.until(lambda: "Failing: job (ping-missed)" in pager.titles(), within_s=380)


async def test_a_failure_that_is_over_at_once_is_still_told(start, witness, pager, clock):
    await start(PING)
    await witness.call("GET", "/ping/k/1")
    await witness.call("GET", "/ping/k")
    (page,) = await clock.until(pager.pages)
    assert "you were not told" in page.body


async def test_a_burst_of_blips_does_not_delay_a_real_failure(start, pager, clock, sees):
    names = [f"blip{number}" for number in range(8)]
    await start("".join(map(check, [*names, "agent"])))
    for name in names:
        for seen in ([finding()], []):
            sees[name] = seen
            await clock.run(10)
    sees["agent"] = [finding("process-dead")]
    await clock.until(lambda: "process-dead" in pager.pages()[-1].body, within_s=27)


async def test_an_event_beside_a_standing_finding_and_a_renamed_check_is_kept(
    start, witness, pager, clock, sees
):
    await start(check())
    pager.down.update(["me", "boss"])
    sees["job"] = [finding(subject="standing"), finding(subject="happened", event=True)]
    await clock.run(10)
    witness.write(check("renamed") + pager.recipient())
    await clock.run(10)
    pager.down.clear()
    (page,) = await clock.until(pager.pages)
    assert "happened" in page.body and "no longer watched" in page.body
    assert [found["subject"] for found in (await witness.status())["findings"]] == ["happened"]


async def test_a_route_that_never_answers_cleanly_is_no_flood(start, pager, clock, sees, coarse):
    await start(check(more='every = "1m"'))
    pager.lose, sees["job"] = 10**6, [finding()]
    await clock.run(6 * 3_600)
    assert len(pager.pages("me")) < 25


async def test_a_corrected_address_hears_of_what_is_open(start, witness, pager, clock, sees):
    sees["job"] = [finding()]
    await start(check())
    witness.write(check() + f'[[recipients]]\nname = "me"\nurl = "{pager.route("right")}"\n')
    await clock.until(lambda: pager.pages("right"), within_s=10)


async def test_an_edited_check_is_run_at_once_however_seldom_it_runs(
    start, witness, pager, clock, sees
):
    await start(check(more='every = "24h"'))
    sees["job"] = [finding()]
    witness.write(check(more='every = "23h"') + pager.recipient())
    await clock.until(pager.pages, within_s=10)


async def test_a_check_that_keeps_stalling_the_witness_hides_nothing(start, pager, clock, sees):
    async def stall(look):
        await clock.sleep(0.01)
        clock.skip(3.2)
        return Result(findings=[finding()])

    await start(check())
    sees["job"] = stall
    await clock.until(pager.pages, within_s=300)


async def test_its_own_hard_work_is_not_taken_for_sleep(start, witness, clock, monkeypatch):
    await start(check())
    spent_s = time.process_time()
    monkeypatch.setattr(time, "process_time", lambda: spent_s + 5)
    clock.skip(5)
    await clock.run(2)
    assert witness.witness.board.own.gaps == []


async def test_a_passing_doubt_is_no_recovery_from_a_lasting_one(start, pager, clock, sees):
    async def starting(look):
        return Result(doubts=[Doubt("it is starting", passing=True)])

    await start(check())
    sees["job"] = blind
    await clock.until(pager.pages, within_s=330)
    sees["job"] = starting
    await clock.run(60)
    assert pager.titles() == ["Failing: job (check-unknown)"]


async def test_a_bug_in_one_part_is_paged_and_ends_nothing(start, witness, pager, clock):
    await start(check())
    witness.witness.scheduler._record = None
    await clock.until(pager.pages)
    assert pager.titles() == ["Failing: (witness) (witness-fault)"] and witness.witness.unfit()


async def test_no_config_can_end_a_running_witness(start, witness, clock):
    await start(check())
    witness.write('trial = true\n[[checks]]\nname = "h"\nkind = "hermes"\nhome = "~.hermes"\n')
    await clock.run(5)
    assert "write ~/" in (await witness.status())["findings"][0]["evidence"]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
async def test_whatever_came_before_a_new_failure_pages_and_no_notice_is_left(
    witness, pager, clock, sees, seed
):
    dice = random.Random(seed)

    def config():
        more = check("c") * dice.randint(0, 1) + pager.recipient(
            "boss", "level = 2"
        ) * dice.randint(0, 1)
        return AGENT_AND_SITE + more + pager.recipient()

    async def change_what_is_seen():
        dead, event = finding("dead", cause=True, confirm_s=20), finding("gone", event=True)
        victim = finding("lost", occurrence=str(dice.random()))
        choices = [[], blind, [finding()], [finding(confirm_s=None)], [dead], [event], [victim]]
        sees[dice.choice(["agent", "site", "c"])] = dice.choice(choices)

    async def disturb():
        match dice.randrange(7):
            case 0:
                pager.down ^= {dice.choice(["me", "boss"])}
            case 1:
                pager.lose = 2
            case 2:
                await ack_all(witness)
            case 3:
                witness.write(config())
            case 4:
                await witness.crash()
                await witness.start()
            case 5:
                clock.step_wall(dice.choice([-7_200, -30, 30, 7_200]))
            case 6:
                await witness.call("POST", "/v1/silences", json={"check": "*", "for_s": 60})

    await witness.start(config())
    for _ in range(60):
        await dice.choice([change_what_is_seen, disturb])()
        await clock.run(dice.choice([1, 2, 11, 30]))
    pager.down, pager.lose = set(), 0
    sees.clear()
    sees["agent"] = [finding("the-last")]
    await clock.run(500)
    assert any("the-last" in page.body for page in pager.pages("me"))
    assert [recipient["waiting"] for recipient in (await witness.status())["recipients"]][-1] == 0
    assert witness.witness.own.faults() == []
