import asyncio
from itertools import pairwise

import pytest

import midwatch
from midwatch.core.errors import ConfigError
from midwatch.core.rules import Notices
from midwatch.store.background import schedules
from tests.background.support import attention, job, later, listed, ms, outage, runs, states
from tests.support.rig import AGENT, READ, failing, for_ever, replies, telegram_table
from tests.support.telegram import error


async def test_a_job_prompts_the_agent_at_its_local_time_and_delivers(rig, clock, telegram):
    digest = job(cron="0 10 * * *", timezone="Europe/Paris", to="telegram:1")
    await rig.start(digest + telegram_table(telegram))
    await later(clock, (ms("2027-01-15T10:00+01:00") - clock.now_ms()) / 1000 - 10)
    assert rig.turns == []
    (run,) = await rig.until_states("answered")
    assert telegram.texts(1) == ["re: News?"] and run.replies[0].receipt
    assert (rig.turns[0].lane, run.received_at.isoformat()[11:19]) == ("scheduled", "09:00:00")


async def test_a_run_succeeds_only_once_delivered_or_declared_silent(rig, clock, telegram):
    telegram.fault = lambda c: (
        error(403, "Forbidden: blocked") if c.method == "sendMessage" else None
    )
    rig.reply = lambda turn: {"a": "news", "b": "NO_REPLY", "c": ""}[turn.text]
    jobs = (job(name, name, f"telegram:{n}", every="1h") for n, name in enumerate("abc", 1))
    await rig.start("".join(jobs) + telegram_table(telegram))
    await later(clock, 3_600)
    await rig.until_states("failed", "silent", "failed")
    assert "dead-letters" in await attention(rig)


async def test_whoever_expects_a_failing_job_is_told_once(rig, clock, telegram):
    rig.reply = failing
    await rig.start(job(every="1m", to="telegram:1") + telegram_table(telegram))
    first, _ = await rig.until_states("failed", "failed", within_s=150)
    await clock.run(5)
    assert telegram.texts() == [Notices().background.format(id=first.id)]


async def test_each_failed_run_stays_a_dead_letter_and_takes_no_room_from_chat(rig, clock):
    rig.reply = failing
    await rig.start(job(every="1h") + "[turns]\nattempts = 1\nbacklog = 1\n")
    for _ in range(2):
        await later(clock, 3_600)
    rig.reply = lambda turn: "well again"
    assert replies(await rig.ask("hello")) == ["well again"]
    await later(clock, 3_600)
    assert await states(rig) == ["failed", "failed", "answered"]


async def test_each_run_begins_afresh(rig, clock):
    await rig.start(job(every="10s"))
    await rig.ask("a secret")
    await clock.run(25)
    assert [turn.history for turn in rig.turns[1:]] == [(), ()]


@pytest.mark.parametrize("kept", [0, 0.5])
async def test_case_23_a_job_that_vanishes_from_the_file_is_kept_and_reported(rig, clock, kept):
    whole = job(every="1h")
    await rig.start(whole)
    await rig.stop()
    if kept:  # cut through a line, which is no TOML
        with pytest.raises(ConfigError):
            await rig.start(whole[:-4])
        assert rig.file.read_text().endswith(whole[:-4])
    else:
        await rig.start("")
        assert await attention(rig) == ["schedule-gone"]
        assert (await listed(rig))["digest"].text == "News?"
        await rig.stop()
    await rig.start(whole)
    await later(clock, 3_600)
    assert await states(rig) == ["answered"] and await attention(rig) == []


async def test_taking_a_job_out_on_purpose_is_confirmed_by_removing_it(rig):
    await rig.start(job(every="1h"))
    status, said = await rig.call("POST", "/v1/schedules/digest/remove")
    assert status == 409 and "config file" in said["error"]
    await outage(rig, 1, "")
    assert (await rig.call("POST", "/v1/schedules/digest/remove"))[0] == 200
    assert await attention(rig) == [] and await listed(rig) == {}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"cron": "61 * * * *"}, "cron: is not a cron expression"),
        ({"cron": "0 9 * * *", "timezone": "Mars/Olympus"}, "timezone: is not a time zone"),
        ({"cron": "0 9 * * *", "every": "1h"}, "just one of"),
        ({"evry": "1h"}, "Did you mean 'every'"),
        ({"every": "1h", "to": "telgram:1"}, "on no channel"),
        ({"every": "1h", "to": None}, "`to` is missing"),
        ({"every": "1h", "prompt": "${NOT_SET_ANYWHERE}"}, "NOT_SET_ANYWHERE is not set"),
        ({"at": "2027-03-01T09:00"}, "does not say where"),
    ],
)
async def test_case_26_a_bad_job_is_reported_and_stops_no_other(rig, clock, keys, cause):
    await rig.start(job("bad", **keys) + job(every="10s"))
    await clock.run(11)
    assert await states(rig) == ["answered"] and await attention(rig) == ["schedule-broken"]
    assert cause in (await listed(rig))["bad"].error


async def test_a_job_with_no_name_of_its_own_is_refused(rig):
    for toml, cause in [
        (job(None, every="1h"), "name: missing"),
        (job(every="1h") * 2, "two schedules have this name"),
        (job("a/b", every="1h"), "letters, digits"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            await rig.start(toml)


@pytest.mark.parametrize("when", ["before its commit", "in its turn"])
async def test_case_27_a_kill_at_the_due_time_loses_no_occurrence(rig, clock, monkeypatch, when):
    await rig.start(job(every="24h"))
    with monkeypatch.context() as patch:
        if when == "in its turn":
            patch.setattr(rig, "reply", for_ever)
            await later(clock, 86_400, 1)
        else:
            enter = schedules._enter
            patch.setattr(schedules, "_enter", lambda *args: [enter(*args), failing()])
            await later(clock, 86_400, 0)
            assert isinstance(
                (await asyncio.gather(rig.task, return_exceptions=True))[0], Exception
            )
        await outage(rig, 0) if when == "in its turn" else await rig.crash()
    if rig.task is None:
        await rig.start()
    await clock.run(30)
    assert await states(rig) == ["answered"]


async def test_case_29_catching_up_is_staggered_and_keeps_to_each_lateness_limit(rig, clock):
    evening = job("evening", cron="0 9 * * *", late="30m")
    await rig.start("".join(job(f"j{n}", every="1h") for n in range(20)) + evening)
    began = []
    rig.reply = lambda turn: began.append(clock.monotonic()) or "ok"
    await outage(rig, 12 * 3_600 + 600)
    await clock.run(120)
    assert len(began) == 20 and min(b - a for a, b in pairwise(began)) >= 4.9
    skip, run = await runs(rig, "j7")
    assert (skip.state, run.state) == ("rejected", "answered") and "was missed" in skip.reason
    assert await states(rig, "evening") == ["rejected"]


@pytest.mark.parametrize(
    ("missed", "expected"),
    [
        ("once", ["rejected", "answered"]),
        ("all", ["answered"] * 3),
        ("skip", ["rejected"]),
    ],
)
@pytest.mark.parametrize("through", ["an outage", "sleep"])
async def test_missed_runs_follow_the_policy(rig, clock, missed, expected, through):
    await rig.start(job(every="10m", missed=missed))
    clock.step_wall(2_000) if through == "sleep" else await outage(rig, 2_000)
    await clock.run(60)
    assert await states(rig) == expected


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [
        ("skip", ["running", "rejected"]),
        ("queue", ["running", "queued"]),
        ("replace", ["cancelled", "running"]),
    ],
)
async def test_overlapping_runs_follow_the_policy(rig, clock, overlap, expected):
    rig.reply = for_ever
    await rig.start(job(every="10s", overlap=overlap))
    await clock.run(21)
    assert await states(rig) == expected


async def test_a_clock_that_is_set_back_repeats_nothing(rig, clock):
    await rig.start(job(cron="17 8 * * *") + job("often", every="1m"))
    await clock.run(30)
    clock.step_wall(-600)
    await clock.run(35)
    assert await states(rig, "often") == ["answered"]
    await later(clock, 600)
    assert await states(rig) == ["answered"]


async def test_a_one_off_runs_once_and_is_held_if_far_too_late(rig, clock):
    await rig.start(job(at="2027-01-15T08:17Z") + job("stale", at="2027-01-16T08:00Z"))
    await clock.run(30)
    await outage(rig, 3 * 86_400)
    await clock.run(30)
    assert (await states(rig), await states(rig, "stale")) == (["answered"], ["held"])
    (held,) = await runs(rig, "stale")
    await rig.store.retry(held.id)
    assert replies(await rig.outcome(held.id)) == ["re: News?"]


async def test_slow_jobs_hold_up_no_chat(rig, clock):
    rig.reply = lambda turn: "hello" if turn.lane == "chat" else for_ever()
    await rig.start("".join(job(f"j{n}", every="10s") for n in range(40)))
    await clock.run(12)
    asked = clock.monotonic()
    assert replies(await rig.ask("hi")) == ["hello"] and clock.monotonic() == asked


async def test_a_turn_sets_a_schedule_that_only_its_conversation_sees(rig, clock):
    def reply(turn):
        if turn.text == "set":
            return midwatch.schedule("water", "Remind me", every="1m")
        if turn.text == "unset":
            return midwatch.unschedule("water")
        return f"{turn.text} {turn.schedules}"

    rig.reply = reply
    await rig.start("")
    assert "water is set" in replies(await rig.ask("set"))[0]
    assert "no schedule is named" in (await rig.ask("unset", "other")).reason
    await outage(rig, 60)
    await clock.run(5)
    delivered = await rig.store.read.changed("c", 0, 100)
    assert replies(delivered[-1]) == ["Remind me ('water',)"]
    await rig.ask("unset")
    assert await listed(rig) == {}


async def test_the_api_adds_lists_and_runs_and_keeps_to_its_scopes(rig, clock):
    await rig.start("")
    wish = {"name": "día 1", "every": "1h", "prompt": "Hi", "to": "c"}
    assert (await rig.call("POST", "/v1/schedules", AGENT, json=wish))[0] == 403
    assert (await rig.call("POST", "/v1/schedules", json=wish))[0] == 200
    _, run = await rig.call("POST", "/v1/schedules/día 1/run")
    assert replies(await rig.outcome(run["id"])) == ["re: Hi"]
    _, found = await rig.call("GET", "/v1/schedules", READ)
    assert found[0]["name"] == "día 1" and found[0]["last_run"]["state"] == "answered"
    past = wish | {"every": None, "at": "2020-01-01T00:00Z"}
    assert "has passed" in (await rig.call("POST", "/v1/schedules", json=past))[1]["error"]
    command, passed_on = (
        {"name": "x", "every": "1h", "command": ["true"]},
        {"X-Real-IP": "10.0.0.1"},
    )
    assert (await rig.call("POST", "/v1/schedules", json=command, headers=passed_on))[0] == 403


@pytest.mark.parametrize("name", ["retention", "रिपोर्ट", "รายงานเช้า", "cafe\u0301"])
async def test_any_word_can_name_a_job(rig, clock, name):
    await rig.start(job(name, every="10s"))
    await clock.run(11)
    assert await states(rig, name) == ["answered"]


@pytest.mark.parametrize("to", ["telegram", "Telegram", "midwatch/schedule/digest"])
async def test_a_result_is_not_delivered_to_where_nobody_reads(rig, telegram, to):
    await rig.start(job(every="1h", to=to) + telegram_table(telegram))
    assert "on no channel" in (await listed(rig))["digest"].error


async def test_what_fell_due_while_a_job_was_gone_is_run_or_recorded(rig, clock):
    await rig.start(job(every="10m"))
    await outage(rig, 1, "")
    await outage(rig, 1_300, job(every="10m"))
    await clock.run(10)
    assert await states(rig) == ["rejected", "answered"]


async def test_a_one_off_that_leaves_the_file_and_comes_back_is_not_run_again(rig, clock):
    await rig.start(once := job(at="2027-01-15T08:17Z"))
    await clock.run(30)
    await outage(rig, 1, "")
    await outage(rig, 1, once)
    await clock.run(10)
    assert await states(rig) == ["answered"] and (await listed(rig))["digest"].state == "ended"


async def test_a_job_that_runs_all_it_missed_catches_up_however_often_it_is_due(rig, clock):
    await rig.start(job(every="4s", missed="all"))
    await outage(rig, 480)
    await clock.run(21)
    assert await states(rig) == ["answered"] * 125


async def test_runs_do_not_pile_up_while_the_platform_is_down(rig, clock, telegram):
    await rig.start(job(every="10s", to="telegram:1") + telegram_table(telegram))
    await telegram.stop()
    await clock.run(31)
    assert await states(rig) == ["delivering", "rejected", "rejected"]


async def test_nobody_else_can_write_into_a_job_s_conversation(rig):
    await rig.start("")
    with pytest.raises(midwatch.InvalidInput, match="gateway's own"):
        await rig.submit("hello", "midwatch/schedule/digest")
