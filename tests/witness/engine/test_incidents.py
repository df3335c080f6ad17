"""Which findings page, how often, and when they are over."""

import asyncio

from midwatch.witness.checks.base import CannotTell
from midwatch.witness.results import Doubt, Result
from tests.witness.engine.conftest import check, finding


async def calm(witness, pager, clock, toml=None):
    await witness.start((toml or check()) + pager.recipient())
    await clock.run(15)


async def test_a_failure_pages_once_with_its_evidence_and_then_recovers(
    witness, pager, clock, sees
):
    await calm(witness, pager, clock)
    sees["job"] = [finding(subject="telegram:5", evidence="three rows", action="Look.")]
    await clock.run(600)
    (page,) = pager.pages()
    assert page.title == "Failing: job (broken)"
    assert all(words in page.body for words in ("telegram:5", "three rows", "Look.", "Since 20"))
    sees["job"] = []
    await clock.run(60)
    assert pager.titles()[1:] == ["Recovered: job (broken)"]
    (incident,) = (await witness.status())["incidents"]
    assert incident["state"] == "recovered" and 0 < incident["noticed_after_s"] <= 2


async def test_a_blip_pages_nobody_but_blips_that_keep_coming_do(witness, pager, clock, sees):
    await calm(witness, pager, clock)
    for blip in range(4):
        assert pager.titles() == [], blip
        sees["job"] = [finding(confirm_s=None)]
        await clock.run(10)
        sees["job"] = []
        await clock.run(120)
    assert pager.titles() == ["Failing: job (broken)"]
    assert "comes and goes" in pager.pages()[0].body


async def test_a_slow_check_is_looked_at_again_at_once_to_confirm(witness, pager, clock, sees):
    await calm(witness, pager, clock, check(more='every = "4m"'))
    sees["job"] = [finding(confirm_s=None)]
    await clock.until(pager.pages, within_s=240)


async def test_the_config_can_ask_for_a_failure_to_last(witness, pager, clock, sees):
    await calm(witness, pager, clock, check(more='for = "5m"'))
    sees["job"] = [finding()]
    await clock.run(295)
    assert pager.pages() == []
    await clock.until(pager.pages, within_s=20)


async def test_flapping_for_hours_is_a_handful_of_pages(witness, pager, clock, sees, coarse):
    await calm(witness, pager, clock, check(more='every = "1m"'))
    for minute in range(180):
        sees["job"] = [finding()] if minute % 4 < 2 else []
        await clock.run(60)
    await clock.run(2_000)
    heads = [title.split(":")[0] for title in pager.titles()]
    assert heads.count("Failing") == 3 and heads[-1] == "Recovered" and len(heads) <= 7


async def test_what_predates_the_first_run_comes_as_one_summary(witness, pager, clock, sees):
    sees["a"] = [finding("undelivered", f"telegram:{chat}") for chat in range(30)]
    sees["b"] = [finding(confirm_s=None)]
    sees["c"] = [finding("process-dead", confirm_s=20, cause=True), finding("unanswered")]
    await witness.start(check("a") + check("b") + check("c") + pager.recipient())
    await clock.run(600)
    (page,) = pager.pages()
    assert page.title == "Summary, already failing: c, a, b"
    assert "27 more" in page.body and "c unanswered" in page.body


async def test_a_hung_check_holds_up_no_other(witness, pager, clock, sees):
    sees["hung"], sees["job"] = lambda look: asyncio.Event().wait(), [finding()]
    await witness.start(check("hung") + check() + pager.recipient())
    await clock.until(pager.pages, within_s=6)


async def test_one_cause_is_one_page_and_what_outlasts_it_is_another(witness, pager, clock, sees):
    toml = check("agent") + check("site", 'every = "3s"\ndepends_on = ["agent"]')
    await calm(witness, pager, clock, toml)
    sees["agent"] = [finding("process-dead", confirm_s=20, cause=True), finding("unanswered")]
    sees["site"] = [finding("bad-status")]
    await clock.run(600)
    assert pager.titles() == ["Failing: agent (process-dead)"]
    held = [incident["held_back"] for incident in (await witness.status())["incidents"]]
    assert held.count(None) == 1 and len(held) == 3
    sees["agent"], sees["site"] = [finding("unanswered", occurrence="1")], []
    await clock.run(120)
    assert pager.titles()[1:] == [
        "Partly recovered: agent (process-dead)",
        "Failing: agent (unanswered)",
    ]


async def test_a_new_victim_pages_again_even_after_an_acknowledgement(witness, pager, clock, sees):
    await calm(witness, pager, clock)
    sees["job"] = [finding("undelivered", "telegram:1", occurrence="7")]
    await clock.until(pager.pages)
    await witness.call("POST", "/v1/acks", json={"all": True})
    sees["job"] = [finding("undelivered", f"telegram:{n}", occurrence="7") for n in range(1, 6)]
    await clock.run(20)
    assert pager.titles()[1:] == ["Failing again: job (undelivered)"]
    assert "telegram:2" in pager.pages()[1].body and "telegram:1" not in pager.pages()[1].body
    assert (await witness.status())["incidents"][0]["state"] == "open"


async def test_a_stream_of_new_victims_pages_ever_less_often(witness, pager, clock, sees, coarse):
    await calm(witness, pager, clock, check(more='every = "1m"'))
    for minute in range(180):
        sees["job"] = [finding("undelivered", occurrence=str(minute))]
        await clock.run(60)
    assert 4 <= len(pager.pages()) <= 7


async def test_not_being_able_to_tell_is_no_recovery_and_pages_if_it_lasts(
    witness, pager, clock, sees
):
    async def blind(look):
        raise CannotTell("permission denied")

    await calm(witness, pager, clock)
    sees["job"] = [finding()]
    await clock.until(pager.pages)
    sees["job"] = blind
    await clock.run(280)
    assert (len(pager.pages()), await witness.verdicts()) == (1, {"job": "unknown"})
    await clock.run(60)
    assert pager.titles()[1:] == ["Failing: job (check-unknown)"]
    assert "permission denied" in pager.pages()[1].body


async def test_a_doubt_about_one_thing_lets_another_recover(witness, pager, clock, sees):
    async def partly(look):
        return Result(doubts=[Doubt("its jobs cannot be read", ("job-missed",))])

    await calm(witness, pager, clock)
    sees["job"] = [finding()]
    await clock.until(pager.pages)
    sees["job"] = partly
    await clock.run(30)
    assert pager.titles()[1:] == ["Recovered: job (broken)"]


async def test_an_event_stands_until_it_is_acknowledged_through_a_restart(
    witness, pager, clock, sees
):
    await calm(witness, pager, clock)
    sees["job"] = [finding("store-shrunk", event=True)]
    await clock.until(pager.pages)
    sees["job"] = []
    await clock.run(30)
    await witness.crash()
    await witness.start()
    await clock.run(60)
    assert await witness.verdicts() == {"job": "failing"}
    await witness.call("POST", "/v1/acks", json={"all": True})
    await clock.run(60)
    assert await witness.verdicts() == {"job": "ok"}
    assert pager.titles()[1:] == ["Closed: job (store-shrunk)"]
    assert "store-shrunk was acknowledged" in (await witness.status())["advice"][0]["detail"]


async def test_a_check_that_crashes_is_unknown_and_leaks_no_secret(witness, pager, clock, sees):
    async def crash(look):
        raise KeyError("Bearer abcdefghijklmnopqrstuvwxyz")

    sees["job"] = crash
    await calm(witness, pager, clock)
    (remark,) = (await witness.status())["unknown"]
    assert remark["detail"] == "the check itself failed: KeyError: 'Bearer [secret]'"


async def test_a_silence_expires_and_what_still_fails_then_pages(witness, pager, clock, sees):
    await calm(witness, pager, clock, check() + check("other"))
    status, _ = await witness.call("POST", "/v1/silences", json={"check": "job", "for_s": 300})
    sees["job"] = sees["other"] = [finding()]
    await clock.run(100)
    await witness.crash()
    await witness.start()
    await clock.run(190)
    assert (status, pager.titles()) == (200, ["Failing: other (broken)"])
    await clock.run(20)
    assert pager.titles()[1:] == ["Failing: job (broken)"]


async def test_a_maintenance_window_is_kept_in_its_own_zone(witness, pager, clock, sees, coarse):
    # The simulated clock starts at 08:16:40 UTC in winter, which is 09:16:40 in Paris.
    window = '[[maintenance]]\ncron = "0 9 * * *"\ntimezone = "Europe/Paris"\nfor = "1h"\n'
    sees["job"] = [finding()]
    await witness.start(check(more='every = "1m"') + window + pager.recipient())
    await clock.run(42 * 60)
    assert pager.pages() == []
    assert (await witness.status())["checks"][0]["quiet"] == "in a maintenance window"
    await clock.until(pager.pages, within_s=180)
